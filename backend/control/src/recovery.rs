//! Brings a stored run back after a restart, from its newest sound checkpoint and its history.

use std::sync::Arc;

use shoal_coordinator::Group;
use shoal_protocol::{
    Event, GroupVersion, Rewound, RunState, Seq, ServerId, Step, Time, WorkerId, WorkerState,
};
use shoal_store::{Checkpoint, LogQuery, Paging, Record, RunKey, StoredRun};

use crate::{Control, Error, blocking, engine::Recorded, run, run::Recorder};

/// What a run did before this incarnation. A new run has the default.
#[derive(Default)]
pub struct Past {
    pub seq: Seq,
    pub last_worker: WorkerId,
    pub last_server: ServerId,
    pub version: GroupVersion,
    /// The steps of the checkpoints that count, oldest first.
    pub checkpoints: Vec<Step>,
    pub checkpoint: Option<Checkpoint>,
    pub recorded: Recorded,
    pub folded: Step,
    /// From a new run's creation.
    pub warning: Option<String>,
}

impl Control {
    pub(crate) async fn recover(self: &Arc<Self>, stored: StoredRun) -> Result<(), Error> {
        let (key, incarnation) = (stored.key, stored.incarnation);
        let mut past = Past { seq: self.store.last_seq(key).await?, ..Past::default() };
        let mut recorder = Recorder::new(self.store.journal.clone(), stored, past.seq);
        self.close_workers(key, &mut recorder, &mut past).await?;
        self.close_servers(key, &mut recorder, &mut past).await?;

        let blueprint = match self.blueprint(&recorder.run, &self.store.folder.run(key)).await {
            Ok(blueprint) => blueprint,
            // Data that is gone for good must not keep the server, or the other runs, from starting.
            Err(error)
                if matches!(&error, Error::Invalid(_))
                    || matches!(&error, Error::Dataset(error) if error.is_permanent()) =>
            {
                recorder.run.finished_at = Some(Time::now());
                recorder.set_state(RunState::Failed, Some(format!("it cannot be resumed: {error}")));
                self.store.journal.catch_up().await;
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        self.load_checkpoint(key, &mut recorder, &mut past).await?;
        self.read_history(key, &mut recorder, &mut past).await?;
        recorder.run.epoch = (recorder.run.samples_seen / blueprint.schedule.rows) as u32;

        if let Some(Event::Snapshot(last)) =
            self.events(key, LogQuery::Snapshots, Paging::LATEST).await?.pop()
        {
            past.version = last.version;
            if last.world_size > 0 {
                let empty = Group::restarted(last.version, recorder.run.step);
                past.version = empty.version;
                recorder.event(Event::Snapshot(empty));
            }
        }
        recorder.run.world_size = 0;
        let start = past
            .checkpoints
            .last()
            .map_or("its start".to_owned(), |step| format!("the checkpoint of step {step}"));
        let state = if recorder.run.state == RunState::Paused { RunState::Paused } else { RunState::Waiting };
        recorder
            .set_state(state, Some(format!("the server has restarted, and the run resumed from {start}")));
        past.seq = recorder.seq();
        run::spawn(
            self,
            StoredRun { key, incarnation, run: recorder.run, intent: recorder.intent },
            blueprint,
            past,
        )?;
        Ok(())
    }

    pub(crate) async fn events(
        &self,
        key: RunKey,
        what: LogQuery,
        paging: Paging,
    ) -> Result<Vec<Event>, Error> {
        Ok(self.store.list(key, what, paging).await?.items.into_iter().map(|entry| entry.event).collect())
    }

    /// Ends the workers that the last server left open, with their last stored statistics.
    async fn close_workers(
        &self,
        key: RunKey,
        recorder: &mut Recorder,
        past: &mut Past,
    ) -> Result<(), Error> {
        for mut worker in self.store.workers(key, Paging::ALL).await?.items {
            past.last_worker = worker.id;
            if worker.state.has_ended() {
                continue;
            }
            if let Some(Event::WorkerStats(last)) =
                self.events(key, LogQuery::Stats(worker.id), Paging::LATEST).await?.pop()
            {
                (worker.stats, worker.parameter_version) = (last.stats, last.parameter_version);
            }
            (worker.state, worker.reason) = (WorkerState::Failed, Some("the server died".to_owned()));
            (worker.partition, worker.ended_at) = (None, Some(Time::now()));
            recorder.event(Event::Worker(worker));
        }
        Ok(())
    }

    async fn close_servers(
        &self,
        key: RunKey,
        recorder: &mut Recorder,
        past: &mut Past,
    ) -> Result<(), Error> {
        for (id, mut server) in self.stored_servers(key).await? {
            past.last_server = id;
            if !server.state.has_ended() {
                (server.state, server.reason) = (WorkerState::Failed, Some("the server died".to_owned()));
                server.ended_at = Some(Time::now());
                recorder.event(Event::ParamServer(server));
            }
        }
        Ok(())
    }

    async fn load_checkpoint(
        &self,
        key: RunKey,
        recorder: &mut Recorder,
        past: &mut Past,
    ) -> Result<(), Error> {
        for event in self.events(key, LogQuery::Checkpoints, Paging::ALL).await? {
            if let Event::Checkpoint(checkpoint) = event {
                past.checkpoints.push(checkpoint.step);
            }
        }
        while let Some(&step) = past.checkpoints.last() {
            let path = self.store.folder.run(key).checkpoint(step);
            let error = match blocking(move || Ok(Checkpoint::read(&path))).await? {
                Ok(checkpoint) => {
                    past.checkpoint = Some(checkpoint);
                    break;
                }
                Err(error) if error.is_permanent() => error,
                // A wrong permission or an older binary can be put right, so nothing is given up for it.
                Err(error) => {
                    let path = self.store.folder.run(key).checkpoint(step);
                    return Err(Error::Conflict(format!(
                        "cannot use the checkpoint {}: {error}",
                        path.display()
                    )));
                }
            };
            past.checkpoints.pop();
            recorder.record(Record::DropCheckpoint(step));
            let instead =
                past.checkpoints.last().map_or("the start".to_owned(), |step| format!("that of step {step}"));
            recorder
                .warn(format!("the checkpoint of step {step} is unusable: {error}; resuming from {instead}"));
        }
        Ok(())
    }

    /// Reads what was recorded after the checkpoint. The stored view may be a second behind it.
    async fn read_history(&self, key: RunKey, recorder: &mut Recorder, past: &mut Past) -> Result<(), Error> {
        let from = past.checkpoint.as_ref().map(|checkpoint| checkpoint.position).unwrap_or_default();
        let oldest = self.events(key, LogQuery::Steps, Paging { limit: 1, ..Paging::ALL }).await?.pop();
        past.folded = if let Some(Event::Step(oldest)) = oldest { Step(oldest.step.0 - 1) } else { Step(0) };
        if past.folded > from.step {
            let reason =
                "the steps after its last sound checkpoint are folded, so they cannot be checked".to_owned();
            recorder.event(Event::Rewound(Rewound { step: from.step, reason }));
            (recorder.run.step, recorder.run.samples_seen, past.folded) =
                (from.step, from.samples_seen, from.step);
            return Ok(());
        }
        let run = &mut recorder.run;
        (run.step, run.samples_seen) = (from.step, from.samples_seen);
        loop {
            let paging = Paging { after: Some(run.step.0), limit: 10_000, newest_first: false };
            let steps = self.events(key, LogQuery::Steps, paging).await?;
            if steps.is_empty() {
                break;
            }
            for event in steps {
                if let Event::Step(step) = event {
                    (run.step, run.loss) = (step.step, Some(step.loss));
                    run.samples_seen += step.rows;
                    past.recorded.losses.push_back(step.loss);
                }
            }
        }
        if let Some(Event::Validation(last)) =
            self.events(key, LogQuery::Validations, Paging::LATEST).await?.pop()
        {
            past.recorded.validated_through = last.step;
        }
        Ok(())
    }
}
