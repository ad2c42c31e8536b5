mod balance;
mod scale;

use std::time::{Duration, Instant};

use shoal_protocol::*;

use crate::*;

const SECOND: Duration = Duration::from_secs(1);
const TIMERS: Timers = Timers {
    heartbeat: SECOND,
    eviction: Duration::from_secs(10),
    steal: Duration::from_millis(50),
    answer: Duration::from_secs(60),
    launch: Duration::from_secs(20),
    prepare: Duration::from_secs(40),
    first_step: Duration::from_secs(30),
};

/// A coordinator on 100 rows in batches of 39, with 8 shards and 2 to 4 workers unless a test says otherwise.
struct Rig {
    it: Coordinator,
    now: Instant,
    seen: Vec<Action>,
}

impl Rig {
    fn new(adjust: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config {
            incarnation: Incarnation(0),
            schedule: Schedule {
                rows: 100,
                validation_rows: 0,
                batch_size: 39,
                scaling: ScalingSpec::Fixed,
                sync: SyncSpec::Sync,
                epochs: 2,
                max_steps: None,
                validate_every: None,
                patience: None,
            },
            summation: Summation { shards: 8, along_tree: true },
            optimizer: OptimizerSpec {
                rule: UpdateRule::Sgd(SgdSpec { lr: 0.5, ..SgdSpec::default() }),
                ..OptimizerSpec::default()
            },
            server_optimizer: OptimizerSpec::default(),
            min_workers: 1,
            max_workers: 4,
            timers: TIMERS,
            balances: false,
            steals: true,
            waits_for_lost: false,
        };
        adjust(&mut config);
        let now = Instant::now();
        Self {
            it: Coordinator::new(config, GroupVersion(0), Position::default(), &[], now),
            now,
            seen: Vec::new(),
        }
    }

    /// Has these workers join before the first step.
    fn with(mut self, workers: &[u32]) -> Self {
        self.it.expect(workers.len() as u32, self.now);
        workers.iter().for_each(|worker| self.join(*worker));
        self
    }

    fn join(&mut self, worker: u32) {
        self.it.enrol(WorkerId(worker)).unwrap();
        self.it.connected(WorkerId(worker), true).unwrap();
        self.it.prepared(WorkerId(worker), Duration::ZERO, self.now);
    }

    /// Takes the new actions, and returns the tasks among them.
    fn tasks(&mut self) -> Vec<(WorkerId, Task)> {
        let start = self.seen.len();
        self.seen.extend(std::iter::from_fn(|| self.it.poll()));
        let task = |action: &Action| {
            if let Action::Assign(worker, task) = action { Some((*worker, *task)) } else { None }
        };
        self.seen[start..].iter().filter_map(task).collect()
    }

    fn finish(&mut self, tasks: &[(WorkerId, Task)]) -> Vec<(WorkerId, Task)> {
        tasks.iter().for_each(|(worker, task)| self.it.answered(*worker, *task, Duration::ZERO, self.now));
        self.it.summed(tasks[0].1.plan.stamp, 0.0, self.now);
        self.tasks()
    }

    /// Lets time pass, with heartbeats from these workers.
    fn wait(&mut self, time: Duration, beating: &[u32]) {
        let end = self.now + time;
        while self.it.deadline() <= end {
            self.now = self.it.deadline();
            beating.iter().for_each(|worker| self.it.heartbeat(WorkerId(*worker)));
            self.it.tick(self.now);
        }
        self.now = end;
    }

    fn snapshots(&mut self) -> Vec<EpochSnapshot> {
        self.tasks();
        self.seen
            .iter()
            .filter_map(|action| if let Action::Snapshot(s) = action { Some(s.clone()) } else { None })
            .collect()
    }

    fn saw(&mut self, action: Action) -> bool {
        self.tasks();
        self.seen.contains(&action)
    }
}

fn shares(tasks: &[(WorkerId, Task)]) -> Vec<(u32, u32, u32)> {
    tasks.iter().map(|(worker, task)| (worker.0, task.shards.start, task.shards.end)).collect()
}

