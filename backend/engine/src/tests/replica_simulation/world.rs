//! The engine's surroundings, and the loop that takes them from one event to the next. The engine's links are slow, and
//! keep their order.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    time::{Duration, Instant},
};

use fastrand::Rng;
use shoal_buffers::{Buffer, BufferPool, Frame, FromWorkerFrame, ToWorkerFrame};
use shoal_coordinator::Activity;
use shoal_param_server::BlockCodec;
use shoal_protocol::{Codec, ParamServerAddress, ServerId, ToReplica, Topology, WorkerId};

use super::{
    invariants::Invariants,
    mesh::{InFlight, Mesh, Reach},
    network_thread::NetworkThread,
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
    /// The network thread reads the engine's oldest frame.
    NetworkReads(WorkerId),
    PeerReads(WorkerId, Box<InFlight>),
    Dial(WorkerId, WorkerId),
    LinkOpens {
        worker: WorkerId,
        peer: WorkerId,
        link: u64,
    },
    LinkCloses {
        worker: WorkerId,
        peer: WorkerId,
    },
    StoreReads,
    HoldEnds,
    Fault,
}

impl SimEvent {
    fn is_for_engine(&self) -> bool {
        matches!(self, Self::EngineReads(_) | Self::StoreReads | Self::HoldEnds | Self::Fault)
    }
}

#[derive(Clone, Copy)]
pub struct Host {
    pub machine: u32,
    pub reach: Reach,
}

/// A replica, with its link.
pub struct Process {
    pub replica: SimReplica,
    pub network: NetworkThread,
    pub host: Host,
    inbox: VecDeque<ToWorkerFrame>,
    script_inbox: VecDeque<(ToReplica, Vec<f32>)>,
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
    pub mesh: Mesh,
    /// The number of machines that new replicas start on.
    machines: u32,
    /// The messages to and from the engine, and the blocks that it has received.
    pub messages: usize,
    pub server_blocks: usize,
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
    pub fn random(seed: u64, is_verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut world = Self::new(Script::random(&mut rng), rng);
        world.is_verbose = is_verbose;
        world.invariants.allows_drift = world.rng.u8(..4) == 0;
        world.faults_left = world.rng.u64(10..60);
        world.machines = world.rng.u32(1..8);
        (0..world.rng.u32(1..4)).for_each(|_| world.start_replica());
        world.events.schedule(world.now, SimEvent::Fault);
        world
    }

    /// Returns a world with a replica on each of these hosts, and no faults.
    pub fn calm(script: Script, hosts: &[Host]) -> Self {
        let mut world = Self::new(script, Rng::with_seed(0));
        for host in hosts {
            world.connect(SimReplica::new(script, world.pool.clone()), *host, world.now);
        }
        world
    }

    fn new(script: Script, rng: Rng) -> Self {
        let now = Instant::now();
        let saved = SimState { weight: FIRST_WEIGHT, ..SimState::default() };
        Self {
            engine: start_engine(&script, &saved, 0, ResumePoint::default(), true, now),
            events: EventQueue::default(),
            processes: BTreeMap::new(),
            mesh: Mesh::default(),
            machines: 1,
            messages: 0,
            server_blocks: 0,
            last_worker: WorkerId(0),
            pool: BufferPool::with_capacity(1, 1 << 10),
            checkpoint: saved.clone(),
            store: TransferEnd::default(),
            store_inbox: VecDeque::new(),
            store_received: None,
            invariants: Invariants::new(&script),
            faults_left: 0,
            saved,
            rng,
            now,
            script,
            is_verbose: false,
        }
    }

    /// Runs the script to its end, and returns the number of faults that happened before that.
    pub fn run(mut self) -> u64 {
        let planned_faults = self.faults_left;
        self.run_until(|world| world.engine.activity() == Activity::Finished);
        self.invariants.check_end(&self.saved, &self.processes);
        planned_faults - self.faults_left
    }

