//! The engine's behaviour in chosen situations, with the embedded server and workers that answer at once.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use shoal_coordinator::{Activity, Trainer, WaitReason};
use shoal_protocol::*;

use super::toy_job::{MILLISECOND, PARAMETERS, ToyJob};
use crate::*;

const WORKER: WorkerId = WorkerId(1);

struct Scenario {
    job: ToyJob,
    engine: Engine,
    now: Instant,
    tasks: VecDeque<(WorkerId, Task)>,
    /// The latest weights that any worker was sent.
    weights: [f32; PARAMETERS],
    blocks_sent: usize,
    /// The steps that a GPU worker has been told to take.
    burst: Vec<RoundPlan>,
    /// Every output other than a frame.
    reports: Vec<EngineOutput>,
}

impl Scenario {
    fn new(job: ToyJob) -> Self {
        Self::resumed(job, RecordedHistory::default())
    }

    /// Starts from the first checkpoint, with one worker.
    fn resumed(job: ToyJob, history: RecordedHistory) -> Self {
        let mut scenario = Self::without_workers(job, history);
        scenario.add_worker(WORKER);
        scenario
    }

    fn without_workers(job: ToyJob, history: RecordedHistory) -> Self {
        let now = Instant::now();
        let start = ResumePoint { checkpoint: ToyJob::first_checkpoint(), history, ..ResumePoint::default() };
        let engine = job.start_engine(start, now);
        let mut scenario = Self {
            job,
            engine,
            now,
            tasks: VecDeque::new(),
            weights: [0.0; 2],
            blocks_sent: 0,
            burst: Vec::new(),
            reports: Vec::new(),
        };
        scenario.add_server();
        scenario
    }

    fn add_server(&mut self) {
        self.engine.handle_server_joined(
            0,
            ParamServerAddress { id: ServerId(0), url: String::new() },
            self.now,
        );
        self.poll();
    }

    fn add_worker(&mut self, worker: WorkerId) {
        self.engine.register_worker(worker).unwrap();
        self.engine.handle_worker_connected(worker, false).unwrap();
        self.engine.handle_worker_ready(worker, MILLISECOND, self.now);
        self.poll();
    }

    fn add_gpu_worker(&mut self, worker: WorkerId) {
        self.engine.register_worker(worker).unwrap();
        self.engine.handle_worker_connected(worker, false).unwrap();
        self.engine.allow_fused_steps(worker, Trainer::Worker(worker));
        self.engine.handle_worker_ready(worker, MILLISECOND, self.now);
        self.poll();
    }

    /// Has a GPU worker take the next burst, and returns the time that it took.
    fn take_burst(&mut self, worker: WorkerId, row_time: Duration) -> Duration {
        assert!(self.engine.start_burst(self.now));
        self.poll();
        let busy = row_time * self.burst.iter().map(|plan| plan.rows).sum::<u32>();
        let losses = self.burst.drain(..).map(|_| LossSum { loss: 1.0, weight: 1.0 }).collect();
        self.now += busy;
        let report = FromWorker::Fused(FromTrainer::Steps { losses, busy });
        self.engine.handle_worker_frame(worker, report.into(), self.now);
        self.poll();
        busy
    }

    fn replace_server(&mut self) {
        self.engine.handle_server_lost(0, self.now);
        self.tasks.clear();
        self.poll();
        self.add_server();
    }

    fn poll(&mut self) {
        while let Some(output) = self.engine.poll_output(self.now) {
            match output {
                EngineOutput::ToWorker(worker, frame) => match frame.message {
                    ToWorker::Task { task, .. } => self.tasks.push_back((worker, task)),
                    ToWorker::Weights { block, .. } => {
                        self.weights[block] = frame.tensors[0][0];
                        self.blocks_sent += 1;
                    }
                    ToWorker::Fused(ToTrainer::Steps(plans)) => self.burst = plans,
                    ToWorker::Fused(ToTrainer::Block(_)) => {}
                    other => panic!("unexpected {other:?}"),
                },
                report => self.reports.push(report),
            }
        }
    }

