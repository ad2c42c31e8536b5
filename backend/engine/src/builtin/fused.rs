//! The engine's side of the fused trainer: lending it the state, committing its steps, and fetching the state back.
//!
//! The embedded server keeps its copy of the state while the trainer goes on. A validation, a save or a step with
//! other workers first fetches the trainer's state into that server, and then goes on as in any run. If the trainer is
//! lost before that, the run goes back to its saved state, so a worker's state is saved every few seconds.

use std::time::{Duration, Instant};

use shoal_buffers::{Buffer, Frame, FusedOrder, FusedReport, FusedStep};
use shoal_coordinator::{Burst, Trainer};
use shoal_protocol::{
    Choice, FromTrainer, MAX_BURST_STEPS, RequestId, ShardRange, Task, ToParamServer, WorkerId,
};

use super::{BuiltinEngine, trainer_link::TrainerLink};
use crate::{AnsweredTask, EngineOutput};

/// A burst is planned to take about this long, which is how long a pause, a save or a resize may wait for its end.
const THREAD_BURST_TIME: Duration = Duration::from_millis(10);
const MAX_THREAD_BURST_STEPS: usize = 64;
/// A GPU idles for a round trip between two bursts, so its bursts are longer.
const GPU_BURST_TIME: Duration = Duration::from_millis(40);
/// A GPU's burst has at least this many steps, as far as they fit in a time that no driver's watchdog objects to.
const MIN_GPU_BURST_STEPS: usize = 8;
const MAX_GPU_BURST_TIME: Duration = Duration::from_secs(2);

/// A worker's state is saved after steps that took this long, or this many times as long as fetching it does.
const SAVE_INTERVAL: Duration = Duration::from_secs(2);
const STEP_TIME_PER_FETCH_TIME: u32 = 10;

/// The key of the choice that says how a run takes its steps.
const STEP_CHOICE: &str = "step";

#[derive(Default)]
pub struct FusedState {
    /// The save that waits for the state which is being fetched.
    pub waiting_save: Option<RequestId>,
    /// The members' shares of the burst under way.
    shares: Vec<(WorkerId, ShardRange)>,
    /// What concerns the trainer that holds the state. It is reset with each new one.
    holder: HolderState,
    /// Whether the run's choice says that its steps are fused.
    is_choice_fused: bool,
    /// Why no trainer is used any more.
    failure: Option<String>,
}

#[derive(Default)]
struct HolderState {
    link: TrainerLink,
    /// The time of a step with a whole batch, as the latest burst has shown it.
    step_time: Option<Duration>,
    /// The time of its steps since the latest save.
    unsaved_time: Duration,
    /// When the fetch under way was ordered, unless it had to wait for a burst.
    fetch_started: Option<Instant>,
    fetch_time: Duration,
}

impl HolderState {
    fn burst_steps(&self, trainer: Trainer) -> usize {
        let steps_in = |time: Duration| self.step_time.map_or(1, |step| time.div_duration_f64(step) as usize);
        match trainer {
            Trainer::Threads => steps_in(THREAD_BURST_TIME).min(MAX_THREAD_BURST_STEPS),
            Trainer::Worker(_) => steps_in(GPU_BURST_TIME)
                .clamp(steps_in(MAX_GPU_BURST_TIME).min(MIN_GPU_BURST_STEPS), MAX_BURST_STEPS),
        }
    }

    fn is_save_due(&self) -> bool {
        self.unsaved_time >= SAVE_INTERVAL.max(STEP_TIME_PER_FETCH_TIME * self.fetch_time)
    }
}

