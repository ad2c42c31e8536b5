//! Brings the stored runs back after a restart, each from its newest sound checkpoint and the history after that.

use std::path::PathBuf;

use shoal_coordinator::Group;
use shoal_protocol::{
    DepartureKind, EMBEDDED_PROVIDER, Event, MANUAL_PROVIDER, NoticeKind, Rewound, RunId, RunState, Step,
    Time, WorkerState,
};
use shoal_store::{Checkpoint, CheckpointError, JournalRecord, LogQuery, Paging, RunKey, Store, StoredRun};

use super::{planning::Planner, starter::RunStarter};
use crate::{
    Error,
    context::blocking,
    models::{Model, checkpoint_shape, unusable_checkpoint},
    plan::RunPlan,
    run::{Recorder, RunStart, log_server_departure, log_worker_departure},
    stored_events::{self, checkpoint_steps, events, finish_validation, latest_event},
};

const SERVER_DIED: &str = "the server died";

/// A run whose files or history are damaged or gone fails alone. If a run's files may yet become readable, this returns
/// an error, so that no run is given up because of a wrong permission or an older binary.
pub async fn recover_runs(planner: &Planner, starter: &RunStarter) -> Result<(), Error> {
    for stored in planner.context.store.runs().unended().await? {
        recover_run(planner, starter, stored, None, "the server has restarted, and the run resumed").await?;
    }
    Ok(())
}

/// Lets a script's run that has failed go on from its newest checkpoint. It gives up the model files of its end.
pub async fn reopen_run(planner: &Planner, starter: &RunStarter, mut stored: StoredRun) -> Result<(), Error> {
    let store = &planner.context.store;
    let StoredRun { key, run, intent, .. } = &mut stored;
    // A run that could not go on keeps its end, and its model.
    planner.plan_stored_run(*key, run, None).await?;
    starter.services.unstored.give_up(*key).await;
    run.state = RunState::Waiting;
    run.finished_at = None;
    run.weights_sha256 = None;
    intent.stopping = false;
    intent.paused = false;
    store.journal.record(*key, JournalRecord::ViewAndIntent(Box::new(run.clone()), intent.clone()));
    if !store.journal.catch_up().await {
        return Err(Error::NotDurable(store.journal.write_failure()));
    }
    store.folder.run(*key).remove_models();
    recover_run(planner, starter, stored, None, "it had failed, and was resumed").await
}

/// Starts a fork that has just been stored, as if it were resumed from its one checkpoint.
pub async fn start_fork(
    planner: &Planner,
    starter: &RunStarter,
    mut stored: StoredRun,
    plan: RunPlan,
    parent: &RunId,
) -> Result<(), Error> {
    // The report would otherwise count the time of the copy as a server that was down.
    stored.intent.time_spent.get_or_insert_default().queued =
        Time::now().since(stored.run.created_at).as_secs_f64();
    recover_run(planner, starter, stored, Some(plan), &format!("it is a fork of {parent}, and starts")).await
}