    pub fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        let start = self.now;
        self.deliver_outputs();
        while !is_done(self) {
            let deadline = self.engine.poll_timeout();
            let next = self.events.pop_due(deadline);
            self.now = self.now.max(next.as_ref().map_or(deadline, |(at, _)| *at));
            let is_for_engine = next.as_ref().is_none_or(|(_, event)| event.is_for_engine());
            match next {
                Some((_, event)) => self.handle_event(event),
                None => self.handle_timeout(),
            }
            if is_for_engine {
                self.deliver_outputs();
            }
            assert!(
                self.now - start < Duration::from_secs(3600),
                "the run hangs: {:?}",
                self.engine.activity()
            );
        }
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
        let machine = self.rng.u32(..self.machines);
        let reach =
            [Reach::BehindNat, Reach::ServerOnly].get(self.rng.usize(..8)).copied().unwrap_or(Reach::Open);
        self.connect(SimReplica::new(self.script, self.pool.clone()), Host { machine, reach }, self.now);
    }

    /// A replica that finds the run full gives up.
    fn connect(&mut self, replica: SimReplica, host: Host, frozen_until: Instant) {
        let worker = self.last_worker.next();
        if self.engine.register_worker(worker).is_ok() {
            self.last_worker = worker;
            self.engine.handle_worker_connected(worker, true).unwrap();
            let codec = BlockCodec { codec: Codec::None, pool: self.pool.clone() };
            let process = Process {
                replica,
                network: NetworkThread::new(
                    worker,
                    codec,
                    host.machine,
                    self.script.topology != Topology::Server,
                ),
                host,
                script_inbox: VecDeque::new(),
                inbox: VecDeque::new(),
                outbox: VecDeque::new(),
                busy_until: self.now,
                frozen_until,
            };
            self.processes.insert(worker, process);
            self.send_frames(worker);
        }
    }

    pub fn remove_process(&mut self, worker: WorkerId) -> Option<Process> {
        self.unlink(worker);
        self.processes.remove(&worker)
    }

    /// The replica has lost its connection, with all that was on it, and makes another.
    pub fn reconnect(&mut self, Process { mut replica, host, frozen_until, .. }: Process) {
        replica.rejoin();
        self.connect(replica, host, frozen_until);
    }

    pub fn restart_store(&mut self) {
        self.saved = self.checkpoint.clone();
        self.store = TransferEnd::default();
        self.store_inbox.clear();
    }

    /// Sends on all that a process has queued.
    fn send_frames(&mut self, worker: WorkerId) {
        let Some(Process { replica, network, script_inbox, outbox, .. }) = self.processes.get_mut(&worker)
        else {
            return;
        };
        replica.sent.drain(..).for_each(|frame| network.handle_script_frame(frame));
        let for_script = network.for_script.len();
        let for_engine = network.for_engine.len();
        script_inbox.append(&mut network.for_script);
        outbox.extend(network.for_engine.drain(..));
        let for_peers = mem::take(&mut network.for_peers);
        let introduced = mem::take(&mut network.introduced);
        let distrusted = mem::take(&mut network.distrusted);

        (0..for_script).for_each(|_| self.schedule_within(MILLISECOND, SimEvent::ScriptReads(worker)));
        (0..for_engine).for_each(|_| self.schedule_within(2 * MILLISECOND, SimEvent::EngineReads(worker)));
        for_peers.into_iter().for_each(|(peer, frame)| self.send_to_peer(worker, peer, frame));
        introduced.into_iter().for_each(|peer| self.link(worker, peer));
        for peer in distrusted {
            assert!(
                self.mesh.has_damaged_frame,
                "worker {worker} took a frame of worker {peer} to be malformed"
            );
            self.break_link(worker, peer, 2 * MILLISECOND);
        }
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
        let worker = match event {
            SimEvent::ScriptReads(worker)
            | SimEvent::EngineReads(worker)
            | SimEvent::NetworkReads(worker)
            | SimEvent::PeerReads(worker, _)
            | SimEvent::LinkOpens { worker, .. }
            | SimEvent::LinkCloses { worker, .. } => worker,
            SimEvent::Dial(first, second) => return self.link(first, second),
            SimEvent::StoreReads => return self.serve_store(),
            SimEvent::HoldEnds => return self.engine.set_hold(None, self.now),
            SimEvent::Fault => return self.inject_fault(),
        };
        let Some(process) = self.processes.get_mut(&worker) else { return };
        let is_for_script = matches!(event, SimEvent::ScriptReads(_));
        let ready_at =
            if is_for_script { process.frozen_until.max(process.busy_until) } else { process.frozen_until };
        match event {
            _ if ready_at > self.now => return self.events.schedule(ready_at, event),
            SimEvent::EngineReads(_) => {
                let frame = process.outbox.pop_front().unwrap();
                self.log(|| format!("from {worker}: {:?}", frame.message));
                self.messages += 1;
                self.server_blocks += frame.tensors.len();
                self.engine.handle_worker_frame(worker, frame, self.now);
            }
            SimEvent::NetworkReads(_) => {
                process.network.handle_engine_frame(process.inbox.pop_front().unwrap())
            }
            SimEvent::PeerReads(_, frame) => {
                self.log(|| format!("at {worker}: {frame:?}"));
                self.receive_from_peer(worker, *frame);
            }
            SimEvent::LinkOpens { peer, link, .. } => self.handle_link_event(worker, peer, Some(link)),
            SimEvent::LinkCloses { peer, .. } => self.handle_link_event(worker, peer, None),
            _ => self.run_script(worker),
        }
        self.send_frames(worker);
    }

    /// The script ends the task whose blocks it has pushed, or else reads its oldest message.
    fn run_script(&mut self, worker: WorkerId) {
        let Process { replica, script_inbox, .. } = self.processes.get_mut(&worker).unwrap();
        if replica.end_task() {
            return;
        }
        let Some((message, values)) = script_inbox.pop_front() else { return };
        if let ToReplica::Commit { round_id, .. } = message {
            self.invariants.check_sum(round_id, &values);
        }
        let is_stale = script_inbox.iter().any(|(later, _)| matches!(later, ToReplica::Commit { .. }));
        replica.handle(message, &values, is_stale);
        if replica.ending.is_some() {
            self.schedule_within(4 * MILLISECOND, SimEvent::ScriptReads(worker));
        }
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

    fn send_to_worker(&mut self, worker: WorkerId, frame: ToWorkerFrame) {
        self.log(|| format!("to {worker}: {:?}", frame.message));
        self.messages += 1;
        if let Some(process) = self.processes.get_mut(&worker) {
            process.inbox.push_back(frame);
            self.schedule_within(MILLISECOND, SimEvent::NetworkReads(worker));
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
                    self.remove_process(worker);
                }
                EngineOutput::Evicted(worker, reason) => {
                    self.log(|| format!("{worker} is evicted: {reason}"));
                    let process = self.remove_process(worker).unwrap();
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