#[test]
fn members_are_sorted_and_own_balanced_contiguous_shards() {
    let mut rig = Rig::new(|_| ()).with(&[7, 2, 5]);
    assert_eq!(shares(&rig.tasks()), [(2, 0, 3), (5, 3, 6), (7, 6, 8)]);
    let last = rig.snapshots().pop().unwrap();
    assert_eq!((last.version, last.members), (GroupVersion(3), [2, 5, 7].map(WorkerId).to_vec()));
    assert_eq!(last.shard_assignment[1], Assignment { worker_id: WorkerId(5), start: 3, end: 6 });
    assert_eq!((last.world_size, last.scaled_lr, last.averaging_factor), (3, 0.5, 1.0 / 3.0));
}

#[test]
fn surplus_members_are_spares_and_are_the_first_to_help() {
    let mut rig = Rig::new(|config| config.summation.shards = 2).with(&[1, 2, 3]);
    assert_eq!(shares(&rig.tasks()), [(1, 0, 1), (2, 1, 2)]);
    assert_eq!(
        rig.snapshots()[2].shard_assignment[2],
        Assignment { worker_id: WorkerId(3), start: 2, end: 2 }
    );
    rig.it.lost(WorkerId(2), Cause::Failure, rig.now);
    assert_eq!(shares(&rig.tasks()), [(3, 1, 2)]);
}

#[test]
fn a_refused_event_changes_nothing() {
    let mut rig = Rig::new(|config| (config.min_workers, config.max_workers) = (2, 3)).with(&[1, 2]);
    assert_eq!(rig.it.enrol(WorkerId(2)), Err(Refusal::Twice(WorkerId(2))));
    rig.it.enrol(WorkerId(3)).unwrap();
    assert_eq!(rig.it.enrol(WorkerId(4)), Err(Refusal::Full(3)));
    assert_eq!(rig.it.may_remove(WorkerId(1)), Err(Refusal::BelowMinimum(2)));
    assert_eq!(rig.it.may_remove(WorkerId(3)), Ok(()));
    assert_eq!(rig.it.may_remove(WorkerId(9)), Err(Refusal::Unknown(WorkerId(9))));
    rig.it.lost(WorkerId(9), Cause::Failure, rig.now);
    assert_eq!(rig.snapshots().len(), 2);
}

#[test]
fn joins_and_drains_take_effect_at_the_step_boundary() {
    let mut rig = Rig::new(|_| ()).with(&[1, 2]);
    let first = rig.tasks();
    rig.join(3);
    rig.it.drain(WorkerId(1), rig.now);
    assert_eq!(rig.snapshots().len(), 2);
    assert_eq!(shares(&rig.finish(&first)), [(2, 0, 4), (3, 4, 8)]);
    let changes: Vec<_> = rig.snapshots()[2..].iter().map(|change| (change.cause, change.step)).collect();
    assert_eq!(changes, [(Cause::Leave, Step(1)), (Cause::Join, Step(1))]);
    assert!(rig.saw(Action::Released(WorkerId(1))));
}

#[test]
fn a_dead_members_shards_are_computed_within_the_step() {
    for (along_tree, expected) in [(true, &[(2, 0, 2), (3, 2, 3)][..]), (false, &[(2, 0, 3)])] {
        let mut rig = Rig::new(|config| config.summation.along_tree = along_tree).with(&[1, 2, 3]);
        let plan = rig.tasks()[0].1.plan;
        rig.it.lost(WorkerId(1), Cause::Failure, rig.now);
        let again = rig.tasks();
        assert_eq!((shares(&again), again[0].1.plan), (expected.to_vec(), plan));
    }
}

