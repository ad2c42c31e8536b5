//! The engine's surroundings: workers, a network, a clock and a disk.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use fastrand::Rng;
use shoal_coordinator::{Activity, Config, Timers};
use shoal_protocol::*;
use shoal_store::Checkpoint;
use shoal_wire::{Down, Pool};

use super::{
    promises::Promises,
    task::{Job, OPTIMIZER, PARAMETERS, Vector},
};
use crate::engine::{Engine, Output, Recorded};

pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const TIMERS: Timers = Timers {
    heartbeat: Duration::from_secs(1),
    eviction: Duration::from_secs(5),
    steal: Duration::from_millis(200),
    answer: Duration::from_secs(20),
    launch: Duration::from_secs(10),
    prepare: Duration::from_secs(10),
    first_step: Duration::from_secs(2),
};

#[derive(Clone, Debug)]
pub struct Reply {
    pub from: WorkerId,
    pub task: Task,
    pub pieces: Vec<(f64, Vector)>,
}

#[derive(Debug)]
pub enum Happening {
    Prepared(WorkerId),
    Arrives(Reply),
    Thaws(WorkerId),
    HoldEnds,
    Fault,
}

#[derive(Default)]
pub struct Machine {
    cached: Option<(Step, Vec<f32>)>,
    /// When its latest reply arrives. Replies on one link keep their order.
    pub busy_until: Option<Instant>,
    /// While it is frozen, what it would have sent.
    pub frozen: Option<Vec<Happening>>,
    pub sends_nan: bool,
}

pub struct World {
    pub rng: Rng,
    pub now: Instant,
    pub job: Job,
    pub config: Config,
    pub engine: Engine,
    pub machines: BTreeMap<WorkerId, Machine>,
    pub last_worker: WorkerId,
    /// Every reply so far, for the network to deliver again.
    pub echoes: Vec<Reply>,
    pub checkpoints: Vec<Checkpoint>,
    pub promises: Promises,
    pub faults_left: u64,
    pub nan_left: bool,
    agenda: BTreeMap<(Instant, u64), Happening>,
    scheduled: u64,
    pool: Pool,
    pub verbose: bool,
}

pub fn boot(
    config: Config,
    version: GroupVersion,
    start: &Checkpoint,
    recorded: Recorded,
    now: Instant,
) -> Engine {
    Engine::new(config, version, start.clone(), recorded, config.summation.along_tree, now)
}

impl World {
    pub fn new(seed: u64, verbose: bool) -> Self {
        let (mut rng, now) = (Rng::with_seed(seed), Instant::now());
        let (job, min_workers) = (Job::draw(&mut rng), rng.u32(0..3));
        let (schedule, summation, max_workers) = (job.schedule, job.summation, rng.u32(2..8));
        let config = Config {
            incarnation: Incarnation(0),
            schedule,
            summation,
            optimizer: OPTIMIZER,
            server_optimizer: OPTIMIZER,
            min_workers,
            max_workers,
            timers: TIMERS,
        };
        let zeros = vec![0.0; PARAMETERS];
        let start = Checkpoint {
            position: Position::default(),
            unfinished: Vec::new(),
            weights: zeros.clone(),
            optimizer: vec![zeros],
            latest: None,
            best: None,
        };
        Self {
            engine: boot(config, GroupVersion(0), &start, Recorded::default(), now),
            machines: BTreeMap::new(),
            last_worker: WorkerId(0),
            echoes: Vec::new(),
            checkpoints: vec![start],
            promises: Promises::new(job.calm_run(), config, now),
            faults_left: rng.u64(10..80),
            nan_left: true,
            agenda: BTreeMap::new(),
            scheduled: 0,
            pool: Pool::new(PARAMETERS),
            rng,
            now,
            job,
            config,
            verbose,
        }
    }

    /// Gives the number of faults that fell within the run.
    pub fn run(mut self) -> u64 {
        let (faults, start) = (self.faults_left, self.now);
        let first = self.rng.u32(1..5);
        self.engine.coordinator.expect(first, self.now);
        (0..first).for_each(|_| self.start_worker());
        self.schedule(self.now, Happening::Fault);
        while self.engine.coordinator.activity() != Activity::Finished {
            let deadline = self.engine.coordinator.deadline();
            let next = self
                .agenda
                .first_entry()
                .filter(|next| next.key().0 <= deadline)
                .map(|next| next.remove_entry());
            self.now = self.now.max(next.as_ref().map_or(deadline, |((at, _), _)| *at));
            if self.verbose {
                println!("{:?}: {:?}", self.now - start, next.as_ref().map(|(_, happening)| happening));
            }
            self.promises.check_stall(self.now);
            match next {
                Some((_, happening)) => self.happen(happening),
                None => self.tick(),
            }
            self.settle();
            assert!(
                self.now - start < Duration::from_secs(3600),
                "the run hangs: {:?}",
                self.engine.coordinator
            );
        }
        self.promises.check_end(&self.engine);
        faults - self.faults_left
    }

