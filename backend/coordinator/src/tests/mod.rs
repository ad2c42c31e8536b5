//! Scripted scenarios for the coordinator, with a simulated clock.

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

/// A coordinator with its clock. Unless a test says otherwise, it trains on 100 rows in batches of 39, with 8 shards
/// and 1 to 4 workers.
struct Fixture {
    coordinator: Coordinator,
    now: Instant,
    /// Every action that has been polled so far.
    seen: Vec<Action>,
}

impl Fixture {
    fn new(adjust: impl FnOnce(&mut CoordinatorConfig)) -> Self {
        let mut config = CoordinatorConfig {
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
                start: Default::default(),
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
            load_balancing: false,
            work_stealing: true,
            waits_for_replacements: false,
            follows_script: false,
        };
        adjust(&mut config);
        let now = Instant::now();
        Self {
            coordinator: Coordinator::new(config, GroupVersion(0), TrainingPosition::default(), &[], now),
            now,
            seen: Vec::new(),
        }
    }

    /// Has these workers join before the first step.
    fn with_workers(mut self, workers: &[u32]) -> Self {
        self.coordinator.set_expected_workers(workers.len() as u32, self.now);
        workers.iter().for_each(|worker| self.join(*worker));
        self
    }

    fn join(&mut self, worker: u32) {
        self.coordinator.register_worker(WorkerId(worker)).unwrap();
        self.coordinator.handle_connect(WorkerId(worker), true).unwrap();
        self.coordinator.handle_ready(WorkerId(worker), Duration::ZERO, self.now);
    }

    /// Takes the new actions, and returns the tasks among them.
    fn tasks(&mut self) -> Vec<(WorkerId, Task)> {
        let start = self.seen.len();
        self.seen.extend(std::iter::from_fn(|| self.coordinator.poll_action()));
        let task = |action: &Action| {
            if let Action::Assign(worker, task) = action { Some((*worker, *task)) } else { None }
        };
        self.seen[start..].iter().filter_map(task).collect()
    }

    /// Answers these tasks, completes their round, and returns the tasks that follow.
    fn finish(&mut self, tasks: &[(WorkerId, Task)]) -> Vec<(WorkerId, Task)> {
        tasks.iter().for_each(|(worker, task)| {
            self.coordinator.handle_answer(*worker, *task, Duration::ZERO, self.now)
        });
        self.coordinator.handle_sum_ready(tasks[0].1.plan.round_id, 0.0, self.now);
        self.tasks()
    }

    /// Lets time pass, with heartbeats from the workers in `beating`.
    fn wait(&mut self, time: Duration, beating: &[u32]) {
        let end = self.now + time;
        while self.coordinator.poll_timeout() <= end {
            self.now = self.coordinator.poll_timeout();
            beating.iter().for_each(|worker| self.coordinator.handle_heartbeat(WorkerId(*worker)));
            self.coordinator.handle_timeout(self.now);
        }
        self.now = end;
    }

    fn snapshots(&mut self) -> Vec<GroupSnapshot> {
        self.tasks();
        self.seen
            .iter()
            .filter_map(
                |action| if let Action::Snapshot(snapshot) = action { Some(snapshot.clone()) } else { None },
            )
            .collect()
    }

    fn saw(&mut self, action: Action) -> bool {
        self.tasks();
        self.seen.contains(&action)
    }
}

/// Returns each task's worker, first shard and end.
fn assignments(tasks: &[(WorkerId, Task)]) -> Vec<(u32, u32, u32)> {
    tasks.iter().map(|(worker, task)| (worker.0, task.shards.start, task.shards.end)).collect()
}

#[test]
fn members_are_sorted_and_own_balanced_contiguous_shards() {
    let mut fixture = Fixture::new(|_| ()).with_workers(&[7, 2, 5]);
    assert_eq!(assignments(&fixture.tasks()), [(2, 0, 3), (5, 3, 6), (7, 6, 8)]);
    let last = fixture.snapshots().pop().unwrap();
    assert_eq!((last.version, last.members), (GroupVersion(3), [2, 5, 7].map(WorkerId).to_vec()));
    assert_eq!(last.shard_assignment[1], Assignment { worker_id: WorkerId(5), start: 3, end: 6 });
    assert_eq!((last.world_size, last.scaled_lr, last.averaging_factor), (3, 0.5, 1.0 / 3.0));
}

