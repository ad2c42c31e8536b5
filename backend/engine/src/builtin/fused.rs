//! The engine's side of the fused trainer: lending it the state, committing its steps, and fetching the state back.
//!
//! The embedded server keeps its copy of the state while the trainer goes on. A validation, a save or a step with
//! other workers first fetches the trainer's state into that server, and then goes on as in any run.

use std::time::{Duration, Instant};

use shoal_buffers::{Buffer, FusedOrder, FusedReport, FusedStep};
use shoal_coordinator::Burst;
use shoal_protocol::{Choice, RequestId, ShardRange, Task, ToParamServer, WorkerId};

use super::BuiltinEngine;
use crate::{AnsweredTask, EngineOutput};

/// A burst is planned to take about this long, which is how long a pause, a save or a resize may wait for its end.
const BURST_TIME: Duration = Duration::from_millis(10);
const MAX_BURST_STEPS: usize = 64;

/// The key of the choice that says how a run takes its steps.
const STEP_CHOICE: &str = "step";

#[derive(Default)]
pub struct FusedState {
    /// Whether the trainer has the state of the engine's position.
    is_loaded: bool,
    is_fetching: bool,
    /// The save that waits for the state which is being fetched.
    pub waiting_save: Option<RequestId>,
    /// The members' shares of the burst under way.
    shares: Vec<(WorkerId, ShardRange)>,
    /// The mean time of a step in the latest burst.
    step_time: Option<Duration>,
    /// Why the trainer is not used any more.
    failure: Option<String>,
}

impl BuiltinEngine {
    /// Orders the next fused steps, and returns whether any were due.
    pub(crate) fn start_burst(&mut self, now: Instant) -> bool {
        let by_time = self.fused.step_time.map_or(1, |time| BURST_TIME.div_duration_f64(time) as usize);
        // A burst ends with the replay, because the pace applies only after that.
        let to_replay =
            self.replay.last_step().0.checked_sub(self.position.step.0).filter(|steps| *steps > 0);
        let max_steps =
            by_time.min(to_replay.map_or(MAX_BURST_STEPS, |steps| MAX_BURST_STEPS.min(steps as usize)));
        let Some(Burst { plans, shares }) = self.coordinator.open_burst(max_steps, now) else { return false };
        if !self.fused.is_loaded {
            self.fused.is_loaded = true;
            self.order(FusedOrder::Load(self.servers.embedded_state()));
            let reason =
                "every worker is a thread of the server, so they divide each layer and exchange no gradients";
            self.outputs.push_back(EngineOutput::Choice(Choice::new(STEP_CHOICE, "fused", reason)));
        }
        self.order(FusedOrder::Steps { plans, workers: shares.iter().map(|(worker, _)| *worker).collect() });
        self.fused.shares = shares;
        true
    }

    pub(crate) fn handle_fused_report(&mut self, report: FusedReport, now: Instant) {
        match report {
            FusedReport::Steps { steps, failure } => {
                self.commit_fused_steps(steps);
                // The workers repeat the step that has failed, and report its cause as in any run.
                failure.into_iter().for_each(|reason| self.stop_fusing(reason));
                self.coordinator.end_burst(self.fused.is_fetching, now);
            }
            FusedReport::State(blocks) => self.handle_fetched_state(blocks, now),
            FusedReport::Lost(reason) => {
                self.stop_fusing(reason);
                self.fused.is_fetching = false;
                if self.coordinator.is_server_behind() {
                    self.fused.waiting_save = None;
                    self.go_back_to_saved_state(now);
                    self.load_servers_if_ready(now);
                } else {
                    self.start_waiting_save();
                    self.coordinator.end_burst(false, now);
                }
            }
        }
    }

    pub(crate) fn save_waits_for_trainer(&self) -> bool {
        self.fused.waiting_save.is_some()
    }

    /// Asks for the state as it will be after the orders that have been sent.
    pub(super) fn fetch_state(&mut self) {
        if !std::mem::replace(&mut self.fused.is_fetching, true) {
            self.order(FusedOrder::Fetch);
        }
    }

    /// Call this when the parameter server has taken a step, which leaves the trainer's state behind.
    pub(super) fn release_trainer(&mut self) {
        if std::mem::take(&mut self.fused.is_loaded) {
            self.fused.step_time = None;
            self.order(FusedOrder::Release);
            let reason = match &self.fused.failure {
                Some(failure) => format!("the fused step has failed: {failure}"),
                None => "a worker is not a thread of the server on its CPU, so each computes its own shards"
                    .to_owned(),
            };
            self.outputs.push_back(EngineOutput::Choice(Choice::new(STEP_CHOICE, "sharded", reason)));
        }
    }

    fn commit_fused_steps(&mut self, steps: Vec<FusedStep>) {
        if let Some((first, last)) = steps.first().zip(steps.last()) {
            self.fused.step_time = Some((last.ended - first.started) / steps.len() as u32);
        }
        for FusedStep { loss, started, ended, busy } in steps {
            let commit = self.coordinator.commit_fused_step(ended - started);
            for (&(worker, shards), busy) in self.fused.shares.iter().zip(busy) {
                if self.tasks.record_accepted_result(worker) {
                    self.outputs.push_back(EngineOutput::FirstResult(worker));
                }
                let task = Task { plan: commit.plan, shards };
                let share = AnsweredTask { task, sent: started, busy, received: started + busy };
                self.outputs.push_back(EngineOutput::FusedShare(worker, share));
            }
            self.finish_step(commit, loss, ended);
        }
    }

    /// The trainer's reports come in the order of its work, so this state is that of the engine's position.
    fn handle_fetched_state(&mut self, blocks: Vec<Vec<Buffer>>, now: Instant) {
        self.fused.is_fetching = false;
        self.servers.load_embedded(blocks, self.config.incarnation, self.position.step, &mut self.outputs);
        self.start_waiting_save();
        self.coordinator.handle_weights_fetched(now);
    }

    fn start_waiting_save(&mut self) {
        if let Some(request) = self.fused.waiting_save.take() {
            self.saves.replace_header(request, self.checkpoint_header());
            self.servers.broadcast(ToParamServer::Save(request), &mut self.outputs);
        }
    }

    fn stop_fusing(&mut self, reason: String) {
        self.coordinator.forbid_fused_steps();
        self.fused.failure = Some(reason);
    }

    fn order(&mut self, order: FusedOrder) {
        self.outputs.push_back(EngineOutput::ToFusedTrainer(order));
    }
}