    pub fn schedule(&mut self, at: Instant, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((at, self.scheduled), happening);
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f32(self.rng.f32())
    }

    pub fn start_worker(&mut self) {
        let worker = self.last_worker.next();
        if self.engine.coordinator.enrol(worker).is_ok() {
            self.engine.coordinator.connected(worker, true).unwrap();
            self.machines.insert(worker, Machine::default());
            let ready = self.now + self.up_to(5 * MILLISECOND);
            self.schedule(ready, Happening::Prepared(worker));
            self.last_worker = worker;
        }
    }

    fn tick(&mut self) {
        for (worker, _) in self.machines.iter().filter(|(_, machine)| machine.frozen.is_none()) {
            self.engine.coordinator.heartbeat(*worker);
        }
        self.engine.coordinator.tick(self.now);
        if matches!(self.engine.coordinator.activity(), Activity::Waiting(_)) {
            self.start_worker();
        }
    }

    pub fn happen(&mut self, happening: Happening) {
        if let Happening::Prepared(worker) | Happening::Arrives(Reply { from: worker, .. }) = happening
            && let Some(held) = self.machines.get_mut(&worker).and_then(|machine| machine.frozen.as_mut())
        {
            return held.push(happening);
        }
        match happening {
            Happening::Prepared(worker) => self.engine.coordinator.prepared(worker, MILLISECOND, self.now),
            Happening::Arrives(reply) => self.deliver(&reply),
            Happening::Thaws(worker) => {
                let held = self.machines.get_mut(&worker).and_then(|machine| machine.frozen.take());
                held.into_iter().flatten().for_each(|happening| self.schedule(self.now, happening));
            }
            Happening::HoldEnds => self.hold(None),
            Happening::Fault => self.fault(),
        }
    }

    pub fn hold(&mut self, at: Option<Step>) {
        self.promises.hold = at;
        self.engine.coordinator.hold_at(at, self.now);
    }

    pub fn deliver(&mut self, Reply { from, task, pieces }: &Reply) {
        let scores = pieces.iter().map(|(loss, _)| Score { loss: *loss, correct: 0 }).collect();
        let gradients =
            pieces.iter().filter(|_| task.plan.pass != Pass::Validate).map(|(_, sum)| self.pool.copy(sum));
        let answer = Answer { task: *task, scores, stats: WorkerStats::default() };
        let outcome = self.engine.answer(*from, &answer, gradients.collect(), self.now);
        assert_ne!(outcome, Err(shoal_param_server::PushError::Malformed));
    }

    pub fn settle(&mut self) {
        while let Some(output) = self.engine.poll(self.now) {
            self.promises.observe(&output, self.now);
            match output {
                Output::Send(worker, frame) => self.compute(worker, frame),
                Output::Released(worker) | Output::Evicted(worker, _) => {
                    // What it was holding back comes in all the same, too late.
                    self.happen(Happening::Thaws(worker));
                    self.machines.remove(&worker);
                }
                _ => {}
            }
        }
        let slow =
            |machine: &Machine| machine.busy_until.is_some_and(|until| until > self.now + 20 * MILLISECOND);
        let sick = self.machines.iter().filter(|(_, machine)| machine.frozen.is_some() || slow(machine));
        self.promises.check_state(
            &self.engine,
            &sick.map(|(worker, _)| *worker).collect::<Vec<_>>(),
            self.now,
        );
    }

    fn compute(&mut self, worker: WorkerId, frame: Down) {
        let (ToWorker::Task(task), latency) = (frame.message, self.up_to(2 * MILLISECOND)) else { return };
        let Some(machine) = self.machines.get_mut(&worker) else { return };
        if let Some(weights) = frame.tensors.first() {
            machine.cached = Some((task.plan.version, weights.to_vec()));
        }
        let (version, weights) = machine.cached.as_ref().expect("a first task brings the weights");
        assert_eq!(*version, task.plan.version, "worker {worker} has other weights than its task needs");

        let pieces =
            task.plan.summation.pieces(task.shards).map(|piece| self.job.piece(&task.plan, piece, weights));
        let mut reply = Reply { from: worker, task, pieces: pieces.collect() };
        if std::mem::take(&mut machine.sends_nan) {
            reply.pieces[0].0 = f64::NAN;
        } else {
            self.echoes.push(reply.clone());
        }
        let arrival = machine.busy_until.map_or(self.now, |until| until.max(self.now)) + latency;
        machine.busy_until = Some(arrival);
        self.schedule(arrival, Happening::Arrives(reply));
    }
}