#[test]
fn an_empty_group_waits_and_then_takes_the_same_batch() {
    let mut rig = Rig::new(|_| ()).with(&[1]);
    let before = rig.tasks()[0].1.plan;
    rig.it.lost(WorkerId(1), Cause::Failure, rig.now);
    let empty = rig.snapshots().pop().unwrap();
    assert_eq!((empty.world_size, empty.scaled_lr, empty.averaging_factor), (0, 0.0, 0.0));
    assert_eq!(rig.it.activity(), Activity::Waiting(Wait::TooFew { have: 0, need: 1 }));
    rig.join(2);
    let after = rig.tasks()[0].1.plan;
    assert_ne!(after.stamp, before.stamp);
    assert_eq!(Plan { stamp: before.stamp, ..after }, before);
}

#[test]
fn batches_never_cross_an_epoch_and_validation_follows_each_and_the_end() {
    let mut rig =
        Rig::new(|config| (config.schedule.validation_rows, config.schedule.max_steps) = (40, Some(Step(4))));
    rig.join(1);
    let (mut tasks, mut plans) = (rig.tasks(), Vec::new());
    while let Some((_, Task { plan, .. })) = tasks.first() {
        plans.push((plan.pass, plan.offset, plan.rows));
        tasks = rig.finish(&tasks);
    }
    let (train, validation) =
        (|epoch| Pass::Train { epoch }, [(Pass::Validate, 0, 39), (Pass::Validate, 39, 1)]);
    let first_epoch = [(train(0), 0, 39), (train(0), 39, 39), (train(0), 78, 22)];
    assert_eq!(plans, [&first_epoch[..], &validation, &[(train(1), 0, 39)], &validation].concat());
    assert_eq!(rig.it.activity(), Activity::Finished);
}

#[test]
fn a_late_member_gets_no_shards_until_it_answers() {
    let mut rig = Rig::new(|_| ()).with(&[1, 2]);
    let first = rig.tasks();
    rig.it.answered(WorkerId(1), first[0].1, Duration::ZERO, rig.now);
    rig.wait(TIMERS.steal, &[]);
    let stolen = rig.tasks();
    assert_eq!(shares(&stolen), [(1, 4, 8)]);
    let second = rig.finish(&stolen);
    assert_eq!(shares(&second), [(1, 0, 8)]);
    rig.it.answered(WorkerId(2), first[1].1, Duration::ZERO, rig.now);
    assert_eq!(shares(&rig.finish(&second)), [(1, 0, 4), (2, 4, 8)]);
}

#[test]
fn a_joiner_rescues_a_step_that_no_member_can_finish() {
    let mut rig = Rig::new(|_| ()).with(&[1]);
    rig.wait(SECOND, &[]);
    rig.tasks();
    rig.join(2);
    assert_eq!(shares(&rig.tasks()), [(2, 0, 8)]);
}

#[test]
fn every_kind_of_silence_has_its_own_deadline() {
    let mut rig = Rig::new(|_| ()).with(&[1, 2]);
    rig.it.enrol(WorkerId(3)).unwrap();
    rig.it.enrol(WorkerId(4)).unwrap();
    rig.it.connected(WorkerId(4), false).unwrap();
    let deadlines = [
        (1, TIMERS.eviction, Eviction::Silent(TIMERS.eviction)),
        (3, TIMERS.launch, Eviction::NeverConnected(TIMERS.launch)),
        (4, TIMERS.prepare, Eviction::NeverReady(TIMERS.prepare)),
        (2, TIMERS.answer, Eviction::Unanswered(TIMERS.answer)),
    ];
    let start = rig.now;
    for (worker, deadline, why) in deadlines {
        rig.wait(start + deadline - rig.now, &[2]);
        assert!(!rig.saw(Action::Evicted(WorkerId(worker), why)));
        rig.wait(SECOND, &[2]);
        assert!(rig.saw(Action::Evicted(WorkerId(worker), why)));
    }
}

#[test]
fn a_coordinator_that_was_frozen_evicts_nobody() {
    let mut rig = Rig::new(|_| ()).with(&[1, 2]);
    rig.it.tick(rig.now + 3600 * SECOND);
    assert_eq!(rig.snapshots().len(), 2);
}

