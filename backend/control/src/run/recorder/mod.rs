//! Keeps a run's public view, numbers its events on their way to the journal, and writes the server's log about it.
//!
//! `advice.rs` watches the steps for things to warn of, and `timeline/` keeps the workers' latest tasks. `metrics.rs` and
//! `time_spent.rs` keep a script's metrics and the run's times, and `published.rs` is what other threads read.

mod advice;
mod metrics;
mod published;
mod time_spent;
mod timeline;

use std::{collections::BTreeSet, mem, sync::Arc, time::Duration};

use advice::{Adviser, advice_on_spares};
use metrics::{Due, MetricTracker};
use parking_lot::Mutex;
pub use published::{Counters, PublishedRun};
use shoal_engine::{AnsweredTask, Engine, RewindReason};
use shoal_protocol::{
    Choice, Event, GroupSnapshot, LogEntry, NoticeKind, Rewound, Run, RunState, Seq, StateChange, Step,
    StepReport, Time, Timeline, TrainingPosition, Validation, Warning, Worker, WorkerId,
};
use shoal_store::{Journal, JournalRecord, RunIntent, RunKey, StoredRun};
use timeline::TaskHistory;
use tokio::sync::watch;
use tracing::Span;

pub struct Recorder {
    run: Run,
    /// What is stored with the run, and is not part of its view.
    intent: RunIntent,
    key: RunKey,
    last_seq: Seq,
    journal: Arc<Journal>,
    /// Its receivers are woken only when the state changes.
    published: watch::Sender<Run>,
    /// Whether `run` differs from what was published in more than the numbers that every step changes.
    is_view_changed: bool,
    counters: Arc<Mutex<Counters>>,
    metrics: MetricTracker,
    lacks_slots: bool,
    adviser: Adviser,
    tasks: TaskHistory,
    span: Span,
}

impl Recorder {
    pub fn new(journal: Arc<Journal>, StoredRun { key, run, intent, .. }: StoredRun, last_seq: Seq) -> Self {
        let counters = Counters { training_seconds: run.training_seconds, ..Counters::default() };
        Self {
            published: watch::Sender::new(run.clone()),
            is_view_changed: false,
            counters: Arc::new(counters.into()),
            metrics: MetricTracker::new(),
            lacks_slots: false,
            adviser: Adviser::default(),
            tasks: TaskHistory::default(),
            // The span has the highest level, so that a line has the run's id whatever `SHOAL_LOG` lets through.
            span: tracing::error_span!(parent: None, "run", id = %run.id),
            run,
            intent,
            key,
            last_seq,
            journal,
        }
    }

    pub fn subscribe(&self) -> PublishedRun {
        PublishedRun { view: self.published.subscribe(), counters: self.counters.clone() }
    }