#[test]
fn surplus_members_are_spares_and_are_the_first_to_help() {
    let mut fixture = Fixture::new(|config| config.summation.shards = 2).with_workers(&[1, 2, 3]);
    assert_eq!(assignments(&fixture.tasks()), [(1, 0, 1), (2, 1, 2)]);
    assert_eq!(
        fixture.snapshots()[2].shard_assignment[2],
        Assignment { worker_id: WorkerId(3), start: 2, end: 2 }
    );
    fixture.coordinator.handle_departure(WorkerId(2), Cause::Failure, fixture.now);
    assert_eq!(assignments(&fixture.tasks()), [(3, 1, 2)]);
}

#[test]
fn a_refused_change_of_membership_changes_nothing() {
    let mut fixture = Fixture::new(|config| {
        config.min_workers = 2;
        config.max_workers = 3;
    })
    .with_workers(&[1, 2]);
    assert_eq!(
        fixture.coordinator.register_worker(WorkerId(2)),
        Err(MembershipError::AlreadyJoined(WorkerId(2)))
    );
    fixture.coordinator.register_worker(WorkerId(3)).unwrap();
    assert_eq!(fixture.coordinator.register_worker(WorkerId(4)), Err(MembershipError::Full(3)));
    assert_eq!(fixture.coordinator.check_removal(WorkerId(1)), Err(MembershipError::BelowMinimum(2)));
    assert_eq!(fixture.coordinator.check_removal(WorkerId(3)), Ok(()));
    assert_eq!(fixture.coordinator.check_removal(WorkerId(9)), Err(MembershipError::Unknown(WorkerId(9))));
    fixture.coordinator.handle_departure(WorkerId(9), Cause::Failure, fixture.now);
    assert_eq!(fixture.snapshots().len(), 2);
}

#[test]
fn joins_and_drains_take_effect_at_the_step_boundary() {
    let mut fixture = Fixture::new(|_| ()).with_workers(&[1, 2]);
    let first = fixture.tasks();
    fixture.join(3);
    fixture.coordinator.handle_drain(WorkerId(1), fixture.now);
    assert_eq!(fixture.snapshots().len(), 2);
    assert_eq!(assignments(&fixture.finish(&first)), [(2, 0, 4), (3, 4, 8)]);
    let changes: Vec<_> = fixture.snapshots()[2..].iter().map(|change| (change.cause, change.step)).collect();
    assert_eq!(changes, [(Cause::Leave, Step(1)), (Cause::Join, Step(1))]);
    assert!(fixture.saw(Action::Released(WorkerId(1))));
}

#[test]
fn a_dead_members_shards_are_computed_within_the_step() {
    for (along_tree, expected) in [(true, &[(2, 0, 2), (3, 2, 3)][..]), (false, &[(2, 0, 3)])] {
        let mut fixture =
            Fixture::new(|config| config.summation.along_tree = along_tree).with_workers(&[1, 2, 3]);
        let plan = fixture.tasks()[0].1.plan;
        fixture.coordinator.handle_departure(WorkerId(1), Cause::Failure, fixture.now);
        let again = fixture.tasks();
        assert_eq!((assignments(&again), again[0].1.plan), (expected.to_vec(), plan));
    }
}

#[test]
fn an_empty_group_waits_and_then_takes_the_same_batch() {
    let mut fixture = Fixture::new(|_| ()).with_workers(&[1]);
    let before = fixture.tasks()[0].1.plan;
    fixture.coordinator.handle_departure(WorkerId(1), Cause::Failure, fixture.now);
    let empty = fixture.snapshots().pop().unwrap();
    assert_eq!((empty.world_size, empty.scaled_lr, empty.averaging_factor), (0, 0.0, 0.0));
    assert_eq!(fixture.coordinator.activity(), Activity::Waiting(WaitReason::TooFew { have: 0, need: 1 }));
    fixture.join(2);
    let after = fixture.tasks()[0].1.plan;
    assert_ne!(after.round_id, before.round_id);
    assert_eq!(RoundPlan { round_id: before.round_id, ..after }, before);
}

