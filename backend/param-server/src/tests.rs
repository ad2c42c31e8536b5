use shoal_model::Optimizer;
use shoal_protocol::*;
use shoal_wire::Pool;

use crate::*;

const PLAN: Plan = Plan {
    stamp: Stamp { incarnation: Incarnation(1), round: 1 },
    version: Step(0),
    pass: Pass::Train { epoch: 0 },
    offset: 0,
    rows: 1,
    lr: 1.0,
    summation: Summation { shards: 1, along_tree: true },
};

/// One weight, from zero, under plain SGD: a commit at rate 1 leaves minus the gradient in it.
fn server(summation: Summation) -> ParamServer {
    let mut server = ParamServer::new(&[0.0], Optimizer::new(UpdateRule::Sgd(SgdSpec::default()), 1));
    server.open(Plan { summation, ..PLAN });
    server
}

fn tree(values: &[f32]) -> f32 {
    match values.split_at(values.len().next_power_of_two() / 2) {
        ([], [value]) => *value,
        (left, right) => tree(left) + tree(right),
    }
}

fn push(
    server: &mut ParamServer,
    summation: Summation,
    task: Task,
    values: &[f32],
) -> Result<Pushed, PushError> {
    let piece = |shards: ShardRange| {
        let mut gradient = Pool::new(1).take();
        gradient[0] = tree(&values[shards.start as usize..shards.end as usize]);
        (Score { loss: 1.0, correct: shards.len().into() }, gradient)
    };
    let (scores, gradients): (Vec<_>, _) = summation.pieces(task.shards).map(piece).unzip();
    server.push(task, &scores, gradients)
}

#[test]
fn any_order_of_overlapping_pushes_gives_the_tree_sum() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let summation = Summation { shards: rng.u32(1..20), along_tree: true };
        let values: Vec<f32> =
            (0..summation.shards).map(|_| (rng.f32() - 0.5) * 10f32.powi(rng.i32(0..6))).collect();
        let mut server = server(summation);
        loop {
            let start = rng.u32(..summation.shards);
            let shards = ShardRange::new(start, rng.u32(start..summation.shards.min(start + 6)) + 1);
            if push(&mut server, summation, Task { plan: PLAN, shards }, &values) == Ok(Pushed::Ready) {
                break;
            }
        }
        assert_eq!(
            server.commit(PLAN.stamp, Step(1), 1.0, 1.0).unwrap().correct,
            u64::from(summation.shards)
        );
        assert_eq!(server.weights()[0], -tree(&values));
    }
}

#[test]
fn off_the_tree_adjacent_ranges_are_added_once_each() {
    let summation = Summation { shards: 8, along_tree: false };
    let mut server = server(summation);
    for (start, end, expected) in
        [(3, 6, Pushed::Held), (6, 8, Pushed::Held), (3, 6, Pushed::Held), (0, 3, Pushed::Ready)]
    {
        let task = Task { plan: PLAN, shards: ShardRange::new(start, end) };
        assert_eq!(push(&mut server, summation, task, &[1.0; 8]), Ok(expected));
    }
    server.commit(PLAN.stamp, Step(1), 1.0, 1.0).unwrap();
    assert_eq!(server.weights()[0], -8.0);
}

#[test]
fn only_a_sound_push_for_the_open_round_counts_and_it_is_applied_once() {
    let summation = Summation { shards: 1, along_tree: true };
    let (mut server, task) = (server(summation), Task { plan: PLAN, shards: summation.root() });
    for stamp in [Stamp { incarnation: Incarnation(0), ..PLAN.stamp }, Stamp { round: 0, ..PLAN.stamp }] {
        let late = Task { plan: Plan { stamp, ..PLAN }, ..task };
        assert_eq!(push(&mut server, summation, late, &[1.0]), Ok(Pushed::Stale));
    }
    assert_eq!(push(&mut server, summation, task, &[f32::NAN]), Err(PushError::NonFinite));
    assert_eq!(server.push(task, &[Score::default()], Vec::new()), Err(PushError::Malformed));
    assert_eq!(server.commit(PLAN.stamp, Step(1), 1.0, 1.0), Err(CommitError::NotReady));

    let before = server.weights().clone();
    assert_eq!(push(&mut server, summation, task, &[2.0]), Ok(Pushed::Ready));
    assert!(server.commit(PLAN.stamp, Step(1), 1.0, 1.0).is_ok());
    assert_eq!(server.commit(PLAN.stamp, Step(1), 1.0, 1.0), Err(CommitError::NotReady));
    assert_eq!((before[0], server.weights()[0]), (0.0, -2.0));
}

#[test]
fn a_forecast_repeats_the_last_update_as_far_as_momentum_does() {
    let optimizer = Optimizer::new(UpdateRule::Sgd(SgdSpec { momentum: 0.5, ..SgdSpec::default() }), 1);
    let server = ParamServer::new(&[10.0], optimizer);
    assert_eq!([0, 1, 2].map(|steps| server.forecast(&[6.0], steps)[0]), [10.0, 12.0, 13.0]);
}

#[test]
fn an_update_that_overflows_leaves_the_old_weights() {
    let summation = Summation { shards: 1, along_tree: true };
    let mut server = server(summation);
    push(&mut server, summation, Task { plan: PLAN, shards: summation.root() }, &[1e30]).unwrap();
    assert_eq!(server.commit(PLAN.stamp, Step(1), 1e30, 1.0), Err(CommitError::NonFinite(Step(1))));
    assert_eq!(server.weights()[0], 0.0);
}
