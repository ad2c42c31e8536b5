//! A run's workers: starting them, letting them in, hearing them, and recording how each one ends.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use shoal_coordinator::{Eviction, Refusal};
use shoal_param_server::PushError;
use shoal_protocol::{
    Cause, EpochSnapshot, Event, FromWorker, Hello, MANUAL, ShardRange, StatsSample, Time, ToWorker, Welcome,
    Worker, WorkerId, WorkerState, WorkerStats,
};
use shoal_store::Record;
use shoal_wire::{Down, Frame, Inlet, Outlet, Up, channel};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{
    driver::{Driver, Input},
    pools::PoolKey,
};
use crate::{Error, Launch, Stop};

const LOG_LINES: usize = 200;
const LINE_BYTES: usize = 1000;
/// A member that lasts this long has proved its pool, even if it was given no work.
const PROBATION: Duration = Duration::from_secs(10);

pub struct Entry {
    pub view: Worker,
    /// With a token that is cancelled when the link is dropped.
    pub link: Option<(Outlet<Down>, CancellationToken)>,
    /// Some while a provider runs it.
    stop: Option<oneshot::Sender<Stop>>,
    /// Its pool's generation, until it has done some good.
    unproven: Option<u32>,
    admitted: Option<Instant>,
    /// All that is known of its end is that its link closed.
    end_unexplained: bool,
    log: VecDeque<String>,
    log_unsaved: bool,
}

pub enum Departure {
    /// After a drain, whose reason it shows already.
    Released,
    Killed,
    Evicted(Eviction),
    Disconnected,
    Failed(String),
    RunEnded(String),
    ServerClosing,
}

impl Entry {
    pub fn pool(&self) -> PoolKey {
        PoolKey { provider: self.view.provider.clone(), device: self.view.device }
    }

    fn sample(&self) -> Event {
        let Worker { id, parameter_version, stats, .. } = self.view;
        Event::WorkerStats(StatsSample { worker_id: id, parameter_version, stats })
    }

    fn take_log(&mut self) -> Option<Record> {
        std::mem::take(&mut self.log_unsaved)
            .then(|| Record::WorkerLog(self.view.id, self.log.iter().cloned().collect()))
    }
}

fn clipped(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(LINE_BYTES));
    text
}

