//! The loop of a run's thread, and the routing of its inputs and of the engine's outputs.
//!
//! Each turn of the loop takes one input or timeout, and passes on the outputs that follow from it. `commands.rs` handles
//! the inputs that users cause. If anything but a round's progress has changed, `settle.rs` then brings every part up to
//! date with that.

mod commands;
mod settle;

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use shoal_engine::{Engine, EngineOutput, ReplicaOutput, RewindReason};
use shoal_protocol::{Block, Event, NoticeKind, RequestId, Role, RunState, TokenName};
use shoal_store::{Checkpoint, ChunkedVector, StoredRun};
use tokio::runtime::Handle;

use super::{
    checkpoints::Checkpointer,
    downloads::Downloads,
    ending::{end_run, suspend_run},
    handle::{RunHandle, Shared},
    inbox::{Inbox, Input, Reply},
    lifecycle::{Lifecycle, Outcome},
    live_run::LiveRun,
    recorder::Recorder,
    start::{RunServices, RunStart},
    supervisor::{Departure, Supervisor, truncated},
};
use crate::{
    Error,
    models::{Exports, ModelState, UnstoredModels},
    plan::RunPlan,
};

/// How often the disk is looked at, and a running run's view is stored.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
/// How long a steady stream of inputs may put off the engine's timeout.
const MAX_TIMEOUT_DELAY: Duration = Duration::from_millis(20);
/// The limit on a failure's reason, which may have a script's traceback.
const MAX_REASON_BYTES: usize = 10_000;

pub struct Driver {
    run: LiveRun,
    supervisor: Supervisor,
    lifecycle: Lifecycle,
    checkpointer: Checkpointer,
    downloads: Downloads<ModelState>,
    /// The queries that wait for `EngineOutput::Blocks`.
    block_queries: HashMap<RequestId, Reply<Vec<Block>>>,
    unstored: UnstoredModels,
    timers: PeriodicTimers,
}

/// When each of the driver's periodic jobs is next due.
struct PeriodicTimers {
    upkeep: Instant,
    stats_sample: Instant,
    health_check: Instant,
}

impl Driver {
    /// Returns the driver, and the inbox that its handle sends to.
    pub fn new(services: RunServices, stored: StoredRun, plan: RunPlan, start: RunStart) -> (Self, Inbox) {
        let RunServices { context, providers, unstored } = services;
        let StoredRun { key, incarnation, .. } = stored;
        let mut recorder = Recorder::new(context.store.journal.clone(), stored, start.last_seq);
        if let Some(reason) = recorder.run().spec.why_not_reproducible() {
            recorder.mark_irreproducible(reason);
        }
        start.warnings.into_iter().for_each(|notice| recorder.warn(notice.kind, notice.message));
        recorder.publish();

        let (inbox_sender, inbox) = Inbox::open();
        let handle = RunHandle::new(Shared {
            context: context.clone(),
            id: recorder.run().id.clone(),
            key,
            start_incarnation: incarnation,
            inbox: inbox_sender,
            published: recorder.subscribe(),
            card: plan.model.card().cloned(),
            exports: Exports::default(),
        });
        let run = LiveRun::new(
            context,
            handle,
            recorder,
            plan,
            (start.engine, start.script),
            start.checkpoints.last().copied(),
        );
        let driver = Self {
            supervisor: Supervisor::new(&run, providers, start.last_worker, start.last_server),
            lifecycle: Lifecycle::new(run.recorder.intent(), run.plan.tuning.timers.launch),
            checkpointer: Checkpointer::new(&run, start.checkpoints, start.compacted_through),
            downloads: Downloads::default(),
            block_queries: HashMap::new(),
            unstored,
            timers: PeriodicTimers { upkeep: run.now, stats_sample: run.now, health_check: run.now },
            run,
        };
        (driver, inbox)
    }

    pub fn handle(&self) -> &RunHandle {
        &self.run.handle
    }