    pub fn span(&self) -> Span {
        self.span.clone()
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    /// The change is shown at the next `publish`, and stored at the next `store_view_and_intent`.
    pub fn run_mut(&mut self) -> &mut Run {
        self.is_view_changed = true;
        &mut self.run
    }

    pub fn intent(&self) -> &RunIntent {
        &self.intent
    }

    pub fn intent_mut(&mut self) -> &mut RunIntent {
        &mut self.intent
    }

    pub fn into_parts(self) -> (Run, RunIntent) {
        (self.run, self.intent)
    }

    pub fn last_seq(&self) -> Seq {
        self.last_seq
    }

    pub fn is_running(&self) -> bool {
        self.run.state == RunState::Running
    }

    pub fn record(&self, record: JournalRecord) {
        self.journal.record(self.key, record);
    }

    pub fn record_event(&mut self, event: Event) {
        let entry = self.next_entry(event);
        self.record(entry);
    }

    /// Stores the view and the intent.
    pub fn store_view_and_intent(&self) {
        self.record(self.view_and_intent());
    }

    /// Records an event and the view that shows it in one transaction, so that a crash cannot keep only one of them.
    fn record_with_view(&mut self, event: Event) {
        let entry = self.next_entry(event);
        self.journal.record_all(self.key, [entry, self.view_and_intent()]);
    }

    fn next_entry(&mut self, event: Event) -> JournalRecord {
        self.last_seq = self.last_seq.next();
        JournalRecord::Event(LogEntry { seq: self.last_seq, time: Time::now(), event })
    }

    fn view_and_intent(&self) -> JournalRecord {
        self.counters.lock().training_seconds = self.run.training_seconds;
        JournalRecord::ViewAndIntent(Box::new(self.run.clone()), self.intent.clone())
    }

    /// Records the state and its reason, if either is new.
    pub fn set_state(&mut self, state: RunState, reason: Option<String>) {
        if state == self.run.state && reason == self.run.reason {
            return;
        }
        if state != self.run.state {
            tracing::info!(parent: &self.span, %state, step = self.run.step.0, reason, "state changed");
        } else if state == RunState::Waiting {
            tracing::info!(parent: &self.span, reason, "waiting");
        }
        let run = self.run_mut();
        run.state = state;
        run.reason.clone_from(&reason);
        let change = StateChange { run_id: run.id.clone(), state, reason, step: run.step };
        self.record_with_view(Event::State(change));
    }

    pub fn set_stalled(&mut self, is_stalled: bool) {
        if is_stalled != self.run.stalled {
            self.run_mut().stalled = is_stalled;
        }
    }

    /// `model_step` is the step of the run's model, if that is behind its history.
    pub fn end(&mut self, state: RunState, reason: Option<String>, model_step: Option<Step>) {
        let run = self.run_mut();
        run.finished_at = Some(Time::now());
        run.pause_at_step = None;
        run.stalled = false;
        run.model_step = model_step;
        NoticeKind::OF_LIVE_RUNS.into_iter().for_each(|kind| run.end_notices(kind));
        self.set_state(state, reason);
    }

    pub fn warn(&mut self, kind: NoticeKind, message: String) {
        tracing::warn!(parent: &self.span, "{message}");
        self.run_mut().add_notice(kind.saying(message.clone()));
        self.record_with_view(Event::Warning(Warning { message }));
    }

    /// Call this when a state that the run may have warned of is over.
    pub fn end_notices(&mut self, kind: NoticeKind) {
        self.set_notices(kind, BTreeSet::new());
    }

    /// Replaces the run's notices of one kind, and adds no event.
    pub fn set_notices(&mut self, kind: NoticeKind, messages: BTreeSet<String>) {
        let shown = self.run.notices.iter().filter(|notice| notice.kind == kind);
        if shown.map(|notice| &notice.message).eq(&messages) {
            return;
        }
        let run = self.run_mut();
        run.end_notices(kind);
        messages.into_iter().for_each(|message| run.add_notice(kind.saying(message)));
        self.store_view_and_intent();
    }

    /// Clears the run's `reproducible`, with a warning if it was set.
    pub fn mark_irreproducible(&mut self, reason: &str) {
        if mem::take(&mut self.run_mut().reproducible) {
            self.warn(NoticeKind::Irreproducible, format!("the run is not reproducible: {reason}"));
        }
    }

    /// Records a choice that was made while the run trains, in place of any earlier one for its key.
    pub fn record_choice(&mut self, choice: Choice) {
        tracing::info!(parent: &self.span, key = choice.key, value = %choice.value, reason = choice.reason, "chosen");
        let choices = &mut self.run_mut().choices;
        match choices.iter_mut().find(|earlier| earlier.key == choice.key) {
            Some(earlier) => *earlier = choice,
            None => choices.push(choice),
        }
        self.store_view_and_intent();
    }

    pub fn set_lacks_slots(&mut self, lacks_slots: bool) {
        self.lacks_slots = lacks_slots;
    }

    pub fn add_elapsed_time(&mut self, elapsed: Duration) {
        let seconds = elapsed.as_secs_f64();
        if self.is_running() {
            self.run.training_seconds += seconds;
        }
        if let Some(spent) = &mut self.intent.time_spent {
            time_spent::add_elapsed(spent, &self.run, self.lacks_slots, seconds);
        }
    }

    /// `parameters` is the model's size, which the advice mentions.
    pub fn record_step(&mut self, mut report: StepReport, parameters: usize) {
        self.run.loss = Some(report.loss);
        let due = self.metrics.add(&mut self.run, &mut report.metrics);
        self.is_view_changed |= due != Due::Nothing;
        if due == Due::PublishAndStore {
            self.store_view_and_intent();
        }
        let advice = self.adviser.handle_step(&report, parameters, &self.run.spec);
        self.record_event(Event::Step(report));
        if let Some(advice) = advice {
            self.warn(NoticeKind::SlowerWithMoreWorkers, advice);
        }
    }

    pub fn record_snapshot(&mut self, snapshot: GroupSnapshot) {
        if mem::replace(&mut self.run_mut().world_size, snapshot.world_size) != snapshot.world_size {
            self.end_notices(NoticeKind::SlowerWithMoreWorkers);
        }
        self.adviser.handle_snapshot(&snapshot);
        let advice = advice_on_spares(&snapshot, self.run.spec.shards);
        self.record_event(Event::Snapshot(snapshot));
        match advice {
            Some(_) if self.run.has_notice(NoticeKind::IdleSpares) => {}
            Some(advice) => self.warn(NoticeKind::IdleSpares, advice),
            None => self.end_notices(NoticeKind::IdleSpares),
        }
    }

    pub fn record_rewind(&mut self, step: Step, reason: RewindReason) {
        let reason = reason.to_string();
        self.run.loss = None;
        self.mark_irreproducible(&reason);
        let message =
            format!("the run went back to step {step}, and the later steps and validations no longer count");
        let run = self.run_mut();
        run.latest_metrics.clear();
        run.add_notice(NoticeKind::Rewound.saying(message));
        self.record_event(Event::Rewound(Rewound { step, reason }));
    }

    /// Call this when something other than the group's size has changed the run's speed.
    pub fn forget_speed(&mut self) {
        self.adviser.forget_speed();
    }

    pub fn record_task(&mut self, worker: WorkerId, task: AnsweredTask) {
        if let Some(spent) = &mut self.intent.time_spent {
            time_spent::add_task(spent, &task);
        }
        self.tasks.add(worker, task);
    }

    pub fn forget_tasks(&mut self, worker: WorkerId) {
        self.tasks.remove(worker);
    }

    /// `is_last` is for the timeline that is stored at the run's end, when its group and its pace can no longer be changed.
    pub fn timeline<'a>(
        &self,
        workers: impl Iterator<Item = &'a Worker>,
        engine: &Engine,
        is_last: bool,
    ) -> Timeline {
        // No step waits for a spare, so it cannot be the bottleneck.
        let at_work: Vec<&Worker> =
            workers.filter(|worker| worker.partition.is_some_and(|shards| !shards.is_empty())).collect();
        // If every member is overdue, none of them is to blame.
        let overdue =
            at_work.iter().map(|worker| worker.id).find(|id| engine.is_overdue(*id) && !engine.is_stalled());
        self.tasks.timeline(&self.run, &at_work, overdue, engine, is_last)
    }