impl BuiltinEngine {
    /// Orders the next fused steps, and returns whether there may be outputs now.
    pub(crate) fn start_burst(&mut self, now: Instant) -> bool {
        let Some(trainer) = self.coordinator.next_trainer() else { return false };
        if self.coordinator.holder() != Some(trainer) {
            self.lend_state(trainer, now);
        } else if trainer != Trainer::Threads && self.fused.holder.is_save_due() {
            self.fused.holder.unsaved_time = Duration::ZERO;
            self.save(now);
        }
        // A burst ends with the replay, because the pace applies only after that.
        let to_replay = self.replay.last_step().0.saturating_sub(self.position.step.0) as usize;
        let max_steps = self.fused.holder.burst_steps(trainer);
        let max_steps = if to_replay > 0 { max_steps.min(to_replay) } else { max_steps };
        if let Some(Burst { plans, shares }) = self.coordinator.open_burst(max_steps, now) {
            let workers = shares.iter().map(|(worker, _)| *worker).collect();
            self.order(trainer, FusedOrder::Steps { plans, workers }, now);
            self.fused.shares = shares;
        }
        true
    }

    fn lend_state(&mut self, trainer: Trainer, now: Instant) {
        if let Some(previous) = self.set_holder(Some(trainer)) {
            self.order(previous, FusedOrder::Release, now);
        }
        let reason = match trainer {
            Trainer::Threads => {
                "every worker is a thread of the server, so they divide each layer and exchange no gradients"
            }
            Trainer::Worker(_) => {
                self.save(now);
                "one GPU worker has every shard, so the weights and the optimizer stay on its GPU"
            }
        };
        self.order(trainer, FusedOrder::Load(self.servers.embedded_state()), now);
        self.fused.is_choice_fused = true;
        self.outputs.push_back(EngineOutput::Choice(Choice::new(STEP_CHOICE, "fused", reason)));
    }

    pub(crate) fn handle_trainer_frame(
        &mut self,
        worker: WorkerId,
        frame: Frame<FromTrainer, Buffer>,
        now: Instant,
    ) {
        let is_holder = self.coordinator.holder() == Some(Trainer::Worker(worker));
        match is_holder.then(|| self.fused.holder.link.decode(frame, self.servers.config(), now)) {
            Some(Ok(Some(report))) => self.handle_fused_report(report, now),
            Some(Ok(None)) => {}
            _ => self.outputs.push_back(EngineOutput::MalformedResult(worker)),
        }
    }

    pub(crate) fn handle_fused_report(&mut self, report: FusedReport, now: Instant) {
        match report {
            FusedReport::Steps { steps, failure } => {
                self.commit_fused_steps(steps);
                // The workers repeat the step that has failed, and report its cause as in any run.
                failure.into_iter().for_each(|reason| self.stop_fusing(reason));
                self.coordinator.end_burst(now);
            }
            FusedReport::State(blocks) => self.handle_fetched_state(blocks, now),
            FusedReport::Lost(reason) => {
                self.stop_fusing(reason);
                self.handle_trainer_lost(Trainer::Threads, now);
            }
        }
    }

    /// Goes back to the saved state if this trainer had the only copy of the latest.
    pub(super) fn handle_trainer_lost(&mut self, trainer: Trainer, now: Instant) {
        if self.coordinator.holder() != Some(trainer) {
            return;
        }
        self.set_holder(None);
        if self.coordinator.is_server_behind() {
            self.fused.waiting_save = None;
            self.go_back_to_saved_state(now);
            self.load_servers_if_ready(now);
        } else {
            self.start_waiting_save();
            self.coordinator.end_burst(now);
        }
    }

    pub(crate) fn save_waits_for_trainer(&self) -> bool {
        self.fused.waiting_save.is_some()
    }

    /// Asks for the state as it will be after the orders that have been sent.
    pub(super) fn fetch_state(&mut self, now: Instant) {
        if let Some(holder) = self.coordinator.begin_fetch() {
            self.fused.holder.fetch_started = (!self.coordinator.is_in_burst()).then_some(now);
            self.order(holder, FusedOrder::Fetch, now);
        }
    }

