//! How frames travel between the engine, the workers and real parameter servers, over links that are slow but keep
//! their order.

use std::{collections::VecDeque, mem};

use shoal_buffers::{FromParamServerFrame, ToParamServerFrame, ToWorkerFrame};
use shoal_param_server::{SliceOutput, SliceServer};
use shoal_protocol::{ParamServerAddress, Pass, RequestId, ServerId, Task, WorkerId};

use super::{
    events::{ServerLink, SimEvent, WorkerResult},
    world::World,
};
use crate::tests::toy_job::{MILLISECOND, PARAMETERS};

const EMBEDDED: ServerId = ServerId(0);

/// A parameter server on a machine of its own, with the frames that are on its links.
pub struct SimServer {
    pub slot: usize,
    server: SliceServer,
    from_engine: VecDeque<ToParamServerFrame>,
    to_engine: VecDeque<FromParamServerFrame>,
    to_workers: VecDeque<(WorkerId, ToWorkerFrame)>,
    /// If the server is draining, the save after which it leaves.
    pub last_save: Option<RequestId>,
}

impl World {
    pub fn start_server(&mut self, slot: usize) {
        let mut id = EMBEDDED;
        if self.job.remote_servers > 0 {
            id = self.last_server.next();
            self.last_server = id;
            let server = SimServer {
                slot,
                server: SliceServer::new(self.job.slices.clone()),
                from_engine: VecDeque::new(),
                to_engine: VecDeque::new(),
                to_workers: VecDeque::new(),
                last_save: None,
            };
            self.servers.insert(id, server);
        }
        self.engine.handle_server_joined(slot, ParamServerAddress { id, url: String::new() }, self.now);
    }

    /// The frames on the server's links are lost with it.
    pub fn end_server(&mut self, id: ServerId) {
        let Some(SimServer { slot, .. }) = self.servers.remove(&id) else { return };
        self.engine.handle_server_lost(slot, self.now);
        self.schedule_within(20 * MILLISECOND, SimEvent::ServerReplaced(slot, self.job.config.incarnation));
    }

    pub fn send_to_server(&mut self, slot: usize, frame: ToParamServerFrame) {
        let (&id, server) =
            self.servers.iter_mut().find(|(_, server)| server.slot == slot).expect("the slot is filled");
        server.from_engine.push_back(frame);
        self.schedule_within(2 * MILLISECOND, SimEvent::FrameArrives(id, ServerLink::FromEngine));
    }

    pub fn send_to_worker(&mut self, id: WorkerId, frame: ToWorkerFrame) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        worker.receive(frame);
        while let Some((task, weights)) =
            self.workers.get_mut(&id).and_then(|worker| worker.pop_computable_task())
        {
            self.invariants.check_weights(task.plan.version, &weights);
            self.compute(id, task, &weights);
        }
    }

    fn compute(&mut self, id: WorkerId, task: Task, weights: &[f32]) {
        let worker = self.workers.get_mut(&id).unwrap();
        let mut sums = self.job.compute(task, weights);
        let sends_nan = mem::take(&mut worker.sends_nan);
        if sends_nan {
            match self.rng.usize(..=PARAMETERS) {
                // Only one server sees a NaN in a gradient, while the others add their blocks.
                block if block < PARAMETERS && task.plan.pass != Pass::Validate => {
                    sums[0].gradient[block] = f32::NAN
                }
                _ => sums[0].loss = f64::NAN,
            }
        }
        let start = worker.busy_until.map_or(self.now, |until| until.max(self.now));
        let servers = if self.job.remote_servers == 0 { vec![EMBEDDED] } else { worker.servers.clone() };
        for to in servers {
            let result = WorkerResult { from: id, to, task, sums: sums.clone() };
            if !sends_nan {
                self.past_results.push(result.clone());
            }
            let arrival = start + self.random_delay(2 * MILLISECOND);
            self.events.schedule(arrival, SimEvent::ResultArrives(result));
            let worker = self.workers.get_mut(&id).unwrap();
            worker.busy_until = worker.busy_until.max(Some(arrival));
        }
    }

    /// Unless the result `is_whole`, its worker has died after some of its pushes and before its answer.
    pub fn deliver_result(&mut self, WorkerResult { from, to, task, sums }: &WorkerResult, is_whole: bool) {
        let slot = match self.servers.get(to) {
            Some(server) => server.slot,
            None if self.job.remote_servers == 0 => 0,
            None => return,
        };
        let mut frames = self.job.result_frames(*task, sums, slot);
        if !is_whole {
            frames.truncate(self.rng.usize(..frames.len()));
        }
        for frame in frames {
            match self.servers.get_mut(to) {
                Some(server) => server.server.handle_worker_frame(*from, frame),
                None => self.engine.handle_worker_frame(*from, frame, self.now),
            }
        }
        self.send_server_outputs(*to);
    }

    pub fn deliver_frame(&mut self, id: ServerId, link: ServerLink) {
        let Some(server) = self.servers.get_mut(&id) else { return };
        match link {
            ServerLink::FromEngine => {
                server.server.handle_order(server.from_engine.pop_front().unwrap()).unwrap()
            }
            ServerLink::ToEngine => {
                self.engine.handle_server_frame(server.slot, server.to_engine.pop_front().unwrap(), self.now);
            }
            ServerLink::ToWorkers => {
                let (worker, frame) = server.to_workers.pop_front().unwrap();
                self.send_to_worker(worker, frame);
            }
        }
        self.send_server_outputs(id);
    }

    fn send_server_outputs(&mut self, id: ServerId) {
        while let Some(server) = self.servers.get_mut(&id)
            && let Some(output) = server.server.poll_output()
        {
            let link = match output {
                SliceOutput::ToWorker(worker, frame) => {
                    server.to_workers.push_back((worker, frame));
                    ServerLink::ToWorkers
                }
                SliceOutput::ToEngine(frame) => {
                    server.to_engine.push_back(frame);
                    ServerLink::ToEngine
                }
                SliceOutput::SavedBlock(block) => {
                    server.to_engine.push_back(block.to_frame(&self.job.slices.pool));
                    ServerLink::ToEngine
                }
            };
            self.schedule_within(2 * MILLISECOND, SimEvent::FrameArrives(id, link));
        }
    }
}