    /// Copies the engine's position and validations to the view. During a replay the view keeps showing the history's end,
    /// so that its step never goes back.
    pub fn show_progress(&mut self, engine: &Engine) {
        let status = engine.status();
        if status.step == status.last_recorded_step {
            self.set_position(engine.position());
        }
        let model_step = Some(status.step).filter(|step| *step < status.last_recorded_step);
        if model_step != self.run.model_step {
            self.run_mut().model_step = model_step;
        }
        // A validation can have a large confusion matrix, so it is neither compared whole nor copied at every step.
        let identity =
            |validation: Option<&Validation>| validation.map(|it| (it.step, it.figures.loss.to_bits()));
        let has_new_validation = identity(engine.latest_validation())
            != identity(self.run.validation.as_ref())
            || identity(engine.best_validation()) != identity(self.run.best_validation.as_ref());
        if has_new_validation && !status.is_replaying {
            let run = self.run_mut();
            run.validation = engine.latest_validation().cloned();
            run.best_validation = engine.best_validation().cloned();
        }
    }

    /// If this goes back, the difference is counted as rewound, so that the run's `Counters` do not fall.
    pub fn set_position(&mut self, position: TrainingPosition) {
        let Self { run, intent, .. } = self;
        let is_rewind = position.step < run.step || position.samples_seen < run.samples_seen;
        intent.rewound.steps += run.step.0.saturating_sub(position.step.0);
        intent.rewound.samples += run.samples_seen.saturating_sub(position.samples_seen);
        run.step = position.step;
        run.epoch = position.epoch;
        run.samples_seen = position.samples_seen;
        if is_rewind {
            self.store_view_and_intent();
        }
    }