    /// Blocks until the run has ended or is suspended, and that is stored. A panic fails this run, and no other.
    pub fn run(mut self, inbox: Inbox) {
        let _in_run_span = self.run.recorder.span().entered();
        let has_panicked = catch_unwind(AssertUnwindSafe(|| {
            let outcome = self.run_until_outcome(inbox);
            self.finish(outcome);
        }))
        .is_err();
        let mut recorder = self.into_recorder();
        if has_panicked {
            let reason = "a bug in Shoal ended the run; the server's log has the details";
            recorder.end(RunState::Failed, Some(reason.to_owned()), None);
        }
        Handle::current().block_on(recorder.close());
    }

    /// Drops every other part, which frees the run's memory and closes its links.
    fn into_recorder(self) -> Recorder {
        self.run.recorder
    }

    fn run_until_outcome(&mut self, inbox: Inbox) -> Outcome {
        self.do_upkeep();
        self.settle();
        loop {
            if let Some(outcome) = self.take_outcome() {
                return outcome;
            }
            if self.run.engine.start_burst(self.run.now) {
                self.drain_outputs();
            }
            let deadline = self.next_deadline();
            let input = inbox.receive(deadline);
            self.advance_clock();
            let is_routine = input.as_ref().is_some_and(Input::is_routine) && self.run.now < deadline;
            let position = self.run.engine.position();
            let last_seq = self.run.recorder.last_seq();

            match input {
                Some(input) => self.handle_input(input),
                None => self.run.engine.handle_timeout(self.run.now),
            }
            let has_saved = self.drain_outputs();
            if self.run.now >= self.run.engine.poll_timeout() + MAX_TIMEOUT_DELAY {
                self.run.engine.handle_timeout(self.run.now);
                self.drain_outputs();
            }

            if !is_routine {
                self.supervisor.request_vacancy_check();
                self.settle();
            } else if has_saved
                || position != self.run.engine.position()
                || last_seq != self.run.recorder.last_seq()
            {
                self.settle();
            }
        }
    }

    fn finish(&mut self, outcome: Outcome) {
        if let Outcome::Stopped = outcome {
            self.run.engine.rewind(RewindReason::Stopped);
            self.drain_outputs();
        }
        let Self { run, supervisor, checkpointer, unstored, .. } = self;
        let (state, reason) = match outcome {
            Outcome::Suspended => return suspend_run(run, supervisor, checkpointer),
            Outcome::Completed => (RunState::Completed, None),
            Outcome::Stopped => {
                let by = run.recorder.run().stopped_by.as_ref().filter(|by| **by != TokenName::server());
                (
                    RunState::Stopped,
                    Some(by.map_or("it was stopped on request".to_owned(), |by| {
                        format!("it was stopped by {by}")
                    })),
                )
            }
            Outcome::Failed(reason) => (RunState::Failed, Some(reason)),
        };
        end_run(run, supervisor, checkpointer, unstored, state, reason);
    }

    fn next_deadline(&self) -> Instant {
        let PeriodicTimers { upkeep, stats_sample, health_check } = self.timers;
        let checkpoint = self.checkpointer.next_due(&self.run, self.lifecycle.is_disk_low());
        let optional =
            [self.supervisor.next_retry(self.run.now), checkpoint.filter(|_| !self.lifecycle.is_ending())];
        let deadlines =
            [upkeep, stats_sample, health_check].into_iter().chain(optional.into_iter().flatten());
        deadlines.fold(self.run.engine.poll_timeout(), Instant::min)
    }

    /// Reads the clock, and does the periodic jobs that are due.
    fn advance_clock(&mut self) {
        let now = Instant::now();
        self.run.recorder.add_elapsed_time(now - self.run.now);
        self.run.now = now;
        if now >= self.timers.stats_sample {
            let interval = self.run.spec().parallel.optimization.monitoring_interval_seconds;
            self.timers.stats_sample = now + Duration::from_secs_f64(interval);
            if self.run.recorder.is_running() {
                self.supervisor.sample_worker_stats(&mut self.run);
            }
        }
        if now >= self.timers.health_check {
            self.timers.health_check = now + self.run.plan.tuning.timers.heartbeat;
            self.supervisor.check_health(&mut self.run);
        }
        if now >= self.timers.upkeep {
            self.do_upkeep();
        }
    }