/// `cause` is the start of the run's reason. Without a `plan`, one is made from the run's files.
async fn recover_run(
    planner: &Planner,
    starter: &RunStarter,
    stored: StoredRun,
    plan: Option<RunPlan>,
    cause: &str,
) -> Result<(), Error> {
    let store = &planner.context.store;
    let key = stored.key;
    let seq = store.history().last_seq(key).await?;
    let recorder = Recorder::new(store.journal.clone(), stored, seq);
    let mut recovery = Recovery { store, key, recorder, start: RunStart::default() };
    let outcome = async {
        let incarnation = store.runs().raise_incarnation(key).await?;
        Ok::<_, Error>((incarnation, recovery.run(planner, plan, cause).await?))
    };
    match outcome.await {
        Ok((incarnation, plan)) => {
            let (run, intent) = recovery.recorder.into_parts();
            let stored = StoredRun { key, incarnation, run, intent };
            store.journal.catch_up().await;
            store.runs().clean_folder(&stored).await?;
            starter.start(stored, plan, recovery.start)?;
        }
        Err(error) if error.is_permanent() => {
            tracing::error!("the run {} cannot be resumed: {error}", recovery.recorder.run().id);
            recovery.recorder.end(RunState::Failed, Some(format!("it cannot be resumed: {error}")), None);
            store.journal.catch_up().await;
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// The recovery of one run. Each method reads a part of its history into `start`, and records what the restart changed.
struct Recovery<'a> {
    store: &'a Store,
    key: RunKey,
    recorder: Recorder,
    start: RunStart,
}

impl Recovery<'_> {
    async fn run(&mut self, planner: &Planner, plan: Option<RunPlan>, cause: &str) -> Result<RunPlan, Error> {
        self.end_workers().await?;
        self.end_servers().await?;
        let validation_file = self.recorder.intent().validation_file.as_ref();
        let plan = match plan {
            Some(plan) => plan,
            None => planner.plan_stored_run(self.key, self.recorder.run(), validation_file).await?,
        };
        self.find_checkpoint(&plan).await?;
        // A fork does not validate where its parent did so only because it ended.
        let position = &mut self.start.engine.checkpoint.position;
        position.validation_due &= plan.schedule.validates_at(*position);
        self.read_steps_after_checkpoint().await?;
        self.check_format(&plan);
        let run = self.recorder.run_mut();
        run.epoch = (run.samples_seen / plan.schedule.rows) as u32;
        self.empty_group().await?;

        let resumed_from = match self.start.checkpoints.last() {
            Some(step) => format!("the checkpoint of step {step}"),
            None => "its start".to_owned(),
        };
        let state =
            if self.recorder.run().state == RunState::Paused { RunState::Paused } else { RunState::Waiting };
        self.recorder.set_state(state, Some(format!("{cause} from {resumed_from}")));
        self.start.last_seq = self.recorder.last_seq();
        Ok(plan)
    }

    /// A script's run that began with format 1 took its steps with other arithmetic than it goes on with.
    fn check_format(&mut self, plan: &RunPlan) {
        let Model::Script(origin) = &plan.model else { return };
        if self.start.script.checkpoint.as_ref().unwrap_or(&origin.state).is_from_format_1() {
            self.recorder.intent_mut().fingerprint = None;
            if self.recorder.run().step > Step(0) {
                self.recorder
                    .mark_irreproducible("it began under a release whose server applied the optimizer");
            }
        }
    }

    /// Ends the workers that the previous server left behind, with their last stored statistics.
    async fn end_workers(&mut self) -> Result<(), Error> {
        for mut worker in self.store.runs().workers(self.key, Paging::ALL).await?.items {
            self.start.last_worker = worker.id;
            if worker.state.has_ended() {
                continue;
            }
            let may_survive = worker.provider == MANUAL_PROVIDER && worker.state == WorkerState::Active;
            self.start.script.survivors += u32::from(may_survive);
            if let Some(Event::WorkerStats(last)) =
                latest_event(self.store, self.key, LogQuery::Stats(worker.id)).await?
            {
                worker.stats = last.stats;
                worker.parameter_version = last.parameter_version;
            }
            worker.state = WorkerState::Failed;
            worker.reason = Some(SERVER_DIED.to_owned());
            worker.departure = Some(DepartureKind::Failed);
            worker.partition = None;
            worker.is_main = false;
            worker.ended_at = Some(Time::now());
            self.recorder
                .span()
                .in_scope(|| log_worker_departure(worker.id, DepartureKind::Failed, SERVER_DIED));
            self.recorder.record_event(Event::Worker(worker));
        }
        Ok(())
    }

    async fn end_servers(&mut self) -> Result<(), Error> {
        for (id, mut server) in stored_events::param_servers(self.store, self.key).await? {
            self.start.last_server = id;
            if !server.state.has_ended() {
                server.state = WorkerState::Failed;
                server.reason = Some(SERVER_DIED.to_owned());
                server.ended_at = Some(Time::now());
                if server.provider != EMBEDDED_PROVIDER {
                    self.recorder
                        .span()
                        .in_scope(|| log_server_departure(id, DepartureKind::Failed, SERVER_DIED));
                }
                self.recorder.record_event(Event::ParamServer(server));
            }
        }
        Ok(())
    }

    /// Records a snapshot with no members, unless the latest one has none.
    async fn empty_group(&mut self) -> Result<(), Error> {
        if let Some(Event::Snapshot(last)) = latest_event(self.store, self.key, LogQuery::Snapshots).await? {
            self.start.engine.group_version = last.version;
            if last.world_size > 0 {
                let empty = Group::restart_snapshot(last.version, self.recorder.run().step);
                self.start.engine.group_version = empty.version;
                self.recorder.record_event(Event::Snapshot(empty));
            }
        }
        self.recorder.run_mut().world_size = 0;
        Ok(())
    }

    /// Reads the header of the newest sound checkpoint, and drops the damaged ones after it.
    async fn find_checkpoint(&mut self, plan: &RunPlan) -> Result<(), Error> {
        if let Model::Script(origin) = &plan.model {
            self.start.engine.checkpoint.position = origin.state.header.position;
        }
        self.start.checkpoints = checkpoint_steps(self.store, self.key).await?;
        while let Some(&step) = self.start.checkpoints.last() {
            let path = self.store.folder.run(self.key).checkpoint(step);
            let damage = match self.read_checkpoint(&plan.model, path.clone()).await? {
                Ok(()) => break,
                // A sound checkpoint of another shape means that the model or the data is wrong, and not this file.
                Err(error) if error.is_permanent() && !matches!(error, CheckpointError::Mismatch) => error,
                Err(error) => return Err(unusable_checkpoint(&path, &error)),
            };
            // A fork's first steps were its parent's, which it cannot repeat under its own spec.
            if self.start.checkpoints.len() == 1 && self.recorder.run().forked_from.is_some() {
                return Err(unusable_checkpoint(&path, &damage));
            }
            self.start.checkpoints.pop();
            self.recorder.record(JournalRecord::DropCheckpoint(step));
            let instead = self
                .start
                .checkpoints
                .last()
                .map_or("the start".to_owned(), |step| format!("that of step {step}"));
            self.recorder.warn(
                NoticeKind::Other,
                format!("the checkpoint of step {step} is unusable: {damage}; resuming from {instead}"),
            );
        }
        Ok(())
    }

    async fn read_checkpoint(
        &mut self,
        model: &Model,
        path: PathBuf,
    ) -> Result<Result<(), CheckpointError>, Error> {
        match model.clone() {
            Model::Builtin { network, .. } => {
                let shape = checkpoint_shape(&network, &self.recorder.run().spec);
                let read = blocking(move || Ok(Checkpoint::read_header(&path, shape))).await?;
                let outcome = read.map(|header| self.start.engine.checkpoint = header);
                finish_validation(self.store, self.key, &mut self.start.engine.checkpoint).await?;
                Ok(outcome)
            }
            Model::Script(origin) => {
                let read = blocking(move || Ok(origin.read_checkpoint(&path))).await?;
                Ok(read.map(|state| {
                    self.start.engine.checkpoint.position = state.header.position;
                    self.start.script.checkpoint = Some(state.into());
                }))
            }
            Model::Awaited => Ok(Err(CheckpointError::Mismatch)),
        }
    }

    /// Reads the steps that the run must repeat. This also corrects the stored view, which may be a second behind them.
    async fn read_steps_after_checkpoint(&mut self) -> Result<(), Error> {
        let from = self.start.engine.checkpoint.position;
        let oldest =
            events(self.store, self.key, LogQuery::Steps, Paging { limit: 1, ..Paging::ALL }).await?.pop();
        if let Some(Event::Step(oldest)) = oldest {
            self.start.compacted_through = Step(oldest.step.0 - 1);
        }
        if self.start.compacted_through > from.step {
            return self.rewind_to_checkpoint().await;
        }
        let run = self.recorder.run_mut();
        run.step = from.step;
        run.samples_seen = from.samples_seen;
        loop {
            let paging = Paging { after: Some(run.step.0), limit: 10_000, ..Paging::ALL };
            let page = events(self.store, self.key, LogQuery::Steps, paging).await?;
            if page.is_empty() {
                break;
            }
            for event in page {
                if let Event::Step(report) = event {
                    run.step = report.step;
                    run.loss = Some(report.loss);
                    run.samples_seen += report.rows;
                    self.start.engine.history.losses.push_back(report.loss);
                }
            }
        }
        if let Some(Event::Validation(last)) =
            latest_event(self.store, self.key, LogQuery::Validations).await?
        {
            self.start.engine.history.validated_through = last.step;
        }
        Ok(())
    }

    async fn rewind_to_checkpoint(&mut self) -> Result<(), Error> {
        let position = self.start.engine.checkpoint.position;
        if let Some(Event::Step(newest)) = latest_event(self.store, self.key, LogQuery::Steps).await? {
            // `set_position` counts the steps between this one and the checkpoint's as rewound.
            self.recorder.run_mut().step = newest.step;
        }
        let reason =
            "the steps after its last sound checkpoint are folded, so they cannot be checked".to_owned();
        self.recorder.record_event(Event::Rewound(Rewound { step: position.step, reason }));
        self.recorder.set_position(position);
        self.start.compacted_through = position.step;
        Ok(())
    }
}
