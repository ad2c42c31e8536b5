//! A simulated worker: it gathers each task's weights from the servers, and pushes a reply to each.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use shoal_protocol::*;
use shoal_wire::{Down, Frame};

use super::{
    task::{PARAMETERS, Vector},
    world::{Happening, MILLISECOND, World},
};

/// What a worker pushes to one server for one task.
#[derive(Clone, Debug)]
pub struct Reply {
    pub from: WorkerId,
    pub to: ServerId,
    pub task: Task,
    pub pieces: Vec<(f64, Vector)>,
}

#[derive(Default)]
pub struct Machine {
    tasks: VecDeque<(Task, Stamp)>,
    arrived: BTreeMap<(Stamp, usize), f32>,
    servers: Vec<ServerId>,
    /// When its latest reply arrives. Replies on one link keep their order.
    pub busy_until: Option<Instant>,
    /// While it is frozen, what it would have sent.
    pub frozen: Option<Vec<Happening>>,
    pub sends_nan: bool,
}

impl World {
    pub fn tell(&mut self, worker: WorkerId, Frame { message, tensors }: Down) {
        let Some(machine) = self.machines.get_mut(&worker) else { return };
        match message {
            ToWorker::Task { task, weights } => machine.tasks.push_back((task, weights)),
            ToWorker::Weights { stamp, block } => drop(machine.arrived.insert((stamp, block), tensors[0][0])),
            ToWorker::Restart { servers, .. } => {
                (machine.tasks, machine.servers) =
                    (VecDeque::new(), servers.iter().map(|server| server.id).collect());
            }
            ToWorker::Goodbye { .. } | ToWorker::Expelled { .. } => {}
        }
        while self.compute(worker).is_some() {}
    }

    /// None if it has no task, or lacks some of the weights.
    fn compute(&mut self, worker: WorkerId) -> Option<()> {
        let machine = self.machines.get_mut(&worker)?;
        let (task, stamp) = *machine.tasks.front()?;
        let weights = (0..PARAMETERS).map(|block| machine.arrived.get(&(stamp, block)).copied());
        let weights: Vec<f32> = weights.collect::<Option<_>>()?;
        machine.tasks.pop_front();
        self.promises.check_weights(task.plan.version, &weights);

        let pieces =
            task.plan.summation.pieces(task.shards).map(|piece| self.job.piece(&task.plan, piece, &weights));
        let mut pieces: Vec<_> = pieces.collect();
        let is_sound = !std::mem::take(&mut machine.sends_nan);
        match self.rng.usize(..=PARAMETERS) {
            _ if is_sound => {}
            // Only one server sees this, and the others merge their blocks.
            block if block < PARAMETERS && task.plan.pass != Pass::Validate => pieces[0].1[block] = f32::NAN,
            _ => pieces[0].0 = f64::NAN,
        }
        let start = machine.busy_until.map_or(self.now, |until| until.max(self.now));
        let servers = if self.job.servers == 0 { vec![ServerId(0)] } else { machine.servers.clone() };
        for to in servers {
            let (reply, arrival) = (
                Reply { from: worker, to, task, pieces: pieces.clone() },
                start + self.up_to(2 * MILLISECOND),
            );
            self.echoes.extend(is_sound.then(|| reply.clone()));
            self.schedule(arrival, Happening::Arrives(reply));
            let machine = self.machines.get_mut(&worker)?;
            machine.busy_until = machine.busy_until.max(Some(arrival));
        }
        Some(())
    }
}