    fn do_upkeep(&mut self) {
        self.timers.upkeep = self.run.now + UPKEEP_INTERVAL;
        self.lifecycle.allow_completion_attempt();
        let context = self.run.context.clone();
        if let Some(cause) = context.store.journal.rejection(self.run.handle.key()) {
            self.begin_ending(Outcome::Failed(format!("the database refuses its history: {cause}")));
        }
        let is_disk_low = matches!(context.disk.usable_bytes(), Err(Error::LowDisk { .. }));
        if self.lifecycle.is_disk_low() && !is_disk_low {
            context.store.folder.disk.restore_ballast();
        }
        self.lifecycle.set_low_disk(is_disk_low.then(|| context.disk.reserve()));
        if self.run.recorder.is_running() {
            self.run.recorder.store_view_and_intent();
        }
        self.checkpointer.compact_history(&mut self.run);
        self.supervisor.record_worker_changes(&mut self.run);
    }

    fn handle_input(&mut self, input: Input) {
        let Self { run, supervisor, .. } = self;
        match input {
            Input::WorkerFrame(worker, frame) => supervisor.handle_worker_frame(run, worker, frame),
            Input::ServerFrame(server, frame) => supervisor.handle_server_frame(run, server, frame),
            Input::Fused(report) => run.engine.handle_fused_report(report, run.now),
            Input::StoreFrame(frame) => {
                if let Engine::Replicas(engine) = &mut run.engine {
                    engine.handle_store_frame(frame, run.now);
                }
            }
            Input::StateReceived(state) => {
                run.state_store().into_iter().for_each(|store| store.set_received(state.clone()))
            }
            Input::Heartbeat(from, heartbeat) => {
                if let (Role::Worker(id), Some(usage)) = (from, &heartbeat.usage) {
                    supervisor.set_usage(id, usage);
                }
                supervisor.handle_heartbeat(run, from, heartbeat.is_transferring)
            }
            Input::Disconnected(Role::Worker(worker)) => {
                supervisor.lose_worker(run, worker, Departure::Disconnected)
            }
            Input::Disconnected(Role::Server(server)) => {
                supervisor.lose_server(run, server, Departure::Disconnected)
            }
            Input::WorkerOutput(worker, line) => supervisor.log_worker_output(worker, line),
            Input::JobProgress(role, progress) => supervisor.handle_job_progress(run, role, progress),
            Input::JobExited(Role::Worker(worker), exit) => supervisor.handle_worker_exit(run, worker, exit),
            Input::JobExited(Role::Server(server), exit) => supervisor.handle_server_exit(run, server, exit),
            Input::Command(command, reply) => self.handle_command(command, reply),
            Input::Query(query) => self.handle_query(query),
            Input::Join(join) => self.handle_join(join),
            Input::Checkpoint(reply) => self.checkpointer.request(run, reply),
            Input::Download(reply) if run.awaits_model() => drop(reply.send(Err(Error::NoModel))),
            Input::Download(reply) => self.downloads.request(run.engine.status(), reply),
            Input::CheckpointWritten => self.checkpointer.finish_writing(run),
            Input::CheckpointsPruned => self.checkpointer.finish_pruning(run),
            // `settle` renews the lease, and looks whether the server is closing.
            Input::ShareChanged | Input::Shutdown => {}
        }
    }

    /// Passes on every output of the engine. Returns whether one of them said that a save is complete.
    fn drain_outputs(&mut self) -> bool {
        let mut has_saved = false;
        while let Some(output) = self.run.engine.poll_output(self.run.now) {
            has_saved |= matches!(
                output,
                EngineOutput::Saved { .. }
                    | EngineOutput::Replicas(ReplicaOutput::Saved | ReplicaOutput::SavesOver)
            );
            self.handle_output(output);
        }
        self.run.recorder.show_progress(&self.run.engine);
        has_saved
    }