    /// Answers the oldest task, with its losses multiplied by `loss_factor`.
    fn answer(&mut self, loss_factor: f64) {
        let (worker, task) = self.tasks.pop_front().expect("there is a task");
        let mut sums = self.job.compute(task, &self.weights);
        sums.iter_mut().for_each(|sum| sum.loss *= loss_factor);
        for frame in self.job.result_frames(task, &sums, 0) {
            self.engine.handle_worker_frame(worker, frame, self.now);
        }
        self.poll();
    }

    fn train_until(&mut self, step: u64) {
        while self.engine.status().step < Step(step) {
            self.answer(1.0);
        }
    }

    fn save(&mut self) {
        let request = self.engine.save(self.now);
        self.poll();
        assert!(!self.engine.status().is_saving(request));
    }

    fn reported_steps(&self) -> Vec<u64> {
        let step = |output: &EngineOutput| {
            if let EngineOutput::Step(report) = output { Some(report.step.0) } else { None }
        };
        self.reports.iter().filter_map(step).collect()
    }

    fn rewinds(&self) -> Vec<(Step, RewindReason)> {
        let rewind = |output: &EngineOutput| match output {
            EngineOutput::Rewound { step, reason } => Some((*step, *reason)),
            _ => None,
        };
        self.reports.iter().filter_map(rewind).collect()
    }
}

#[test]
fn a_group_that_changes_ends_with_the_plain_loops_weights() {
    let mut scenario = Scenario::new(ToyJob::plain(0));
    scenario.train_until(2);
    scenario.add_worker(WorkerId(2));
    scenario.train_until(5);
    scenario.engine.drain_worker(WORKER, scenario.now);
    scenario.train_until(10);
    scenario.save();

    assert_eq!(scenario.engine.activity(), Activity::Finished);
    assert_eq!(scenario.reported_steps(), Vec::from_iter(1..=10));
    assert_eq!(scenario.engine.saved().weights.to_vec(), scenario.job.reference_run()[10].weights);
    assert!(scenario.reports.iter().any(|output| matches!(output, EngineOutput::Released(WORKER))));
}

#[test]
fn a_worker_is_sent_each_version_of_the_weights_once() {
    let mut job = ToyJob::plain(0);
    job.config.schedule.validation_rows = 24;
    let mut scenario = Scenario::new(job);
    // The epoch ends at step 5. Its three validation batches and step 6 then all use that step's weights.
    scenario.train_until(6);
    assert_eq!(scenario.blocks_sent, 7 * PARAMETERS);
    assert_eq!(scenario.engine.latest_validation().unwrap().step, Step(5));
    assert_eq!(
        scenario.engine.saved().best.as_ref().unwrap().1.to_vec(),
        scenario.job.reference_run()[5].weights
    );
}

#[test]
fn after_a_lost_server_the_steps_since_the_save_are_repeated_and_not_reported_again() {
    let mut scenario = Scenario::new(ToyJob::plain(0));
    scenario.train_until(2);
    scenario.save();
    scenario.train_until(5);
    scenario.replace_server();

    let status = scenario.engine.status();
    assert_eq!((status.step, status.last_recorded_step, status.is_replaying), (Step(2), Step(5), true));
    assert_eq!(scenario.engine.incarnation(), Incarnation(1));
    scenario.train_until(6);
    assert_eq!(scenario.reported_steps(), Vec::from_iter(1..=6));
    assert_eq!(scenario.rewinds(), []);
}

#[test]
fn a_run_that_is_not_reproducible_is_rewound_in_place_of_a_replay() {
    let mut scenario = Scenario::new(ToyJob::plain(0));
    scenario.train_until(3);
    scenario.engine.mark_irreproducible();
    scenario.replace_server();
    scenario.train_until(1);
    assert_eq!(scenario.rewinds(), [(Step(0), RewindReason::NotReproducible)]);
    assert_eq!(scenario.reported_steps(), [1, 2, 3, 1]);
}

