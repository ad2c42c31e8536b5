//! What can go wrong in the simulation.

use std::{mem, time::Duration};

use shoal_coordinator::Group;
use shoal_protocol::{Cause, Step};
use shoal_store::Checkpoint;

use super::{events::SimEvent, world::World};
use crate::{EngineOutput, ResumePoint, tests::toy_job::MILLISECOND};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Join,
    Drain,
    Crash,
    Freeze,
    Delay,
    DuplicateResult,
    Nan,
    /// The run is held, as it is by a pause, a full disk or a full history queue.
    Hold,
    Checkpoint,
    Restart,
    ServerCrash,
    ServerDrain,
    TrainerPanic,
}

/// Each fault, with its relative frequency.
const FAULTS: [(Fault, usize); 13] = [
    (Fault::Join, 4),
    (Fault::Drain, 1),
    (Fault::Crash, 2),
    (Fault::Freeze, 1),
    (Fault::Delay, 1),
    (Fault::DuplicateResult, 3),
    (Fault::Nan, 1),
    (Fault::Hold, 1),
    (Fault::Checkpoint, 2),
    (Fault::Restart, 1),
    (Fault::ServerCrash, 1),
    (Fault::ServerDrain, 1),
    (Fault::TrainerPanic, 1),
];

impl World {
    /// Injects a random fault, and schedules the next.
    pub fn inject_fault(&mut self) {
        let weighted: Vec<Fault> =
            FAULTS.into_iter().flat_map(|(fault, frequency)| vec![fault; frequency]).collect();
        let fault = self.rng.choice(weighted).unwrap();
        let worker = self.rng.choice(self.workers.keys()).copied().unwrap_or_default();
        let server = self.rng.choice(self.servers.keys()).copied().unwrap_or_default();
        // A fault lasts from far less than the deadline for answering to far more than the eviction time.
        let longest = [5, 500, 12_000][self.rng.usize(..3)] * MILLISECOND;
        let end = self.now + self.random_delay(longest);
        if self.is_verbose {
            println!("    {fault:?}, worker {worker}, server {server}, for {:?}", end - self.now);
        }
        match (fault, self.workers.get_mut(&worker)) {
            (Fault::Join, _) => self.start_worker(),
            (Fault::Drain, _) => self.engine.drain_worker(worker, self.now),
            (Fault::Crash, _) => {
                self.workers.remove(&worker);
                self.engine.handle_worker_lost(worker, Cause::Failure, self.now);
            }
            (Fault::Freeze, Some(target)) => {
                target.frozen.get_or_insert_default();
                self.events.schedule(end, SimEvent::WorkerThaws(worker));
            }
            (Fault::Delay, Some(target)) => target.busy_until = target.busy_until.max(Some(end)),
            (Fault::Nan, Some(target)) => target.sends_nan |= mem::take(&mut self.may_send_nan),
            (Fault::Freeze | Fault::Delay | Fault::Nan, None) => {}
            (Fault::DuplicateResult, _) => self.duplicate_result(),
            (Fault::Hold, _) => {
                let step = Step(self.engine.status().last_recorded_step.0 + self.rng.u64(..2));
                self.set_hold(Some(step));
                self.events.schedule(end, SimEvent::HoldEnds);
            }
            (Fault::Checkpoint, _) => {
                self.engine.save(self.now);
                self.deliver_outputs();
                self.checkpoints.push(Checkpoint::clone(self.engine.saved()));
            }
            (Fault::ServerCrash, _) => self.end_server(server),
            (Fault::ServerDrain, _) => {
                if let Some(target) = self.servers.get_mut(&server) {
                    target.last_save = Some(self.engine.drain_server(target.slot, self.now));
                }
            }
            (Fault::TrainerPanic, _) => self.lose_trainer(),
            (Fault::Restart, _) => self.restart(),
        }
        self.invariants.restart_stall_timer(self.now);
        self.faults_left -= 1;
        if self.faults_left > 0 {
            let longest_gap = if self.rng.u8(..30) == 0 { Duration::from_secs(2) } else { 3 * MILLISECOND };
            self.schedule_within(longest_gap, SimEvent::Fault);
        }
    }

    /// Delivers an old result again. It is usually one that has the latest round's number, in any incarnation.
    fn duplicate_result(&mut self) {
        let latest_round = self.past_results.last().map(|result| result.task.plan.round_id.round);
        let may_be_any_round = self.rng.u8(..4) == 0;
        let candidates = self
            .past_results
            .iter()
            .filter(|result| may_be_any_round || Some(result.task.plan.round_id.round) == latest_round);
        if let Some(result) = self.rng.choice(candidates.collect::<Vec<_>>()).cloned() {
            self.deliver_result(&result, true);
        }
    }

    /// `shoal serve` dies and starts again. Its newest checkpoint may be damaged, and its newest steps were not durable.
    fn restart(&mut self) {
        if self.checkpoints.len() > 1 && self.rng.u8(..4) == 0 {
            self.checkpoints.pop();
        }
        let checkpoint = self.checkpoints[self.checkpoints.len() - 1].clone();
        let last_durable =
            Step(self.rng.u64(checkpoint.position.step.0..=self.engine.status().last_recorded_step.0));
        let history = self.invariants.lose_history_after(last_durable, checkpoint.position.step);
        let empty_group = Group::restart_snapshot(self.invariants.group_version, last_durable);
        self.invariants.observe(&EngineOutput::Snapshot(empty_group), self.now);

        self.job.config.incarnation = self.engine.incarnation().next();
        let start = ResumePoint { group_version: self.invariants.group_version, checkpoint, history };
        self.engine = self.job.start_engine(start, self.now);
        self.workers.clear();
        self.servers.clear();
        self.trainer = Default::default();
        self.start_servers();
        (0..self.rng.u32(..4)).for_each(|_| self.start_worker());
    }
}
