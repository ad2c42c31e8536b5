//! The loop of a run's thread: take an input, let the engine answer, and say what state that leaves.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use shoal_coordinator::{Activity, Config};
use shoal_model::Optimizer;
use shoal_protocol::{Event, Position, RunState, Spec, Step, WorkerId};
use shoal_store::{Checkpoint, RunFolder};
use shoal_wire::{Expander, Up};

use super::{
    Recorder, RunHandle, advice::Adviser, checkpoints::Checkpoints, departures::Departure, ending::Ending,
    pools::Pools, roster::Entry,
};
use crate::{
    Control, Error,
    blueprint::Blueprint,
    engine::{Engine, Output},
    recovery::Past,
};

/// Between two samples of statistics, and two looks at the disk.
const TICK: Duration = Duration::from_secs(1);

pub enum Input {
    Frame(WorkerId, Up),
    Heartbeat(WorkerId),
    Disconnected(WorkerId),
    Log(WorkerId, String),
    /// A provider's worker is gone, and this is how it ended.
    Exited(WorkerId, String),
    Call(Box<dyn FnOnce(&mut Driver) + Send>),
}

pub struct Driver<'a> {
    pub control: Arc<Control>,
    pub handle: RunHandle,
    pub recorder: &'a mut Recorder,
    pub blueprint: Blueprint,
    pub folder: RunFolder,
    pub engine: Engine,
    /// Workers that have not ended.
    pub roster: BTreeMap<WorkerId, Entry>,
    /// Workers that have ended, until their provider has said how.
    pub exiting: BTreeMap<WorkerId, Entry>,
    pub last_worker: WorkerId,
    pub pools: Pools,
    pub adviser: Adviser,
    pub expander: Expander,
    pub checkpoints: Checkpoints,
    pub ending: Option<Ending>,
    pub stopping: bool,
    /// Since the last tick.
    pub tried_to_complete: bool,
    /// Why the disk or the database holds the run.
    pub low_disk: Option<String>,
    history_full: Option<String>,
    /// The step that the current replay began at.
    replay_from: Step,
    pub now: Instant,
    next_tick: Instant,
}

fn initial(blueprint: &Blueprint, spec: &Spec) -> Checkpoint {
    let zeros = vec![0.0; blueprint.network.parameters()];
    let (optimizer, mut weights) =
        (vec![zeros.clone(); Optimizer::vectors(&spec.server_optimizer().rule)], zeros);
    blueprint.network.initialise(spec.seed, &mut weights);
    Checkpoint {
        position: Position::default(),
        unfinished: Vec::new(),
        weights,
        optimizer,
        latest: None,
        best: None,
    }
}

impl<'a> Driver<'a> {
    pub fn new(
        control: Arc<Control>,
        handle: RunHandle,
        recorder: &'a mut Recorder,
        blueprint: Blueprint,
        past: Past,
    ) -> Self {
        let fingerprint = shoal_model::fingerprint();
        if std::mem::replace(&mut recorder.intent.fingerprint, fingerprint) != fingerprint
            && recorder.run.step > Step(0)
        {
            recorder
                .irreproducible("it began on a build or a CPU whose arithmetic differs from this server's");
        }

        let (spec, now) = (&recorder.run.spec, Instant::now());
        let config = Config {
            incarnation: handle.incarnation(),
            schedule: blueprint.schedule,
            summation: spec.summation(),
            optimizer: spec.optimizer,
            server_optimizer: spec.server_optimizer(),
            min_workers: spec.workers.min,
            max_workers: spec.workers.max,
            timers: control.settings.timeouts.timers(),
        };
        let start = past.checkpoint.unwrap_or_else(|| initial(&blueprint, spec));
        let engine = Engine::new(config, past.version, start, past.recorded, recorder.run.reproducible, now);
        Self {
            folder: control.store.folder.run(handle.key()),
            roster: BTreeMap::new(),
            exiting: BTreeMap::new(),
            last_worker: past.last_worker,
            pools: Pools::new(&recorder.intent.pools),
            expander: Expander::new(recorder.run.spec.compression.codec, blueprint.network.parameters()),
            checkpoints: Checkpoints::new(past.checkpoints, now),
            adviser: Adviser::default(),
            ending: None,
            stopping: false,
            tried_to_complete: false,
            low_disk: None,
            history_full: None,
            replay_from: engine.position().step,
            now,
            next_tick: now,
            control,
            handle,
            recorder,
            blueprint,
            engine,
        }
    }

