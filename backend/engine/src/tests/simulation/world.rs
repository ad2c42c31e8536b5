//! The engine's surroundings, and the loop that takes them from one event to the next.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use fastrand::Rng;
use shoal_buffers::Frame;
use shoal_coordinator::{Activity, Trainer};
use shoal_protocol::{ServerId, Step, SyncSpec, ToWorker, WorkerId};
use shoal_store::Checkpoint;

use super::{
    events::{SimEvent, WorkerResult},
    invariants::Invariants,
    network::SimServer,
    trainer::SimTrainer,
    worker::SimWorker,
};
use crate::{
    Engine, EngineOutput, ResumePoint,
    tests::{
        event_queue::EventQueue,
        toy_job::{MILLISECOND, ToyJob},
    },
};

pub struct World {
    pub rng: Rng,
    pub now: Instant,
    pub events: EventQueue<SimEvent>,
    pub job: ToyJob,
    pub engine: Engine,
    pub workers: BTreeMap<WorkerId, SimWorker>,
    last_worker: WorkerId,
    pub servers: BTreeMap<ServerId, SimServer>,
    pub last_server: ServerId,
    pub trainer: SimTrainer,
    /// Whether the job allows fused steps, and the share of workers that are then threads. Most others have a GPU.
    thread_share: Option<f32>,
    /// Every sound result so far, for the network to deliver again.
    pub past_results: Vec<WorkerResult>,
    /// The checkpoints on the simulated disk, oldest first.
    pub checkpoints: Vec<Checkpoint>,
    pub invariants: Invariants,
    pub faults_left: u64,
    /// Only one NaN is sent in a run, since two for the same shards would rightly fail it.
    pub may_send_nan: bool,
    pub is_verbose: bool,
}

impl World {
    pub fn new(seed: u64, is_verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let now = Instant::now();
        let job = ToyJob::random(&mut rng);
        let start = ResumePoint { checkpoint: ToyJob::first_checkpoint(), ..ResumePoint::default() };
        Self {
            engine: job.start_engine(start, now),
            events: EventQueue::default(),
            workers: BTreeMap::new(),
            last_worker: WorkerId(0),
            servers: BTreeMap::new(),
            last_server: ServerId(0),
            trainer: SimTrainer::default(),
            thread_share: (job.remote_servers == 0 && job.config.schedule.sync == SyncSpec::Sync)
                .then(|| [None, Some(0.8), Some(0.4), Some(0.0)][rng.usize(..4)])
                .flatten(),
            past_results: Vec::new(),
            checkpoints: vec![ToyJob::first_checkpoint()],
            invariants: Invariants::new(job.reference_run(), job.config, now),
            faults_left: rng.u64(10..80),
            may_send_nan: true,
            rng,
            now,
            job,
            is_verbose,
        }
    }

    /// Runs the job to its end, and returns the number of faults that happened before that.
    pub fn run(mut self) -> u64 {
        let planned_faults = self.faults_left;
        let start = self.now;
        let first_workers = self.rng.u32(1..5);
        self.engine.set_expected_workers(first_workers, self.now);
        (0..first_workers).for_each(|_| self.start_worker());
        self.events.schedule(self.now, SimEvent::Fault);
        self.start_servers();
        while !self.is_complete() {
            let deadline = self.engine.poll_timeout();
            let next = self.events.pop_due(deadline);
            self.now = self.now.max(next.as_ref().map_or(deadline, |(at, _)| *at));
            if self.is_verbose {
                println!("{:?}: {:?}", self.now - start, next.as_ref().map(|(_, event)| event));
            }
            self.invariants.check_stall(self.now);
            match next {
                Some((_, event)) => self.handle_event(event),
                None => self.handle_timeout(),
            }
            self.deliver_outputs();
            self.engine.start_burst(self.now);
            self.deliver_outputs();
            assert!(
                self.now - start < Duration::from_secs(3600),
                "the run hangs: {:?}",
                self.engine.activity()
            );
        }
        self.invariants.check_end(&self.engine);
        planned_faults - self.faults_left
    }

    fn is_complete(&mut self) -> bool {
        if self.engine.activity() != Activity::Finished {
            return false;
        }
        let last_save = self.engine.save(self.now);
        self.deliver_outputs();
        !self.engine.status().is_saving(last_save)
    }

    pub fn random_delay(&mut self, longest: Duration) -> Duration {
        longest.mul_f32(self.rng.f32())
    }

    pub fn schedule_within(&mut self, longest: Duration, event: SimEvent) {
        let at = self.now + self.random_delay(longest);
        self.events.schedule(at, event);
    }

    pub fn start_servers(&mut self) {
        (0..self.job.remote_servers.max(1) as usize).for_each(|slot| self.start_server(slot));
        self.deliver_outputs();
    }