#[test]
fn the_first_step_waits_for_the_expected_workers_but_not_for_ever() {
    let mut rig = Rig::new(|_| ());
    rig.it.expect(2, rig.now);
    rig.join(1);
    rig.wait(TIMERS.first_step - SECOND, &[1]);
    assert!(matches!(rig.it.activity(), Activity::Waiting(Wait::FirstWorkers { have: 1, expected: 2, .. })));
    rig.wait(SECOND, &[1]);
    assert_eq!(shares(&rig.tasks()), [(1, 0, 8)]);
}

#[test]
fn a_non_finite_piece_evicts_its_sender_unless_it_repeats() {
    for repeats in [false, true] {
        let mut rig = Rig::new(|_| ()).with(&[1, 2]);
        let (_, bad) = rig.tasks()[1];
        rig.it.rejected(WorkerId(2), bad, rig.now);
        rig.it.rejected(WorkerId(2), bad, rig.now);
        let again = rig.tasks();
        assert!(shares(&again) == [(1, 0, 8)] && rig.saw(Action::Close(bad.plan.stamp)));
        if repeats {
            rig.it.rejected(WorkerId(1), again[0].1, rig.now);
        } else {
            rig.finish(&again);
        }
        assert_eq!(rig.saw(Action::Diverged(again[0].1.plan, again[0].1.shards)), repeats);
        assert_eq!(rig.saw(Action::Evicted(WorkerId(2), Eviction::NonFinite(bad.shards))), !repeats);
    }
}

#[test]
fn a_hold_abandons_the_step_under_way() {
    let mut rig = Rig::new(|_| ()).with(&[1]);
    let first = rig.tasks();
    rig.it.hold_at(Some(Step(0)), rig.now);
    assert!(rig.finish(&first).is_empty());
    assert_eq!(rig.it.activity(), Activity::Held);
    rig.it.hold_at(None, rig.now);
    assert_eq!(rig.tasks()[0].1.plan.version, Step(0));
}

#[test]
fn a_pace_spaces_the_steps_until_it_is_lifted() {
    let mut rig = Rig::new(|_| ()).with(&[1]);
    rig.it.pace(Some(0.5), rig.now);
    let first = rig.tasks();
    assert!(rig.finish(&first).is_empty());
    rig.wait(SECOND, &[1]);
    assert!(rig.tasks().is_empty());
    rig.wait(SECOND, &[1]);
    let second = rig.tasks();
    assert!(rig.finish(&second).is_empty());
    rig.it.pace(None, rig.now);
    assert_eq!(rig.tasks()[0].1.plan.version, Step(2));
}

#[test]
fn without_stealing_a_step_waits_for_a_late_member_until_its_eviction() {
    let mut rig = Rig::new(|config| config.steals = false).with(&[1, 2]);
    let first = rig.tasks();
    rig.it.answered(WorkerId(1), first[0].1, Duration::ZERO, rig.now);
    rig.wait(TIMERS.eviction, &[1]);
    assert!(rig.tasks().is_empty() && rig.it.is_stalled());
    rig.wait(SECOND, &[1]);
    assert_eq!(shares(&rig.tasks()), [(1, 4, 8)]);
}

#[test]
fn a_run_that_waits_for_the_lost_waits_after_a_failure_but_not_after_a_leave() {
    let mut rig = Rig::new(|config| config.waits_for_lost = true).with(&[1, 2, 3]);
    rig.it.lost(WorkerId(1), Cause::Leave, rig.now);
    assert_eq!(rig.it.activity(), Activity::Running);
    for (lost, replaced) in [(2, true), (3, false)] {
        rig.it.lost(WorkerId(lost), Cause::Failure, rig.now);
        assert_eq!(rig.it.activity(), Activity::Waiting(Wait::Replacement { have: 1, had: 2 }));
        if replaced {
            rig.join(4)
        } else {
            rig.it.accept_losses(rig.now)
        }
        assert_eq!(rig.it.activity(), Activity::Running);
    }
}

fn commits(rig: &Rig) -> Vec<Commit> {
    rig.seen
        .iter()
        .filter_map(|action| if let Action::Commit(commit) = action { Some(*commit) } else { None })
        .collect()
}