    pub fn drive(mut self, inbox: Receiver<Input>) {
        self.tick();
        self.settle();
        let ending = loop {
            if let Some(ending) = self.ending.take() {
                break ending;
            }
            if self.control.closing.is_cancelled() {
                break Ending::Suspended;
            }
            // An input that is waiting comes before a deadline, since it may be the answer that was due.
            let input = inbox.recv_timeout(self.deadline().saturating_duration_since(Instant::now()));
            self.pass_time();
            match input {
                Ok(input) => self.take(input),
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {
                    self.engine.coordinator.tick(self.now)
                }
            }
            self.settle();
            // Inputs that never pause must not put the deadlines off for good.
            if self.ending.is_none()
                && self.now >= self.engine.coordinator.deadline() + Duration::from_millis(20)
            {
                self.engine.coordinator.tick(self.now);
                self.settle();
            }
        };
        drop(inbox);
        self.end(ending);
    }

    fn deadline(&self) -> Instant {
        let others = [self.pools.next_retry(self.now), self.checkpoint_due()].into_iter().flatten();
        others.fold(self.engine.coordinator.deadline().min(self.next_tick), Instant::min)
    }

    fn pass_time(&mut self) {
        let before = std::mem::replace(&mut self.now, Instant::now());
        if self.recorder.run.state == RunState::Running {
            self.recorder.run.training_seconds += (self.now - before).as_secs_f64();
        }
        if self.now >= self.next_tick {
            self.tick();
        }
    }

    fn tick(&mut self) {
        (self.next_tick, self.tried_to_complete) = (self.now + TICK, false);
        // Without the free space, which would make the reason new each second.
        self.low_disk = matches!(self.control.disk_room(), Err(Error::LowDisk { .. })).then(|| {
            let reserve = self.control.disk_reserve;
            format!("free disk space is below the reserve of {reserve}; the run goes on when space is freed")
        });
        if self.recorder.run.state == RunState::Running {
            self.sample_stats();
            self.recorder.save();
        }
        self.show_overdue();
        self.save_logs();
    }

    fn take(&mut self, input: Input) {
        match input {
            Input::Frame(worker, frame) => self.hear(worker, frame),
            Input::Heartbeat(worker) => self.engine.coordinator.heartbeat(worker),
            Input::Disconnected(worker) => self.lose(worker, Departure::Disconnected),
            Input::Log(worker, line) => self.log(worker, line),
            Input::Exited(worker, how) => self.exited(worker, how),
            Input::Call(call) => call(self),
        }
    }

    /// Carries out all that the latest input has led to.
    pub fn settle(&mut self) {
        self.drain_outputs();
        if self.ending.is_some() {
            return;
        }
        if self.stopping {
            self.try_to_stop();
        }
        self.staff();
        self.steer_engine();
        self.drain_outputs();
        if self.ending.is_none() {
            self.show_state();
        }
        if self.ending.is_none() {
            self.tend_checkpoints();
            self.recorder.publish();
        }
    }