#[test]
fn batches_never_cross_an_epoch_and_validation_follows_each_and_the_end() {
    let mut fixture = Fixture::new(|config| {
        config.schedule.validation_rows = 40;
        config.schedule.max_steps = Some(Step(4));
    });
    fixture.join(1);
    let mut tasks = fixture.tasks();
    let mut plans = Vec::new();
    while let Some((_, Task { plan, .. })) = tasks.first() {
        plans.push((plan.pass, plan.offset, plan.rows));
        tasks = fixture.finish(&tasks);
    }
    let train = |epoch| Pass::Train { epoch };
    let validation = [(Pass::Validate, 0, 39), (Pass::Validate, 39, 1)];
    let first_epoch = [(train(0), 0, 39), (train(0), 39, 39), (train(0), 78, 22)];
    assert_eq!(plans, [&first_epoch[..], &validation, &[(train(1), 0, 39)], &validation].concat());
    assert_eq!(fixture.coordinator.activity(), Activity::Finished);
}

#[test]
fn a_late_member_gets_no_shards_until_it_answers() {
    let mut fixture = Fixture::new(|_| ()).with_workers(&[1, 2]);
    let first = fixture.tasks();
    fixture.coordinator.handle_answer(WorkerId(1), first[0].1, Duration::ZERO, fixture.now);
    fixture.wait(TIMERS.steal, &[]);
    let stolen = fixture.tasks();
    assert_eq!(assignments(&stolen), [(1, 4, 8)]);
    let second = fixture.finish(&stolen);
    assert_eq!(assignments(&second), [(1, 0, 8)]);
    fixture.coordinator.handle_answer(WorkerId(2), first[1].1, Duration::ZERO, fixture.now);
    assert_eq!(assignments(&fixture.finish(&second)), [(1, 0, 4), (2, 4, 8)]);
}

#[test]
fn a_joiner_rescues_a_step_that_no_member_can_finish() {
    let mut fixture = Fixture::new(|_| ()).with_workers(&[1]);
    fixture.wait(SECOND, &[]);
    fixture.tasks();
    fixture.join(2);
    assert_eq!(assignments(&fixture.tasks()), [(2, 0, 8)]);
}

#[test]
fn every_kind_of_silence_has_its_own_deadline() {
    let mut fixture = Fixture::new(|_| ()).with_workers(&[1, 2]);
    fixture.coordinator.register_worker(WorkerId(3)).unwrap();
    fixture.coordinator.register_worker(WorkerId(4)).unwrap();
    fixture.coordinator.handle_connect(WorkerId(4), false).unwrap();
    let deadlines = [
        (1, TIMERS.eviction, EvictionReason::Silent(TIMERS.eviction)),
        (3, TIMERS.launch, EvictionReason::NeverConnected(TIMERS.launch)),
        (4, TIMERS.prepare, EvictionReason::NeverReady(TIMERS.prepare)),
        (2, TIMERS.answer, EvictionReason::Unanswered(TIMERS.answer)),
    ];
    let start = fixture.now;
    for (worker, deadline, reason) in deadlines {
        fixture.wait(start + deadline - fixture.now, &[2]);
        assert!(!fixture.saw(Action::Evicted(WorkerId(worker), reason)));
        fixture.wait(SECOND, &[2]);
        assert!(fixture.saw(Action::Evicted(WorkerId(worker), reason)));
    }
}

#[test]
fn a_coordinator_that_was_frozen_evicts_nobody() {
    let mut fixture = Fixture::new(|_| ()).with_workers(&[1, 2]);
    fixture.coordinator.handle_timeout(fixture.now + 3600 * SECOND);
    assert_eq!(fixture.snapshots().len(), 2);
}

#[test]
fn the_first_step_waits_for_the_expected_workers_but_not_for_ever() {
    let mut fixture = Fixture::new(|_| ());
    fixture.coordinator.set_expected_workers(2, fixture.now);
    fixture.join(1);
    fixture.wait(TIMERS.first_step - SECOND, &[1]);
    assert!(matches!(
        fixture.coordinator.activity(),
        Activity::Waiting(WaitReason::FirstWorkers { have: 1, expected: 2, .. })
    ));
    fixture.wait(SECOND, &[1]);
    assert_eq!(assignments(&fixture.tasks()), [(1, 0, 8)]);
}

