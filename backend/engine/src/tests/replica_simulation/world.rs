//! The engine's surroundings, and the loop that takes them from one event to the next. Links are slow, and keep their order.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    time::{Duration, Instant},
};

use fastrand::Rng;
use shoal_buffers::{Buffer, BufferPool, Frame, FromWorkerFrame, ToWorkerFrame};
use shoal_coordinator::Activity;
use shoal_protocol::{FromReplica, FromWorker, ParamServerAddress, ServerId, ToReplica, ToWorker, WorkerId};

use super::{
    invariants::Invariants,
    replica::SimReplica,
    script::{FIRST_WEIGHT, Script},
    store::{SimState, TransferEnd},
};
use crate::{
    Engine, EngineOutput, ReplicaConfig, ReplicaEngine, ReplicaOutput, ResumePoint,
    tests::{event_queue::EventQueue, toy_job::MILLISECOND},
};

#[derive(Debug)]
pub enum SimEvent {
    /// The script reads its oldest message.
    ScriptReads(WorkerId),
    EngineReads(WorkerId),
    ProbeArrives(WorkerId),
    StoreReads,
    HoldEnds,
    Fault,
}

/// A replica, with its link.
pub struct Process {
    pub replica: SimReplica,
    inbox: VecDeque<(ToReplica, Option<f32>)>,
    outbox: VecDeque<FromWorkerFrame>,
    /// Until then its script reads nothing, although its network thread answers.
    pub busy_until: Instant,
    /// Until then nothing of it runs.
    pub frozen_until: Instant,
}

pub struct World {
    pub rng: Rng,
    pub now: Instant,
    pub events: EventQueue<SimEvent>,
    pub script: Script,
    pub engine: Engine,
    pub processes: BTreeMap<WorkerId, Process>,
    last_worker: WorkerId,
    pool: BufferPool,
    pub saved: SimState,
    /// The saved state that a restart would find.
    pub checkpoint: SimState,
    store: TransferEnd,
    store_inbox: VecDeque<Frame<ToReplica, Buffer>>,
    store_received: Option<SimState>,
    pub invariants: Invariants,
    pub faults_left: u64,
    pub is_verbose: bool,
}

impl World {
    pub fn new(seed: u64, is_verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let now = Instant::now();
        let script = Script::random(&mut rng);
        let saved = SimState { weight: FIRST_WEIGHT, ..SimState::default() };
        Self {
            engine: start_engine(&script, &saved, 0, ResumePoint::default(), true, now),
            events: EventQueue::default(),
            processes: BTreeMap::new(),
            last_worker: WorkerId(0),
            pool: BufferPool::with_capacity(1, 1 << 10),
            checkpoint: saved.clone(),
            store: TransferEnd::default(),
            store_inbox: VecDeque::new(),
            store_received: None,
            invariants: Invariants::new(&script, rng.u8(..4) == 0),
            faults_left: rng.u64(10..60),
            saved,
            rng,
            now,
            script,
            is_verbose,
        }
    }

    /// Runs the script to its end, and returns the number of faults that happened before that.
    pub fn run(mut self) -> u64 {
        let planned_faults = self.faults_left;
        let start = self.now;
        (0..self.rng.u32(1..4)).for_each(|_| self.start_replica());
        self.events.schedule(self.now, SimEvent::Fault);
        self.deliver_outputs();
        while self.engine.activity() != Activity::Finished {
            let deadline = self.engine.poll_timeout();
            let next = self.events.pop_due(deadline);
            self.now = self.now.max(next.as_ref().map_or(deadline, |(at, _)| *at));
            match next {
                Some((_, event)) => self.handle_event(event),
                None => self.handle_timeout(),
            }
            self.deliver_outputs();
            assert!(
                self.now - start < Duration::from_secs(3600),
                "the run hangs: {:?}",
                self.engine.activity()
            );
        }
        self.invariants.check_end(&self.saved, &self.processes);
        planned_faults - self.faults_left
    }

    pub fn log(&self, line: impl FnOnce() -> String) {
        if self.is_verbose {
            println!("{}", line());
        }
    }

    pub fn schedule_within(&mut self, longest: Duration, event: SimEvent) {
        self.events.schedule(self.now + longest.mul_f32(self.rng.f32()), event);
    }

    pub fn start_replica(&mut self) {
        self.connect(SimReplica::new(self.script, self.pool.clone()), self.now);
    }

    /// A replica that finds the run full gives up.
    pub fn connect(&mut self, replica: SimReplica, frozen_until: Instant) {
        let worker = self.last_worker.next();
        if self.engine.register_worker(worker).is_ok() {
            self.last_worker = worker;
            self.engine.handle_worker_connected(worker, true).unwrap();
            let process = Process {
                replica,
                inbox: VecDeque::new(),
                outbox: VecDeque::new(),
                busy_until: self.now,
                frozen_until,
            };
            self.processes.insert(worker, process);
            self.send_to_engine(worker);
        }
    }

    /// The replica has lost its connection, with all that was on it, and makes another.
    pub fn reconnect(&mut self, Process { mut replica, frozen_until, .. }: Process) {
        replica.rejoin();
        self.connect(replica, frozen_until);
    }

    pub fn restart_store(&mut self) {
        self.saved = self.checkpoint.clone();
        self.store = TransferEnd::default();
        self.store_inbox.clear();
    }