impl Driver<'_> {
    pub fn staying(&self) -> impl Iterator<Item = &Entry> {
        self.roster.values().filter(|entry| entry.view.state != WorkerState::Leaving)
    }

    /// The pool of each place that has no worker.
    pub fn vacancies(&self) -> Vec<PoolKey> {
        let vacant = self.pools.desired().flat_map(|(key, desired)| {
            let filled = self
                .staying()
                .filter(|entry| (&entry.view.provider, entry.view.device) == (&key.provider, key.device));
            (filled.count()..desired as usize).map(|_| key.clone())
        });
        vacant.collect()
    }

    /// The size that the group is heading for.
    pub fn headcount(&self) -> u32 {
        (self.staying().count() + self.vacancies().len()) as u32
    }

    pub fn join_command(&self) -> String {
        format!("shoal worker --join URL --run {}", self.recorder.run.id)
    }

    /// What a run that lacks workers can hope for.
    pub fn staffing_outlook(&self) -> String {
        let coming = || self.roster.values().any(|entry| entry.view.state == WorkerState::Pending);
        match self.pools.given_up() {
            Some(why) => why,
            None if coming() || !self.vacancies().is_empty() => "more are starting".to_owned(),
            None => format!("add a worker, or start one with `{}`", self.join_command()),
        }
    }

    /// Fills the vacancies, as far as each pool's backoff allows.
    pub fn staff(&mut self) {
        for pool in self.vacancies() {
            if self.pools.may_launch(&pool, self.now) {
                self.launch(&pool).ok();
            }
        }
        if self.engine.position().step.0 == 0 {
            let workers = &self.recorder.run.spec.workers;
            let by_hand = if workers.provider == MANUAL { workers.count } else { 0 };
            self.engine.coordinator.expect(self.headcount().max(by_hand), self.now);
        }
    }

    fn enrol(&mut self, pool: &PoolKey, stop: Option<oneshot::Sender<Stop>>) -> Result<WorkerId, Refusal> {
        let id = self.last_worker.next();
        self.engine.coordinator.enrol(id)?;
        self.last_worker = id;
        let view = Worker {
            id,
            state: WorkerState::Pending,
            reason: Some("it is starting".to_owned()),
            provider: pool.provider.clone(),
            host: None,
            pid: None,
            device: pool.device,
            partition: None,
            parameter_version: None,
            stats: WorkerStats::default(),
            created_at: Time::now(),
            ended_at: None,
        };
        let (unproven, log) = (Some(self.pools.generation(pool)), VecDeque::new());
        let entry = Entry {
            view,
            link: None,
            stop,
            unproven,
            admitted: None,
            end_unexplained: false,
            log,
            log_unsaved: false,
        };
        self.roster.insert(id, entry);
        Ok(id)
    }

    pub fn launch(&mut self, pool: &PoolKey) -> Result<Worker, Refusal> {
        let (stopper, stop) = oneshot::channel();
        let worker = self.enrol(pool, Some(stopper))?;
        let (run, provider) = (self.handle.clone(), self.control.providers.get(&pool.provider));
        let running = provider.map(|provider| provider.run(Launch { run: run.clone(), worker, stop }));
        self.control.tasks.spawn(async move {
            let how = match running {
                Some(running) => running.await,
                None => "this server has no such provider".to_owned(),
            };
            run.send(Input::Exited(worker, how));
        });
        let view = self.roster[&worker].view.clone();
        self.recorder.event(Event::Worker(view.clone()));
        Ok(view)
    }

    pub fn connect(&mut self, hello: Hello, sends_heartbeats: bool) -> Result<(Welcome, Inlet<Down>), Error> {
        let max = self.recorder.run.spec.workers.max;
        let worker = match hello.worker {
            Some(worker) => worker,
            // Vacancies count, so that it takes no place that a pool is about to fill.
            None if self.headcount() >= max => return Err(Refusal::Full(max).into()),
            None => self.enrol(&PoolKey { provider: MANUAL.to_owned(), device: hello.device }, None)?,
        };
        self.engine.coordinator.connected(worker, sends_heartbeats)?;
        let entry = self.roster.get_mut(&worker).ok_or(Refusal::Unknown(worker))?;
        let (outlet, inlet) = channel();
        entry.link = Some((outlet, inlet.closed()));
        (entry.view.host, entry.view.pid) = (Some(clipped(hello.host)), hello.pid);
        self.show(worker, WorkerState::Pending, Some("it is fetching the data and warming up"));

        let timeouts = &self.control.settings.timeouts;
        let welcome = Welcome {
            worker,
            incarnation: self.handle.incarnation(),
            spec: self.recorder.run.spec.clone(),
            parameters: self.blueprint.network.parameters(),
            training: self.blueprint.training.clone(),
            validation: self.blueprint.validation.clone(),
            heartbeat: timeouts.heartbeat,
            eviction: timeouts.eviction,
        };
        Ok((welcome, inlet))
    }

    fn show(&mut self, worker: WorkerId, state: WorkerState, reason: Option<&str>) {
        if let Some(entry) = self.roster.get_mut(&worker) {
            (entry.view.state, entry.view.reason) = (state, reason.map(str::to_owned));
            self.recorder.event(Event::Worker(entry.view.clone()));
        }
    }

    pub fn tell(&self, worker: WorkerId, frame: Down) {
        if let Some((outlet, _)) = self.roster.get(&worker).and_then(|entry| entry.link.as_ref()) {
            outlet.send(frame);
        }
    }

    /// A frame from a worker that has ended is dropped, whatever it holds.
    pub fn hear(&mut self, worker: WorkerId, Frame { message, tensors }: Up) {
        let Some(entry) = self.roster.get_mut(&worker) else { return };
        match message {
            FromWorker::Answer(answer) => {
                (entry.view.stats, entry.view.parameter_version) =
                    (answer.stats, Some(answer.task.plan.version));
                match self.engine.answer(worker, &answer, tensors, self.now) {
                    Ok(()) if entry.unproven.take().is_some() => self.pools.proved(&entry.pool()),
                    Ok(()) | Err(PushError::NonFinite) => {}
                    Err(error) => {
                        self.lose(worker, Departure::Failed(format!("it sent an unusable answer: {error}")))
                    }
                }
            }
            FromWorker::Ready { fingerprint, warm_up } => {
                if fingerprint != self.recorder.intent.fingerprint {
                    self.recorder.irreproducible(&format!(
                        "the arithmetic of worker {worker} differs from the server's"
                    ));
                }
                self.engine.coordinator.prepared(worker, warm_up, self.now);
            }
            FromWorker::Drain => self.drain(worker, "it was told to stop by a signal"),
            FromWorker::Log(line) => self.log(worker, line),
            FromWorker::Failed(reason) => self.lose(worker, Departure::Failed(clipped(reason))),
        }
    }

    pub fn drain(&mut self, worker: WorkerId, reason: &str) {
        if self.roster.get(&worker).is_some_and(|entry| entry.view.state != WorkerState::Leaving) {
            self.show(worker, WorkerState::Leaving, Some(reason));
            self.engine.coordinator.drain(worker, self.now);
        }
    }

    pub fn regroup(&mut self, snapshot: EpochSnapshot) {
        for share in &snapshot.shard_assignment {
            if let Some(entry) = self.roster.get_mut(&share.worker_id) {
                entry.view.partition = Some(ShardRange::new(share.start, share.end));
                entry.admitted.get_or_insert(self.now);
            }
        }
        self.recorder.run.world_size = snapshot.world_size;
        let joiner = snapshot.worker_id.filter(|_| snapshot.cause == Cause::Join);
        self.recorder.event(Event::Snapshot(snapshot));
        if let Some(joiner) = joiner {
            self.show(joiner, WorkerState::Active, None);
        }
    }

    /// Ends a worker that the coordinator does not yet know to be gone.
    pub fn lose(&mut self, worker: WorkerId, how: Departure) {
        let cause = if let Departure::Killed = how { Cause::Leave } else { Cause::Failure };
        self.engine.lost(worker, cause, self.now);
        self.part(worker, how);
    }

    pub fn part(&mut self, worker: WorkerId, how: Departure) {
        let Some(mut entry) = self.roster.remove(&worker) else { return };
        let (state, reason, stop) = match &how {
            Departure::Released => {
                (WorkerState::Removed, entry.view.reason.take().unwrap_or_default(), Stop::Expect)
            }
            Departure::Killed => (WorkerState::Removed, "it was killed on request".to_owned(), Stop::Kill),
            Departure::RunEnded(reason) => (WorkerState::Removed, reason.clone(), Stop::Expect),
            Departure::ServerClosing => {
                (WorkerState::Removed, "the server shut down".to_owned(), Stop::Expect)
            }
            Departure::Evicted(why) => (WorkerState::Failed, format!("evicted: {why}"), Stop::Kill),
            Departure::Disconnected => {
                (WorkerState::Failed, "its connection closed".to_owned(), Stop::Expect)
            }
            Departure::Failed(reason) => (WorkerState::Failed, reason.clone(), Stop::Expect),
        };
        // A worker that is started by hand and told nothing tries to join again.
        let last_word = match &how {
            Departure::Evicted(Eviction::NonFinite(_)) => Some(ToWorker::Expelled { reason: reason.clone() }),
            Departure::ServerClosing if entry.stop.is_none() => None,
            _ => (state == WorkerState::Removed).then(|| ToWorker::Goodbye { reason: reason.clone() }),
        };
        match entry.link.take() {
            Some((outlet, _)) => last_word.into_iter().for_each(|word| outlet.send(word.into())),
            None => {
                entry.stop.take().into_iter().for_each(|stopper| stopper.send(Stop::Kill).unwrap_or_default())
            }
        }
        entry.stop.take().map(|stopper| stopper.send(stop));

        if let Departure::Evicted(why @ Eviction::NonFinite(_)) = how {
            self.recorder.warn(format!("worker {worker} was evicted: {why}"));
        }
        if state == WorkerState::Failed {
            self.count_failure(&entry, &reason);
        }
        (entry.view.state, entry.view.reason) = (state, Some(reason));
        (entry.view.partition, entry.view.ended_at) = (None, Some(Time::now()));
        entry.end_unexplained = matches!(how, Departure::Disconnected);
        self.recorder.event(entry.sample());
        self.recorder.event(Event::Worker(entry.view.clone()));
        entry.take_log().into_iter().for_each(|log| self.recorder.record(log));
        if entry.view.provider != MANUAL {
            self.exiting.insert(worker, entry);
        }
    }

    fn count_failure(&mut self, entry: &Entry, reason: &str) {
        let pool = entry.pool();
        self.pools.explain_failure(&pool, reason);
        match entry.unproven.filter(|_| entry.admitted.is_none_or(|since| self.now - since < PROBATION)) {
            Some(generation) if self.pools.failed(&pool, generation, self.now) => {
                self.pools.given_up().into_iter().for_each(|why| self.recorder.warn(why));
            }
            Some(_) => {}
            None => self.pools.proved(&pool),
        }
    }

    /// The provider knows more than the link did: an exit status, or a signal.
    pub fn exited(&mut self, worker: WorkerId, how: String) {
        if self.roster.get(&worker).is_some_and(|entry| entry.view.state != WorkerState::Leaving) {
            self.lose(worker, Departure::Failed(how.clone()));
        } else if self.roster.contains_key(&worker) {
            self.lose(worker, Departure::Disconnected);
        }
        let Some(mut entry) = self.exiting.remove(&worker) else { return };
        if entry.end_unexplained {
            self.pools.explain_failure(&entry.pool(), &how);
            entry.view.reason = Some(how);
            self.recorder.event(Event::Worker(entry.view.clone()));
        }
        entry.take_log().into_iter().for_each(|log| self.recorder.record(log));
    }

    pub fn log(&mut self, worker: WorkerId, line: String) {
        if let Some(entry) = self.roster.get_mut(&worker).or(self.exiting.get_mut(&worker)) {
            entry.log.push_back(clipped(line));
            entry.log.drain(..entry.log.len().saturating_sub(LOG_LINES));
            entry.log_unsaved = true;
        }
    }

    pub fn save_logs(&mut self) {
        self.roster.values_mut().filter_map(Entry::take_log).for_each(|log| self.recorder.record(log));
    }

    pub fn sample_stats(&mut self) {
        for entry in self.roster.values().filter(|entry| entry.view.state != WorkerState::Pending) {
            self.recorder.event(entry.sample());
        }
    }
}