#[test]
fn a_non_finite_piece_evicts_its_sender_unless_it_repeats() {
    for repeats in [false, true] {
        let mut fixture = Fixture::new(|_| ()).with_workers(&[1, 2]);
        let (_, bad) = fixture.tasks()[1];
        fixture.coordinator.handle_non_finite(WorkerId(2), bad, fixture.now);
        fixture.coordinator.handle_non_finite(WorkerId(2), bad, fixture.now);
        let again = fixture.tasks();
        assert!(assignments(&again) == [(1, 0, 8)] && fixture.saw(Action::Close(bad.plan.round_id)));
        if repeats {
            fixture.coordinator.handle_non_finite(WorkerId(1), again[0].1, fixture.now);
        } else {
            fixture.finish(&again);
        }
        assert_eq!(fixture.saw(Action::Diverged(again[0].1.plan, again[0].1.shards)), repeats);
        assert_eq!(
            fixture.saw(Action::Evicted(WorkerId(2), EvictionReason::NonFinite(bad.shards))),
            !repeats
        );
    }
}

#[test]
fn a_hold_abandons_the_step_under_way() {
    let mut fixture = Fixture::new(|_| ()).with_workers(&[1]);
    let first = fixture.tasks();
    fixture.coordinator.set_hold(Some(Step(0)), fixture.now);
    assert!(fixture.finish(&first).is_empty());
    assert_eq!(fixture.coordinator.activity(), Activity::Held);
    fixture.coordinator.set_hold(None, fixture.now);
    assert_eq!(fixture.tasks()[0].1.plan.version, Step(0));
}

#[test]
fn a_pace_spaces_the_steps_until_it_is_lifted() {
    let mut fixture = Fixture::new(|_| ()).with_workers(&[1]);
    fixture.coordinator.set_pace(Some(0.5), fixture.now);
    let first = fixture.tasks();
    assert!(fixture.finish(&first).is_empty());
    fixture.wait(SECOND, &[1]);
    assert!(fixture.tasks().is_empty());
    fixture.wait(SECOND, &[1]);
    let second = fixture.tasks();
    assert!(fixture.finish(&second).is_empty());
    fixture.coordinator.set_pace(None, fixture.now);
    assert_eq!(fixture.tasks()[0].1.plan.version, Step(2));
}

#[test]
fn without_stealing_a_step_waits_for_a_late_member_until_its_eviction() {
    let mut fixture = Fixture::new(|config| config.work_stealing = false).with_workers(&[1, 2]);
    let first = fixture.tasks();
    fixture.coordinator.handle_answer(WorkerId(1), first[0].1, Duration::ZERO, fixture.now);
    fixture.wait(TIMERS.eviction, &[1]);
    assert!(fixture.tasks().is_empty() && fixture.coordinator.is_stalled());
    fixture.wait(SECOND, &[1]);
    assert_eq!(assignments(&fixture.tasks()), [(1, 4, 8)]);
}

#[test]
fn a_run_that_waits_for_replacements_waits_after_a_failure_but_not_after_a_leave() {
    let mut fixture = Fixture::new(|config| config.waits_for_replacements = true).with_workers(&[1, 2, 3]);
    fixture.coordinator.handle_departure(WorkerId(1), Cause::Leave, fixture.now);
    assert_eq!(fixture.coordinator.activity(), Activity::Running);
    for (failed, replaced) in [(2, true), (3, false)] {
        fixture.coordinator.handle_departure(WorkerId(failed), Cause::Failure, fixture.now);
        assert_eq!(
            fixture.coordinator.activity(),
            Activity::Waiting(WaitReason::Replacement { have: 1, had: 2 })
        );
        if replaced {
            fixture.join(4)
        } else {
            fixture.coordinator.accept_losses(fixture.now)
        }
        assert_eq!(fixture.coordinator.activity(), Activity::Running);
    }
}

fn commits(fixture: &Fixture) -> Vec<Commit> {
    fixture
        .seen
        .iter()
        .filter_map(|action| if let Action::Commit(commit) = action { Some(*commit) } else { None })
        .collect()
}