    fn send_to_engine(&mut self, worker: WorkerId) {
        let Some(process) = self.processes.get_mut(&worker) else { return };
        let frames = mem::take(&mut process.replica.sent);
        let count = frames.len();
        process.outbox.extend(frames);
        (0..count).for_each(|_| self.schedule_within(2 * MILLISECOND, SimEvent::EngineReads(worker)));
    }

    fn handle_timeout(&mut self) {
        for (id, _) in self.processes.iter().filter(|(_, process)| process.frozen_until <= self.now) {
            self.engine.handle_heartbeat(*id);
        }
        self.engine.handle_timeout(self.now);
        if self.processes.len() < self.script.config.min_workers.max(1) as usize {
            self.start_replica();
        }
    }

    fn handle_event(&mut self, event: SimEvent) {
        let ready_at = match event {
            SimEvent::ScriptReads(id) => {
                self.processes.get(&id).map(|process| process.frozen_until.max(process.busy_until))
            }
            SimEvent::EngineReads(id) | SimEvent::ProbeArrives(id) => {
                self.processes.get(&id).map(|process| process.frozen_until)
            }
            SimEvent::StoreReads | SimEvent::HoldEnds | SimEvent::Fault => Some(self.now),
        };
        match (ready_at, event) {
            (None, _) => {}
            (Some(later), event) if later > self.now => self.events.schedule(later, event),
            (_, SimEvent::ScriptReads(worker)) => self.read_message(worker),
            (_, SimEvent::EngineReads(worker)) => {
                let frame =
                    self.processes.get_mut(&worker).and_then(|process| process.outbox.pop_front()).unwrap();
                self.log(|| format!("from {worker}: {:?}", frame.message));
                self.engine.handle_worker_frame(worker, frame, self.now);
            }
            (_, SimEvent::ProbeArrives(worker)) => {
                self.processes
                    .get_mut(&worker)
                    .unwrap()
                    .replica
                    .sent
                    .push(FromWorker::Replica(FromReplica::Alive).into());
                self.send_to_engine(worker);
            }
            (_, SimEvent::StoreReads) => self.serve_store(),
            (_, SimEvent::HoldEnds) => self.engine.set_hold(None, self.now),
            (_, SimEvent::Fault) => self.inject_fault(),
        }
    }

    fn read_message(&mut self, worker: WorkerId) {
        let Process { replica, inbox, .. } = self.processes.get_mut(&worker).unwrap();
        let (message, value) = inbox.pop_front().unwrap();
        let is_stale = inbox.iter().any(|(later, _)| matches!(later, ToReplica::Commit { .. }));
        replica.handle(message, value, is_stale);
        self.send_to_engine(worker);
    }

    fn serve_store(&mut self) {
        let Some(Frame { message, tensors }) = self.store_inbox.pop_front() else { return };
        let chunk = tensors.first().map(|tensor| tensor[0]);
        if let Some(reaction) = self.store.handle(message, chunk, self.saved.weight, &self.pool)
            && let Engine::Replicas(engine) = &mut self.engine
        {
            self.store_received = reaction.received;
            engine.handle_store_frame(reaction.reply, self.now);
        }
    }

    fn send_to_worker(&mut self, worker: WorkerId, Frame { message, tensors }: ToWorkerFrame) {
        self.log(|| format!("to {worker}: {message:?}"));
        match (message, self.processes.get_mut(&worker)) {
            (ToWorker::Replica(ToReplica::Probe), _) => {
                self.schedule_within(2 * MILLISECOND, SimEvent::ProbeArrives(worker))
            }
            (ToWorker::Replica(message), Some(process)) => {
                process.inbox.push_back((message, tensors.first().map(|tensor| tensor[0])));
                self.schedule_within(2 * MILLISECOND, SimEvent::ScriptReads(worker));
            }
            _ => {}
        }
    }

    /// Does what the engine asks, as a run's thread would.
    pub fn deliver_outputs(&mut self) {
        while let Some(output) = self.engine.poll_output(self.now) {
            self.invariants.observe(&output);
            match output {
                EngineOutput::ToWorker(worker, frame) => self.send_to_worker(worker, frame),
                EngineOutput::Released(worker)
                | EngineOutput::Replicas(ReplicaOutput::Expelled(worker, _)) => {
                    self.processes.remove(&worker);
                }
                EngineOutput::Evicted(worker, reason) => {
                    self.log(|| format!("{worker} is evicted: {reason}"));
                    let process = self.processes.remove(&worker).unwrap();
                    self.reconnect(process);
                }
                EngineOutput::Replicas(ReplicaOutput::ToStore(frame)) => {
                    self.store_inbox.push_back(frame);
                    self.schedule_within(2 * MILLISECOND, SimEvent::StoreReads);
                }
                EngineOutput::Replicas(ReplicaOutput::Saved) => {
                    self.saved = self.store_received.take().expect("the store has received a state");
                    self.invariants.check_state(&self.saved);
                    if self.rng.u8(..4) > 0 {
                        self.checkpoint = self.saved.clone();
                    }
                }
                _ => {}
            }
        }
        self.invariants.check_engine(&self.engine);
    }
}

pub fn start_engine(
    script: &Script,
    saved: &SimState,
    survivors: u32,
    start: ResumePoint,
    is_reproducible: bool,
    now: Instant,
) -> Engine {
    let replicas = ReplicaConfig { saved: Some(saved.header.clone()), monitor: None, survivors };
    let mut engine = Engine::Replicas(Box::new(ReplicaEngine::new(
        script.engine_config(is_reproducible),
        replicas,
        start,
        now,
    )));
    engine.handle_server_joined(0, ParamServerAddress { id: ServerId(0), url: String::new() }, now);
    engine
}