#[test]
fn a_repeated_step_with_another_loss_rewinds_to_the_step_before_it() {
    let job = ToyJob::plain(0);
    let reference = job.reference_run();
    let losses = [reference[1].loss, -1.0, reference[3].loss].into();
    let mut scenario = Scenario::resumed(job, RecordedHistory { losses, ..RecordedHistory::default() });
    scenario.train_until(3);
    let reason = RewindReason::DifferentLoss { step: Step(2), replayed: reference[2].loss, recorded: -1.0 };
    assert_eq!(scenario.rewinds(), [(Step(1), reason)]);
    assert_eq!(scenario.reported_steps(), [2, 3]);
}

#[test]
fn a_hold_lets_a_replay_finish_and_then_holds() {
    let mut scenario = Scenario::new(ToyJob::plain(0));
    scenario.train_until(3);
    scenario.replace_server();
    scenario.engine.set_hold(Some(Step(1)), scenario.now);
    scenario.train_until(3);
    assert_eq!(scenario.engine.activity(), Activity::Held);
    assert!(scenario.tasks.is_empty());
}

#[test]
fn shards_that_are_not_finite_twice_halt_the_engine() {
    let mut scenario = Scenario::new(ToyJob::plain(0));
    scenario.train_until(1);
    scenario.answer(f64::NAN);
    scenario.answer(f64::NAN);
    let expected = Divergence::Gradient { step: Step(2), shards: ShardRange::new(0, 4) };
    assert!(
        scenario
            .reports
            .iter()
            .any(|output| matches!(output, EngineOutput::Diverged(found) if *found == expected))
    );
    assert_eq!(scenario.engine.activity(), Activity::Finished);
}

#[test]
fn remote_servers_are_loaded_only_when_every_slot_is_filled() {
    let now = Instant::now();
    let start = ResumePoint { checkpoint: ToyJob::first_checkpoint(), ..ResumePoint::default() };
    let mut engine = ToyJob::plain(2).start_engine(start, now);
    let address = |id| ParamServerAddress { id: ServerId(id), url: String::new() };
    engine.handle_server_joined(1, address(1), now);
    assert!(engine.poll_output(now).is_none());
    assert_eq!(engine.activity(), Activity::Waiting(WaitReason::Servers { have: 1, need: 2 }));

    engine.handle_server_joined(0, address(2), now);
    let loaded = std::iter::from_fn(|| engine.poll_output(now)).filter_map(|output| match output {
        EngineOutput::ToParamServer { slot, frame } => {
            matches!(frame.message, ToParamServer::Load { .. }).then_some(slot)
        }
        _ => None,
    });
    assert_eq!(loaded.collect::<Vec<_>>(), [0, 1]);

    let request = engine.describe_blocks();
    engine.handle_server_lost(0, now);
    let mut outputs = std::iter::from_fn(|| engine.poll_output(now));
    assert!(outputs.any(|output| matches!(output, EngineOutput::Blocks(answered, _) if answered == request)));
}

#[test]
fn a_short_batch_does_not_make_a_gpus_next_burst_long() {
    let mut job = ToyJob::plain(0);
    job.config.schedule.rows = 9;
    let mut scenario = Scenario::without_workers(job, RecordedHistory::default());
    scenario.add_gpu_worker(WORKER);
    let row_time = 150 * MILLISECOND;
    let times = [(); 3].map(|()| scenario.take_burst(WORKER, row_time));
    assert_eq!(times, [8 * row_time, row_time, 8 * row_time]);
}

#[test]
fn a_gpu_worker_is_known_to_work_only_once_it_takes_a_new_step() {
    let mut scenario = Scenario::without_workers(ToyJob::plain(0), RecordedHistory::default());
    scenario.add_gpu_worker(WORKER);
    scenario.take_burst(WORKER, MILLISECOND);
    scenario.engine.handle_worker_lost(WORKER, Cause::Failure, scenario.now);
    let replacement = WorkerId(2);
    scenario.add_gpu_worker(replacement);
    for is_new_step in [false, true] {
        scenario.reports.clear();
        scenario.take_burst(replacement, MILLISECOND);
        assert_eq!(
            scenario.reports.iter().any(|report| matches!(report, EngineOutput::FirstResult(_))),
            is_new_step
        );
    }
}