    fn handle_output(&mut self, output: EngineOutput) {
        let Self { run, supervisor, .. } = self;
        match output {
            EngineOutput::ToWorker(worker, frame) => supervisor.send_to_worker(run, worker, frame),
            EngineOutput::ToParamServer { slot, frame } => supervisor.send_to_server(slot, frame),
            EngineOutput::ToFusedTrainer(order) => supervisor.send_to_fused_trainer(run, order),
            EngineOutput::Step(report) => run.recorder.record_step(report, run.plan.model.parameters()),
            EngineOutput::Validation(validation) => run.recorder.record_event(Event::Validation(validation)),
            EngineOutput::Snapshot(snapshot) => supervisor.handle_snapshot(run, snapshot),
            EngineOutput::Released(worker) => supervisor.end_worker(run, worker, Departure::Drained),
            EngineOutput::Evicted(worker, reason) => {
                supervisor.end_worker(run, worker, Departure::Evicted(reason))
            }
            EngineOutput::FirstResult(worker) => supervisor.handle_first_result(worker),
            EngineOutput::Answered(worker, task) => run.recorder.record_task(worker, task),
            EngineOutput::FusedShare(worker, share) => supervisor.handle_fused_share(run, worker, share),
            EngineOutput::Choice(choice) => run.recorder.record_choice(choice),
            EngineOutput::MalformedResult(worker) => {
                let reason = "it sent an unusable answer: its pieces do not match its shards";
                supervisor.lose_worker(run, worker, Departure::Failed(reason.to_owned()));
            }
            EngineOutput::MalformedSave { slot } => supervisor.expel_server(run, slot),
            EngineOutput::Saved { previous } => {
                if let Engine::Builtin(engine) = &run.engine {
                    detach_saved_state(previous, engine.saved());
                }
            }
            EngineOutput::Rewound { step, reason } => run.recorder.record_rewind(step, reason),
            EngineOutput::Blocks(request, blocks) => {
                if let Some(reply) = self.block_queries.remove(&request) {
                    reply.send(Ok(blocks)).ok();
                }
            }
            EngineOutput::Diverged(divergence) => self.begin_ending(Outcome::Failed(divergence.to_string())),
            EngineOutput::Replicas(output) => self.handle_replica_output(output),
        }
    }

    fn handle_replica_output(&mut self, output: ReplicaOutput) {
        let Self { run, supervisor, .. } = self;
        match output {
            ReplicaOutput::ToStore(frame) => {
                if let Some(store) = run.state_store() {
                    store.send(frame);
                }
            }
            ReplicaOutput::Saved => run.state_store().into_iter().for_each(|store| store.keep_received()),
            // `drain_outputs` has noted this.
            ReplicaOutput::SavesOver => {}
            ReplicaOutput::Main { worker, is_main } => supervisor.set_main(run, worker, is_main),
            ReplicaOutput::Transfer(worker, transfer) => supervisor.set_transfer(run, worker, transfer),
            ReplicaOutput::Expelled(worker, reason) => supervisor.expel_worker(run, worker, reason),
            ReplicaOutput::LengthChanged(length) => run.set_length(length),
            ReplicaOutput::Warning { message, is_irreproducible } => {
                run.recorder.run_mut().reproducible &= !is_irreproducible;
                let kind = if is_irreproducible { NoticeKind::Irreproducible } else { NoticeKind::Other };
                run.recorder.warn(kind, truncated(message));
            }
            ReplicaOutput::Failed(mut reason) => {
                reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
                self.begin_ending(Outcome::Failed(reason));
            }
        }
    }
}

/// Frees the previous saved state, and copies the new one out of the embedded server's buffers. Either would hold up a
/// step if the run's thread did it for a large model.
fn detach_saved_state(previous: Arc<Checkpoint>, saved: &Arc<Checkpoint>) {
    let saved = Arc::downgrade(saved);
    tokio::task::spawn_blocking(move || {
        drop(previous);
        if let Some(saved) = saved.upgrade() {
            saved.optimizer.iter().chain([&saved.weights]).for_each(ChunkedVector::unshare);
        }
    });
}
