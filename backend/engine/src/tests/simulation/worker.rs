//! A simulated worker's state: its tasks, the weights that have reached it, and its faults.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use shoal_buffers::{Frame, ToWorkerFrame};
use shoal_protocol::{RoundId, ServerId, Task, ToWorker};

use super::{events::SimEvent, trainer::SimGpu};
use crate::tests::toy_job::PARAMETERS;

#[derive(Default)]
pub struct SimWorker {
    /// Each task has the round id of its weights.
    tasks: VecDeque<(Task, RoundId)>,
    weights: BTreeMap<(RoundId, usize), f32>,
    pub servers: Vec<ServerId>,
    /// When its latest result arrives. Results on one link keep their order.
    pub busy_until: Option<Instant>,
    /// While the worker is frozen, this collects what it would have sent.
    pub frozen: Option<Vec<SimEvent>>,
    pub sends_nan: bool,
    pub gpu: SimGpu,
}

impl SimWorker {
    pub fn receive(&mut self, Frame { message, tensors }: ToWorkerFrame) {
        match message {
            ToWorker::Task { task, weights } => self.tasks.push_back((task, weights)),
            ToWorker::Weights { round_id, block } => {
                _ = self.weights.insert((round_id, block), tensors[0][0])
            }
            ToWorker::UseServers { servers, .. } => {
                self.tasks.clear();
                self.servers = servers.iter().map(|server| server.id).collect();
            }
            ToWorker::Fused(_) => unreachable!("`World::send_to_gpu` takes these"),
            ToWorker::Goodbye(_) | ToWorker::Expelled { .. } | ToWorker::Replica(_) | ToWorker::Peers(_) => {}
        }
    }

    /// Removes the oldest task and returns it with its weights, if those have all arrived.
    pub fn pop_computable_task(&mut self) -> Option<(Task, Vec<f32>)> {
        let (task, weights_id) = *self.tasks.front()?;
        let weights = (0..PARAMETERS).map(|block| self.weights.get(&(weights_id, block)).copied());
        let weights = weights.collect::<Option<_>>()?;
        self.tasks.pop_front();
        Some((task, weights))
    }
}