#[test]
fn under_linear_scaling_a_resize_ramps_from_the_rate_in_force_and_a_death_keeps_the_plan() {
    let scaling = ScalingSpec::Linear { reference_workers: 1, warmup_steps: 4 };
    let mut rig =
        Rig::new(|config| (config.schedule.scaling, config.schedule.rows) = (scaling, 10_000)).with(&[1]);
    let mut tasks = rig.tasks();
    for step in 1..=8 {
        match step {
            1 => [2, 3].into_iter().for_each(|worker| rig.join(worker)),
            3 => rig.it.lost(WorkerId(3), Cause::Failure, rig.now),
            _ => {}
        }
        tasks.extend(rig.tasks());
        tasks = rig.finish(&tasks);
    }
    let steps: Vec<_> = commits(&rig).iter().map(|commit| (commit.plan.rows, commit.plan.lr)).collect();
    assert_eq!(steps[..4], [(39, 0.5), (117, 0.75), (117, 1.0), (78, 1.0)]);
    assert!(steps[4..].iter().all(|step| *step == (78, 1.0)));
    assert_eq!(
        rig.snapshots().iter().map(|snapshot| snapshot.scaled_lr).collect::<Vec<_>>(),
        [0.5, 1.0, 1.5, 1.0]
    );
}

#[test]
fn where_the_steps_are_unknown_a_schedule_follows_the_samples() {
    let rates = |workers: &[u32], max_steps| {
        let mut rig = Rig::new(|config| {
            config.schedule = Schedule { rows: 40, batch_size: 10, max_steps, ..config.schedule };
            config.schedule.scaling = ScalingSpec::Linear { reference_workers: 1, warmup_steps: 0 };
            config.optimizer.schedule =
                Some(ScheduleSpec { decay: Decay::Cosine { eta_min: 0.0 }, warmup_steps: 0 });
        })
        .with(workers);
        let mut tasks = rig.tasks();
        while !tasks.is_empty() {
            tasks = rig.finish(&tasks);
        }
        commits(&rig).iter().map(|commit| commit.plan.lr / workers.len() as f64).collect::<Vec<_>>()
    };
    let every_second: Vec<f64> = rates(&[1], None).into_iter().step_by(2).collect();
    assert_eq!(every_second[2], 0.25);
    assert_eq!(rates(&[1, 2], None), every_second);
    assert_eq!(rates(&[1], Some(Step(4))), every_second);
}

fn batches(tasks: &[(WorkerId, Task)]) -> Vec<(u32, u64)> {
    tasks.iter().map(|(worker, task)| (worker.0, task.plan.offset)).collect()
}

#[test]
fn under_async_a_slow_members_batch_still_counts_and_the_epochs_end_waits_for_it() {
    let mut rig = Rig::new(|config| config.schedule.sync = SyncSpec::Async).with(&[1, 2]);
    let first = rig.tasks();
    assert_eq!(batches(&first), [(1, 0), (2, 39)]);
    let last = rig.finish(&first[1..]);
    assert_eq!(batches(&last), [(2, 78)]);
    assert!(rig.finish(&last).is_empty());
    assert_eq!(rig.it.unfinished(), [0]);
    assert_eq!(batches(&rig.finish(&first[..1])), [(1, 0), (2, 39)]);
    let slow = commits(&rig)[2];
    assert_eq!((slow.position.epoch, slow.staleness, slow.ahead), (1, 2, 1));
}

#[test]
fn under_bounded_a_gradient_that_is_too_old_is_refused_and_its_batch_done_again() {
    let mut rig =
        Rig::new(|config| config.schedule.sync = SyncSpec::Bounded { staleness: 1 }).with(&[1, 2, 3]);
    let first = rig.tasks();
    assert_eq!(batches(&first), [(1, 0), (2, 39)]);
    let third = rig.finish(&first[1..]);
    rig.finish(&third);
    let again = rig.finish(&first[..1]);
    assert_eq!((batches(&again), again[0].1.plan.version, commits(&rig).len()), (vec![(1, 0)], Step(2), 2));
}
