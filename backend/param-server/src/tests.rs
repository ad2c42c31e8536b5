use std::time::Duration;

use shoal_protocol::*;
use shoal_wire::{Frame, Pool};

use crate::{Slice, *};

const WORKER: WorkerId = WorkerId(1);
const STAMP: Stamp = Stamp { incarnation: Incarnation(1), round: 1 };
const ONE: Summation = Summation { shards: 1, along_tree: true };

/// Two blocks of one weight, from zero, under SGD: a commit at rate 1 leaves minus the gradient in each.
struct Rig {
    slice: Slice,
    pool: Pool,
    plan: Plan,
}

impl Rig {
    fn unopened(summation: Summation, momentum: f64) -> Self {
        let layout: Layout = vec![Layer { name: "layer".into(), values: 1 }; 2].into();
        let (pool, rule) =
            (Pool::new(&layout, 0), UpdateRule::Sgd(SgdSpec { momentum, ..SgdSpec::default() }));
        let optimizer = OptimizerSpec { rule, clip_norm: Some(1.0), schedule: None };
        let slice = Slice::new(Setup {
            groups: Vec::new(),
            layout,
            optimizer,
            codec: Codec::None,
            pool: pool.clone(),
            crew: Default::default(),
        });
        let plan = Plan {
            stamp: STAMP,
            version: Step(0),
            pass: Pass::Train { epoch: 0 },
            offset: 0,
            rows: 1,
            lr: 1.0,
            summation,
        };
        let mut rig = Self { slice, pool, plan };
        rig.order(ToServer::Load { incarnation: STAMP.incarnation, blocks: 0..2, step: Step(0) });
        for _ in 0..2 {
            let tensors = vec![rig.pool.copy(&[0.0]), rig.pool.copy(&[0.0])];
            rig.slice.obey(Frame { message: ToServer::State, tensors }).unwrap();
        }
        rig
    }

    fn new(summation: Summation) -> Self {
        let mut rig = Self::unopened(summation, 0.0);
        rig.order(ToServer::Open(rig.plan));
        rig
    }

    fn order(&mut self, order: ToServer) {
        self.slice.obey(order.into()).unwrap();
    }

    fn push(&mut self, shards: ShardRange, block: usize, values: &[f32]) {
        let piece =
            |piece: ShardRange| self.pool.copy(&[tree(&values[piece.start as usize..piece.end as usize])]);
        let tensors = self.plan.summation.pieces(shards).map(piece).collect();
        self.slice.hear(
            WORKER,
            Frame { message: FromWorker::Push { stamp: self.plan.stamp, shards, block }, tensors },
        );
    }

    fn answer(&mut self, shards: ShardRange) {
        let score = |piece: ShardRange| Score { loss: 1.0, weight: piece.len().into() };
        let (task, scores) =
            (Task { plan: self.plan, shards }, self.plan.summation.pieces(shards).map(score).collect());
        let answer = Answer {
            metrics: Vec::new(),
            task,
            scores,
            outcomes: Vec::new(),
            busy: Duration::ZERO,
            stats: WorkerStats::default(),
        };
        self.slice.hear(WORKER, FromWorker::Answer(answer).into());
    }

    /// Does a whole task, and gives the last report.
    fn task(&mut self, shards: ShardRange, values: &[f32]) -> Option<FromServer> {
        [1, 0].into_iter().for_each(|block| self.push(shards, block, values));
        self.answer(shards);
        self.reports().pop()
    }

    fn reports(&mut self) -> Vec<FromServer> {
        let report = |output| if let Output::Report(report) = output { Some(report.message) } else { None };
        std::iter::from_fn(|| self.slice.poll()).filter_map(report).collect()
    }

    fn commit(&mut self, lr: f64, ahead: u64) -> Result<(), Diverged> {
        self.slice.obey(
            ToServer::Commit { stamp: STAMP, step: Step(1), lr, rates: Vec::new(), clip: 1.0, ahead }.into(),
        )
    }

    fn weights(&mut self, forecast: bool) -> Vec<f32> {
        self.order(ToServer::Send { worker: WORKER, stamp: STAMP, forecast });
        let weight =
            |output| if let Output::Send(_, frame) = output { Some(frame.tensors[0][0]) } else { None };
        std::iter::from_fn(|| self.slice.poll()).filter_map(weight).collect()
    }
}

fn tree(values: &[f32]) -> f32 {
    match values.split_at(values.len().next_power_of_two() / 2) {
        ([], [value]) => *value,
        (left, right) => tree(left) + tree(right),
    }
}