    /// Call this when the parameter server has taken a step, which leaves the trainer's state behind.
    pub(super) fn release_trainer(&mut self, now: Instant) {
        self.take_state_from_trainer(now);
        if std::mem::take(&mut self.fused.is_choice_fused) {
            let reason = match &self.fused.failure {
                Some(failure) => format!("the fused step has failed: {failure}"),
                None => "the workers are neither all threads of the server on its CPU, nor one GPU worker, so each \
                         computes its own shards"
                    .to_owned(),
            };
            self.outputs.push_back(EngineOutput::Choice(Choice::new(STEP_CHOICE, "sharded", reason)));
        }
    }

    pub(super) fn take_state_from_trainer(&mut self, now: Instant) {
        if let Some(holder) = self.set_holder(None) {
            self.order(holder, FusedOrder::Release, now);
        }
    }

    /// Returns the previous holder.
    fn set_holder(&mut self, holder: Option<Trainer>) -> Option<Trainer> {
        let previous = self.coordinator.set_holder(holder);
        if previous != holder {
            self.fused.holder = HolderState::default();
        }
        previous
    }

    fn commit_fused_steps(&mut self, steps: Vec<FusedStep>) {
        let time = steps.first().zip(steps.last()).map(|(first, last)| last.ended - first.started);
        let mut whole_batches = 0.0;
        for FusedStep { loss, started, ended, busy } in steps {
            // A worker that only ever repeats steps may be one of a row that die before their first save.
            let shows_progress = self.position.step >= self.replay.last_step()
                || self.coordinator.holder() == Some(Trainer::Threads);
            let commit = self.coordinator.commit_fused_step(ended - started);
            let whole_batch = self.config.schedule.training_batch(0, commit.plan.summation.shards);
            whole_batches += f64::from(commit.plan.rows) / f64::from(whole_batch);
            for (&(worker, shards), busy) in self.fused.shares.iter().zip(busy) {
                if shows_progress && self.tasks.record_accepted_result(worker) {
                    self.outputs.push_back(EngineOutput::FirstResult(worker));
                }
                let task = Task { plan: commit.plan, shards };
                let share = AnsweredTask { task, sent: started, busy, received: started + busy };
                self.outputs.push_back(EngineOutput::FusedShare(worker, share));
            }
            self.finish_step(commit, loss, ended);
        }
        if let Some(time) = time {
            self.fused.holder.step_time = Some(time.div_f64(whole_batches));
            self.fused.holder.unsaved_time += time;
        }
    }

    /// The trainer's reports come in the order of its work, so this state is that of the engine's position.
    fn handle_fetched_state(&mut self, blocks: Vec<Vec<Buffer>>, now: Instant) {
        if let Some(started) = self.fused.holder.fetch_started.take() {
            self.fused.holder.fetch_time = now - started;
        }
        self.servers.load_embedded(blocks, self.config.incarnation, self.position.step, &mut self.outputs);
        self.start_waiting_save();
        self.coordinator.handle_weights_fetched(now);
    }

    fn start_waiting_save(&mut self) {
        if let Some(request) = self.fused.waiting_save.take() {
            self.fused.holder.unsaved_time = Duration::ZERO;
            self.saves.replace_header(request, self.checkpoint_header());
            self.servers.broadcast(ToParamServer::Save(request), &mut self.outputs);
        }
    }

    fn stop_fusing(&mut self, reason: String) {
        self.coordinator.forbid_fused_steps();
        self.fused.failure = Some(reason);
    }

    fn order(&mut self, trainer: Trainer, order: FusedOrder, now: Instant) {
        match trainer {
            Trainer::Threads => self.outputs.push_back(EngineOutput::ToFusedTrainer(order)),
            Trainer::Worker(worker) => {
                let frames =
                    self.fused.holder.link.encode(order, self.position.step, self.servers.config(), now);
                self.outputs.extend(frames.into_iter().map(|frame| EngineOutput::ToWorker(worker, frame)));
            }
        }
    }
}
