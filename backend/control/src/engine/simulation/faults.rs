//! What can go wrong in the simulation.

use std::time::Duration;

use shoal_coordinator::Group;
use shoal_protocol::{Cause, Step, WorkerId};
use shoal_store::Checkpoint;

use super::world::{Happening, MILLISECOND, World, boot};
use crate::engine::Output;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Join,
    Drain,
    Crash,
    Freeze,
    Delay,
    Duplicate,
    Nan,
    /// As a pause does, or a full disk or history queue.
    Hold,
    Checkpoint,
    Restart,
    ServerCrash,
    ServerDrain,
}

/// Repeated by how often each should come.
const FAULTS: [Fault; 19] = {
    use Fault::*;
    [
        Join,
        Join,
        Join,
        Join,
        Drain,
        Crash,
        Crash,
        Freeze,
        Delay,
        Duplicate,
        Duplicate,
        Duplicate,
        Nan,
        Hold,
        Checkpoint,
        Checkpoint,
        Restart,
        ServerCrash,
        ServerDrain,
    ]
};

impl World {
    pub fn fault(&mut self) {
        let fault = FAULTS[self.rng.usize(..FAULTS.len())];
        let worker = self.rng.choice(self.machines.keys()).copied().unwrap_or_default();
        let server = self.rng.choice(self.servers.keys()).copied().unwrap_or_default();
        // From far below the stealing deadline to far above eviction.
        let scale = [5, 500, 12_000][self.rng.usize(..3)];
        let later = self.now + self.up_to(scale * MILLISECOND);
        if self.verbose {
            println!("    {fault:?}, worker {worker}, server {server}, for {:?}", later - self.now);
        }
        match (fault, self.machines.get_mut(&worker)) {
            (Fault::Join, _) => self.start_worker(),
            (Fault::Drain, _) => self.engine.coordinator.drain(worker, self.now),
            (Fault::Crash, _) => self.crash(worker),
            (Fault::Freeze, Some(machine)) => {
                machine.frozen.get_or_insert_default();
                self.schedule(later, Happening::Thaws(worker));
            }
            (Fault::Delay, Some(machine)) => machine.busy_until = machine.busy_until.max(Some(later)),
            // Twice for one piece would rightly fail the run.
            (Fault::Nan, Some(machine)) => machine.sends_nan |= std::mem::take(&mut self.nan_left),
            (Fault::Freeze | Fault::Delay | Fault::Nan, None) => {}
            (Fault::Duplicate, _) => self.duplicate(),
            (Fault::Hold, _) => {
                let step = Step(self.engine.frontier().0 + self.rng.u64(..2));
                self.hold(Some(step));
                self.schedule(later, Happening::HoldEnds);
            }
            (Fault::Checkpoint, _) => {
                self.engine.save();
                self.settle();
                self.checkpoints.push(Checkpoint::clone(self.engine.saved()));
            }
            (Fault::ServerCrash, _) => self.end_server(server),
            (Fault::ServerDrain, _) => {
                if let Some(leaver) = self.servers.get_mut(&server) {
                    leaver.leaves_after = Some(self.engine.server_leaves(leaver.slot, self.now));
                }
            }
            (Fault::Restart, _) => self.restart(),
        }
        self.promises.disturbed(self.now);
        self.faults_left -= 1;
        if self.faults_left > 0 {
            let calm = if self.rng.u8(..30) == 0 { Duration::from_secs(2) } else { 3 * MILLISECOND };
            let next = self.now + self.up_to(calm);
            self.schedule(next, Happening::Fault);
        }
    }

    fn crash(&mut self, worker: WorkerId) {
        self.machines.remove(&worker);
        self.engine.lost(worker, Cause::Failure, self.now);
    }

    /// Delivers an old reply again: usually one with the open round's number, of any incarnation.
    fn duplicate(&mut self) {
        let round =
            self.echoes.last().map(|reply| reply.task.plan.stamp.round).filter(|_| self.rng.u8(..4) > 0);
        let fitting =
            self.echoes.iter().filter(|reply| round.is_none_or(|round| reply.task.plan.stamp.round == round));
        if let Some(reply) = self.rng.choice(fitting.collect::<Vec<_>>()).cloned() {
            self.deliver(&reply, true);
        }
    }

    /// The server dies. Its newest checkpoint may be damaged, and its newest steps were not yet durable.
    fn restart(&mut self) {
        if self.checkpoints.len() > 1 && self.rng.u8(..4) == 0 {
            self.checkpoints.pop();
        }
        let start = &self.checkpoints[self.checkpoints.len() - 1];
        let durable = Step(self.rng.u64(start.position.step.0..=self.engine.frontier().0));
        let recorded = self.promises.crash(start.position.step, durable);

        self.promises.observe(&Output::Snapshot(Group::restarted(self.promises.version, durable)), self.now);
        self.config.incarnation = self.engine.incarnation().next();
        self.engine = boot(self.job, self.config, self.promises.version, start, recorded, self.now);
        self.machines.clear();
        self.servers.clear();
        self.start_servers();
        (0..self.rng.u32(..4)).for_each(|_| self.start_worker());
    }
}