#[test]
fn any_order_of_overlapping_and_broken_off_pushes_gives_the_tree_sum() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let count = rng.u32(1..20);
        let values: Vec<f32> = (0..count).map(|_| (rng.f32() - 0.5) * 10f32.powi(rng.i32(0..6))).collect();
        let mut rig = Rig::new(Summation { shards: count, along_tree: true });
        let (score, norms) = loop {
            let start = rng.u32(..count);
            let shards = ShardRange::new(start, rng.u32(start..count.min(start + 6)) + 1);
            if rng.bool() {
                rig.push(shards, 1, &values);
            } else if let Some(FromServer::Ready { score, squared_norms, .. }) = rig.task(shards, &values) {
                break (score, squared_norms);
            }
        };
        rig.commit(1.0, 0).unwrap();
        assert_eq!((score.weight, norms), (count.into(), vec![f64::from(tree(&values)).powi(2); 2]));
        assert_eq!(rig.weights(false), [-tree(&values) * (1.0 / count as f32); 2]);
    }
}

#[test]
fn off_the_tree_adjacent_ranges_are_added_once_each() {
    let mut rig = Rig::new(Summation { shards: 8, along_tree: false });
    for (start, end, ready) in [(3, 6, false), (6, 8, false), (3, 6, false), (0, 3, true)] {
        let report = rig.task(ShardRange::new(start, end), &[1.0; 8]);
        assert_eq!(matches!(report, Some(FromServer::Ready { .. })), ready);
    }
    rig.commit(1.0, 0).unwrap();
    assert_eq!(rig.weights(false), [-1.0; 2]);
}

#[test]
fn only_a_whole_push_for_the_open_round_counts_and_it_is_applied_once() {
    let mut rig = Rig::new(ONE);
    for stamp in [Stamp { incarnation: Incarnation(0), ..STAMP }, Stamp { round: 0, ..STAMP }] {
        rig.plan.stamp = stamp;
        assert!(matches!(rig.task(ONE.root(), &[1.0]), Some(FromServer::Received { counted: false, .. })));
    }
    rig.plan.stamp = STAMP;
    rig.push(ONE.root(), 2, &[2.0]);
    rig.push(ONE.root(), 1, &[2.0]);
    rig.answer(ONE.root());
    assert!(matches!(rig.reports()[..], [FromServer::Malformed(WORKER), FromServer::Malformed(WORKER)]));

    assert!(matches!(rig.task(ONE.root(), &[2.0]), Some(FromServer::Ready { .. })));
    (0..2).for_each(|_| rig.commit(1.0, 0).unwrap());
    assert_eq!(rig.weights(false), [-2.0; 2]);
}

#[test]
fn a_push_that_overtakes_its_plan_waits_for_it() {
    let mut rig = Rig::unopened(ONE, 0.0);
    assert!(rig.task(ONE.root(), &[1.0]).is_none());
    rig.order(ToServer::Open(rig.plan));
    assert!(matches!(
        rig.reports()[..],
        [FromServer::Received { counted: true, .. }, FromServer::Ready { .. }]
    ));
}

#[test]
fn one_block_that_is_not_finite_voids_what_was_merged_before_it() {
    let mut rig = Rig::new(ONE);
    rig.push(ONE.root(), 1, &[1e30]);
    rig.push(ONE.root(), 0, &[f32::NAN]);
    assert!(matches!(rig.reports()[..], [FromServer::NonFinite { worker: WORKER, .. }]));
    assert!(matches!(rig.task(ONE.root(), &[1.0]), Some(FromServer::Received { counted: false, .. })));
}

#[test]
fn each_block_shows_the_shards_that_it_awaits() {
    let mut rig = Rig::new(Summation { shards: 8, along_tree: true });
    rig.push(ShardRange::new(3, 6), 1, &[1.0; 8]);
    rig.order(ToServer::Describe(Ticket(0)));
    let Some(FromServer::Blocks { blocks, .. }) = rig.reports().pop() else { panic!("no description") };
    let shown: Vec<_> = blocks.iter().map(|block| (block.priority, block.expected, block.received)).collect();
    assert_eq!(shown, [(0, 8, 0), (1, 8, 3)]);
}

#[test]
fn a_forecast_repeats_the_last_update_as_far_as_momentum_does() {
    for (ahead, expected) in [(0, -4.0), (1, -6.0), (2, -7.0)] {
        let mut rig = Rig::unopened(ONE, 0.5);
        rig.order(ToServer::Open(rig.plan));
        rig.task(ONE.root(), &[4.0]);
        rig.commit(1.0, ahead).unwrap();
        assert_eq!((rig.weights(true)[0], rig.weights(false)[0]), (expected, -4.0));
    }
}

#[test]
fn an_update_that_overflows_in_one_block_leaves_the_old_weights_in_all() {
    let mut rig = Rig::new(ONE);
    rig.push(ONE.root(), 1, &[1e30]);
    rig.task(ONE.root(), &[1.0]);
    assert_eq!(rig.commit(1e30, 0), Err(Diverged(Step(1))));
    assert_eq!(rig.weights(false), [0.0; 2]);
}