    pub fn start_worker(&mut self) {
        let worker = self.last_worker.next();
        if self.engine.register_worker(worker).is_ok() {
            self.engine.handle_worker_connected(worker, true).unwrap();
            match self.thread_share {
                Some(share) if self.rng.f32() < share => {
                    self.engine.allow_fused_steps(worker, Trainer::Threads)
                }
                Some(_) if self.rng.u8(..5) > 0 => {
                    self.engine.allow_fused_steps(worker, Trainer::Worker(worker))
                }
                _ => {}
            }
            self.workers.insert(worker, SimWorker::default());
            self.schedule_within(5 * MILLISECOND, SimEvent::WorkerReady(worker));
            self.last_worker = worker;
        }
    }

    pub fn set_hold(&mut self, step: Option<Step>) {
        self.invariants.hold = step;
        self.engine.set_hold(step, self.now);
    }

    fn handle_timeout(&mut self) {
        for (id, _) in self.workers.iter().filter(|(_, worker)| worker.frozen.is_none()) {
            self.engine.handle_heartbeat(*id);
        }
        self.engine.handle_timeout(self.now);
        if matches!(self.engine.activity(), Activity::Waiting(_)) {
            self.start_worker();
        }
    }

    fn handle_event(&mut self, event: SimEvent) {
        if let SimEvent::WorkerReady(worker)
        | SimEvent::GpuReports(worker)
        | SimEvent::ResultArrives(WorkerResult { from: worker, .. }) = event
            && let Some(unsent) = self.workers.get_mut(&worker).and_then(|worker| worker.frozen.as_mut())
        {
            return unsent.push(event);
        }
        match event {
            SimEvent::WorkerReady(worker) => self.engine.handle_worker_ready(worker, MILLISECOND, self.now),
            SimEvent::ResultArrives(result) => {
                let is_whole = self.workers.contains_key(&result.from) || self.rng.bool();
                self.deliver_result(&result, is_whole);
            }
            SimEvent::FrameArrives(server, link) => self.deliver_frame(server, link),
            SimEvent::ServerReplaced(slot, incarnation) => {
                if incarnation == self.job.config.incarnation {
                    self.start_server(slot);
                }
            }
            SimEvent::WorkerThaws(worker) => self.thaw(worker),
            SimEvent::TrainerReports => self.deliver_trainer_report(),
            SimEvent::GpuReports(worker) => self.deliver_gpu_report(worker),
            SimEvent::HoldEnds => self.set_hold(None),
            SimEvent::Fault => self.inject_fault(),
        }
    }

    fn thaw(&mut self, worker: WorkerId) {
        let unsent = self.workers.get_mut(&worker).and_then(|worker| worker.frozen.take());
        unsent.into_iter().flatten().for_each(|event| self.events.schedule(self.now, event));
    }

    /// Does what the engine asks, as a run's thread would, and then checks the invariants.
    pub fn deliver_outputs(&mut self) {
        let mut incarnation = self.engine.incarnation();
        while let Some(output) = self.engine.poll_output(self.now) {
            self.invariants.observe(&output, self.now);
            match output {
                EngineOutput::ToWorker(worker, Frame { message: ToWorker::Fused(message), tensors }) => {
                    self.send_to_gpu(worker, Frame { message, tensors })
                }
                EngineOutput::ToWorker(worker, frame) => self.send_to_worker(worker, frame),
                EngineOutput::ToParamServer { slot, frame } => self.send_to_server(slot, frame),
                EngineOutput::ToFusedTrainer(order) => self.send_to_trainer(order),
                EngineOutput::Released(worker) if self.engine.incarnation() != incarnation => {
                    panic!("worker {worker} was drained, and that cost a replay")
                }
                EngineOutput::Released(worker) | EngineOutput::Evicted(worker, _) => {
                    // What a frozen worker had not sent still arrives, too late.
                    self.thaw(worker);
                    self.workers.remove(&worker);
                }
                _ => {}
            }
            incarnation = self.engine.incarnation();
        }
        let status = self.engine.status();
        let is_drained = |server: &SimServer| server.last_save.is_some_and(|save| !status.is_saving(save));
        if let Some((&drained, _)) = self.servers.iter().find(|(_, server)| is_drained(server)) {
            let position = self.engine.position();
            self.end_server(drained);
            assert_eq!(self.engine.position(), position, "a server that is stopped costs no step");
            return self.deliver_outputs();
        }
        let is_slow = |worker: &SimWorker| {
            worker.frozen.is_some()
                || worker.busy_until.is_some_and(|until| until > self.now + 20 * MILLISECOND)
        };
        let slow: Vec<WorkerId> =
            self.workers.iter().filter(|(_, worker)| is_slow(worker)).map(|(id, _)| *id).collect();
        self.invariants.check_state(&self.engine, &slow, self.now);
        if self.workers.values().any(|worker| worker.frozen.is_some() && worker.gpu.owes_report()) {
            self.invariants.excuse_stall();
        }
    }
}