#[test]
fn under_linear_scaling_a_resize_ramps_from_the_rate_in_force_and_a_death_keeps_the_plan() {
    let scaling = ScalingSpec::Linear { reference_workers: 1, warmup_steps: 4 };
    let mut fixture = Fixture::new(|config| {
        config.schedule.scaling = scaling;
        config.schedule.rows = 10_000;
    })
    .with_workers(&[1]);
    let mut tasks = fixture.tasks();
    for step in 1..=8 {
        match step {
            1 => [2, 3].into_iter().for_each(|worker| fixture.join(worker)),
            3 => fixture.coordinator.handle_departure(WorkerId(3), Cause::Failure, fixture.now),
            _ => {}
        }
        tasks.extend(fixture.tasks());
        tasks = fixture.finish(&tasks);
    }
    let steps: Vec<_> = commits(&fixture).iter().map(|commit| (commit.plan.rows, commit.plan.lr)).collect();
    assert_eq!(steps[..4], [(39, 0.5), (117, 0.75), (117, 1.0), (78, 1.0)]);
    assert!(steps[4..].iter().all(|step| *step == (78, 1.0)));
    assert_eq!(
        fixture.snapshots().iter().map(|snapshot| snapshot.scaled_lr).collect::<Vec<_>>(),
        [0.5, 1.0, 1.5, 1.0]
    );
}

#[test]
fn where_the_steps_are_unknown_a_schedule_follows_the_samples() {
    let rates = |workers: &[u32], max_steps| {
        let mut fixture = Fixture::new(|config| {
            config.schedule = Schedule { rows: 40, batch_size: 10, max_steps, ..config.schedule };
            config.schedule.scaling = ScalingSpec::Linear { reference_workers: 1, warmup_steps: 0 };
            config.optimizer.schedule =
                Some(ScheduleSpec { decay: Decay::Cosine { eta_min: 0.0 }, warmup_steps: 0 });
        })
        .with_workers(workers);
        let mut tasks = fixture.tasks();
        while !tasks.is_empty() {
            tasks = fixture.finish(&tasks);
        }
        commits(&fixture).iter().map(|commit| commit.plan.lr / workers.len() as f64).collect::<Vec<_>>()
    };
    let every_second: Vec<f64> = rates(&[1], None).into_iter().step_by(2).collect();
    assert_eq!(every_second[2], 0.25);
    assert_eq!(rates(&[1, 2], None), every_second);
    assert_eq!(rates(&[1], Some(Step(4))), every_second);
}

/// Returns each task's worker and batch offset.
fn batches(tasks: &[(WorkerId, Task)]) -> Vec<(u32, u64)> {
    tasks.iter().map(|(worker, task)| (worker.0, task.plan.offset)).collect()
}

#[test]
fn under_async_a_slow_members_batch_still_counts_and_the_epochs_end_waits_for_it() {
    let mut fixture = Fixture::new(|config| config.schedule.sync = SyncSpec::Async).with_workers(&[1, 2]);
    let first = fixture.tasks();
    assert_eq!(batches(&first), [(1, 0), (2, 39)]);
    let last = fixture.finish(&first[1..]);
    assert_eq!(batches(&last), [(2, 78)]);
    assert!(fixture.finish(&last).is_empty());
    assert_eq!(fixture.coordinator.unfinished_batches(), [0]);
    assert_eq!(batches(&fixture.finish(&first[..1])), [(1, 0), (2, 39)]);
    let slow = commits(&fixture)[2];
    assert_eq!((slow.position.epoch, slow.staleness, slow.forecast_steps), (1, 2, 1));
}

#[test]
fn under_bounded_a_gradient_that_is_too_old_is_refused_and_its_batch_done_again() {
    let mut fixture = Fixture::new(|config| config.schedule.sync = SyncSpec::Bounded { staleness: 1 })
        .with_workers(&[1, 2, 3]);
    let first = fixture.tasks();
    assert_eq!(batches(&first), [(1, 0), (2, 39)]);
    let third = fixture.finish(&first[1..]);
    fixture.finish(&third);
    let again = fixture.finish(&first[..1]);
    assert_eq!(
        (batches(&again), again[0].1.plan.version, commits(&fixture).len()),
        (vec![(1, 0)], Step(2), 2)
    );
}