    pub fn drain_outputs(&mut self) {
        while self.ending.is_none()
            && let Some(output) = self.engine.poll(self.now)
        {
            match output {
                Output::Send(worker, frame) => self.tell(worker, frame),
                Output::Step(report) => {
                    self.recorder.run.loss = Some(report.loss);
                    self.recorder.event(Event::Step(report));
                    if let Some(advice) = self.adviser.stepped(&report, self.blueprint.network.parameters()) {
                        self.recorder.warn(advice);
                    }
                }
                Output::Validation(validation) => self.recorder.event(Event::Validation(validation)),
                Output::Snapshot(snapshot) => self.regroup(snapshot),
                Output::Released(worker) => self.part(worker, Departure::Released),
                Output::Evicted(worker, why) => self.part(worker, Departure::Evicted(why)),
                Output::Rewound(rewound) => {
                    self.recorder.run.loss = None;
                    self.recorder.irreproducible(&rewound.reason);
                    self.recorder.event(Event::Rewound(rewound));
                }
                Output::Failed(reason) => self.ending = Some(Ending::Failed(reason)),
            }
        }
        self.show_progress();
    }

    pub fn show_progress(&mut self) {
        // A replay shows the history's end, so that the step never goes back.
        if !self.engine.is_replaying() {
            let (run, position) = (&mut self.recorder.run, self.engine.position());
            (run.step, run.epoch, run.samples_seen) = (position.step, position.epoch, position.samples_seen);
            (run.validation, run.best_validation) =
                (self.engine.latest(), self.engine.best().map(|(best, _)| *best));
        }
    }

    /// Why the run may take no new step, apart from `pause_at`.
    fn hold(&self) -> Option<&str> {
        let requested = self.recorder.intent.paused.then_some("it was paused on request");
        self.low_disk.as_deref().or(self.history_full.as_deref()).or(requested)
    }

    fn steer_engine(&mut self) {
        let (journal, limit) = (&self.control.store.journal, self.control.settings.limits.history_queue);
        match journal.backlog() {
            backlog if backlog >= limit && self.history_full.is_none() => {
                let cause = journal.trouble().unwrap_or_else(|| "the database is slow or locked".to_owned());
                self.history_full =
                    Some(format!("history cannot be written ({cause}); the run goes on when it can"));
            }
            backlog if backlog < limit / 2 => self.history_full = None,
            _ => {}
        }
        // Neither a hold nor the pace slows a replay, whose steps count already.
        let frontier = self.engine.frontier();
        let hold_at =
            self.hold().map(|_| frontier).or(self.recorder.intent.pause_at.map(|step| step.max(frontier)));
        let pace = self.recorder.run.max_steps_per_second.filter(|_| !self.engine.is_replaying());
        self.engine.coordinator.hold_at(hold_at, self.now);
        self.engine.coordinator.pace(pace, self.now);
    }

    fn show_state(&mut self) {
        let frontier = self.engine.frontier();
        let (state, mut reason) = match (self.engine.coordinator.activity(), self.hold()) {
            (Activity::Finished, _) => return self.try_to_complete(),
            (_, Some(why)) => (RunState::Paused, Some(why.to_owned())),
            (Activity::Held, None) => {
                (RunState::Paused, Some(format!("it was asked to pause at step {frontier}")))
            }
            (Activity::Waiting(wait), None) => {
                (RunState::Waiting, Some(format!("{wait}; {}", self.staffing_outlook())))
            }
            (Activity::Running, None) if self.engine.coordinator.is_stalled() => (
                RunState::Waiting,
                Some("no member has answered in time; add a worker, or wait for their eviction".to_owned()),
            ),
            (Activity::Running, None) => (RunState::Running, None),
        };
        if self.engine.is_replaying() {
            let replay =
                format!("repeating steps {} to {frontier} from a checkpoint", self.replay_from.next());
            reason = Some(match reason {
                Some(reason) => format!("{reason}; its model has every step only after {replay}"),
                None => replay,
            });
        }
        if state == RunState::Running && self.recorder.run.state != state {
            // A paced run's first step does not wait, but it would be no faster if it did.
            let interval = self.recorder.run.max_steps_per_second.map_or(0.0, f64::recip);
            self.engine.resumed(self.now.checked_sub(Duration::from_secs_f64(interval)).unwrap_or(self.now));
        }
        self.recorder.set_state(state, reason);
    }
}