    /// Shows the view to other threads. After a plain step it copies only a few numbers.
    pub fn publish(&mut self) {
        let Self { run, intent, .. } = self;
        let mut counters = self.counters.lock();
        counters.steps = run.step.0 + intent.rewound.steps;
        counters.samples = run.samples_seen + intent.rewound.samples;
        drop(counters);
        let is_view_changed = mem::take(&mut self.is_view_changed);
        self.published.send_if_modified(|published| {
            let is_new_state = published.state != run.state;
            if is_view_changed {
                published.clone_from(run);
            } else {
                published.step = run.step;
                published.epoch = run.epoch;
                published.samples_seen = run.samples_seen;
                published.loss = run.loss;
                published.training_seconds = run.training_seconds;
            }
            is_new_state
        });
    }

    /// Shows the last view once all that led to it is durable. Until then the run shows why that is not so.
    pub async fn close(self) {
        let position = self.journal.position();
        while tokio::time::timeout(Duration::from_secs(1), self.journal.wait_until_durable(position))
            .await
            .is_err()
        {
            if let Some(failure) = self.journal.write_failure() {
                self.published.send_modify(|run| {
                    run.state = RunState::Paused;
                    run.reason = Some(format!("the end of its history cannot be written: {failure}"));
                });
            }
        }
        self.published.send_replace(self.run);
    }
}

#[cfg(test)]
mod tests {
    use shoal_protocol::Metrics;
    use shoal_store::{LogQuery, Paging, StateDir, Store};
    use tempfile::TempDir;

    use super::*;
    use crate::run::test_runs::new_run;

    async fn recorder() -> (Recorder, Store, TempDir) {
        let folder = TempDir::new().unwrap();
        let store = Store::open(StateDir::open(folder.path()).unwrap()).await.unwrap();
        let stored = store.runs().reserve(new_run(), RunIntent::default()).await.unwrap();
        store.runs().publish(stored.key, &stored.run.id).await.unwrap();
        (Recorder::new(store.journal.clone(), stored, Seq(0)), store, folder)
    }

    fn take_step(recorder: &mut Recorder, step: u64) {
        let report = StepReport {
            step: Step(step),
            loss: 0.5,
            lr: 0.1,
            rows: 8,
            world_size: 1,
            staleness: 0,
            samples_per_second: 1.0,
            metrics: Metrics::new(),
        };
        recorder.record_step(report, 1);
        recorder.set_position(TrainingPosition {
            step: Step(step),
            samples_seen: 8 * step,
            ..Default::default()
        });
    }

    #[tokio::test]
    async fn readers_see_the_whole_view_after_a_step_and_after_any_other_change() {
        let (mut recorder, _store, _folder) = recorder().await;
        let published = recorder.subscribe();
        recorder.set_state(RunState::Running, None);
        assert_eq!(published.view().state, RunState::Waiting);
        recorder.publish();
        assert_eq!(&published.view(), recorder.run());

        recorder.add_elapsed_time(Duration::from_secs(2));
        take_step(&mut recorder, 1);
        assert!(!recorder.is_view_changed);
        recorder.publish();
        assert_eq!(&published.view(), recorder.run());
    }

    #[tokio::test]
    async fn a_rewind_lowers_the_step_and_not_the_counters() {
        let (mut recorder, store, _folder) = recorder().await;
        (1..=3).for_each(|step| take_step(&mut recorder, step));
        recorder.record_rewind(Step(1), RewindReason::NotReproducible);
        recorder.set_position(TrainingPosition { step: Step(1), samples_seen: 8, ..Default::default() });
        recorder.publish();

        let published = recorder.subscribe();
        assert_eq!((published.view().step, published.view().reproducible), (Step(1), false));
        assert_eq!((published.counters().steps, published.counters().samples), (3, 24));
        assert!(store.journal.catch_up().await);
        assert_eq!(
            store.history().list(recorder.key, LogQuery::Steps, Paging::ALL).await.unwrap().items.len(),
            1
        );
    }

    #[tokio::test]
    async fn the_same_state_is_recorded_once_and_the_end_shows_only_when_it_is_stored() {
        let (mut recorder, store, _folder) = recorder().await;
        let published = recorder.subscribe();
        let key = recorder.key;
        recorder.set_state(RunState::Running, None);
        recorder.set_state(RunState::Running, None);
        recorder.end(RunState::Stopped, None, None);
        assert_eq!(recorder.last_seq(), Seq(2));
        assert!(!published.has_ended());
        recorder.close().await;
        assert!(published.has_ended());
        assert_eq!(store.runs().has_ended(key).await.unwrap(), Some(true));
    }
}
