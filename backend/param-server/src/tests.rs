//! Drives one server by hand, as the engine and a worker would.

use std::time::Duration;

use shoal_buffers::{BufferPool, Frame};
use shoal_protocol::*;

use crate::*;

const WORKER: WorkerId = WorkerId(1);
const ROUND: RoundId = RoundId { incarnation: Incarnation(1), round: 1 };
const ONE_SHARD: Summation = Summation { shards: 1, along_tree: true };

/// A server with two blocks of one weight each, which start at zero. Under SGD, a commit at the rate 1 leaves minus the
/// gradient in each.
struct Fixture {
    server: SliceServer,
    pool: BufferPool,
    plan: RoundPlan,
}

impl Fixture {
    fn unopened(summation: Summation, momentum: f64) -> Self {
        let layout: BlockLayout = vec![LayerSize { name: "layer".into(), values: 1 }; 2].into();
        let pool = BufferPool::new(&layout, 0);
        let rule = UpdateRule::Sgd(SgdSpec { momentum, ..SgdSpec::default() });
        let server = SliceServer::new(SliceConfig {
            layout,
            optimizer: OptimizerSpec { rule, clip_norm: Some(1.0), schedule: None },
            is_for_replicas: false,
            codec: Codec::None,
            pool: pool.clone(),
            helpers: Default::default(),
        });
        let plan = RoundPlan {
            round_id: ROUND,
            version: Step(0),
            pass: Pass::Train { epoch: 0 },
            offset: 0,
            rows: 1,
            lr: 1.0,
            summation,
        };
        let mut fixture = Self { server, pool, plan };
        fixture.order(ToParamServer::Load { incarnation: ROUND.incarnation, blocks: 0..2, step: Step(0) });
        for _ in 0..2 {
            let tensors = vec![fixture.pool.copy(&[0.0]), fixture.pool.copy(&[0.0])];
            fixture.server.handle_order(Frame { message: ToParamServer::State, tensors }).unwrap();
        }
        fixture
    }

    fn new(summation: Summation) -> Self {
        let mut fixture = Self::unopened(summation, 0.0);
        fixture.order(ToParamServer::Open(fixture.plan));
        fixture
    }

    fn order(&mut self, order: ToParamServer) {
        self.server.handle_order(order.into()).unwrap();
    }

    /// `gradients` has one value for each shard of the round.
    fn push(&mut self, shards: ShardRange, block: usize, gradients: &[f32]) {
        let sum = |piece: ShardRange| tree_sum(&gradients[piece.start as usize..piece.end as usize]);
        let tensors = self.plan.summation.pieces(shards).map(|piece| self.pool.copy(&[sum(piece)])).collect();
        let message = FromWorker::Push { round_id: self.plan.round_id, shards, block };
        self.server.handle_worker_frame(WORKER, Frame { message, tensors });
    }

    fn answer(&mut self, shards: ShardRange) {
        let loss = |piece: ShardRange| LossSum { loss: 1.0, weight: piece.len().into() };
        let answer = TaskAnswer {
            task: Task { plan: self.plan, shards },
            losses: self.plan.summation.pieces(shards).map(loss).collect(),
            outcomes: Vec::new(),
            notes: Vec::new(),
            busy: Duration::ZERO,
            stats: WorkerStats::default(),
        };
        self.server.handle_worker_frame(WORKER, FromWorker::Answer(answer).into());
    }

    /// Pushes both blocks and answers. Returns the server's last report.
    fn do_task(&mut self, shards: ShardRange, gradients: &[f32]) -> Option<FromParamServer> {
        self.push(shards, 1, gradients);
        self.push(shards, 0, gradients);
        self.answer(shards);
        self.reports().pop()
    }

    fn reports(&mut self) -> Vec<FromParamServer> {
        let report =
            |output| if let SliceOutput::ToEngine(frame) = output { Some(frame.message) } else { None };
        std::iter::from_fn(|| self.server.poll_output()).filter_map(report).collect()
    }

    fn commit(&mut self, lr: f64, forecast_steps: u64) -> Result<(), NonFiniteUpdate> {
        let commit = ToParamServer::Commit { round_id: ROUND, step: Step(1), lr, clip: 1.0, forecast_steps };
        self.server.handle_order(commit.into())
    }

    fn weights(&mut self, forecast: bool) -> Vec<f32> {
        self.order(ToParamServer::Send { worker: WORKER, round_id: ROUND, forecast });
        let weight = |output| {
            if let SliceOutput::ToWorker(_, frame) = output { Some(frame.tensors[0][0]) } else { None }
        };
        std::iter::from_fn(|| self.server.poll_output()).filter_map(weight).collect()
    }
}

fn tree_sum(values: &[f32]) -> f32 {
    match values.split_at(values.len().next_power_of_two() / 2) {
        ([], [value]) => *value,
        (left, right) => tree_sum(left) + tree_sum(right),
    }
}

#[test]
fn any_order_of_overlapping_and_broken_off_pushes_gives_the_tree_sum() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let count = rng.u32(1..20);
        let gradients: Vec<f32> = (0..count).map(|_| (rng.f32() - 0.5) * 10f32.powi(rng.i32(0..6))).collect();
        let mut fixture = Fixture::new(Summation { shards: count, along_tree: true });
        let (loss, norms) = loop {
            let start = rng.u32(..count);
            let shards = ShardRange::new(start, rng.u32(start..count.min(start + 6)) + 1);
            if rng.bool() {
                fixture.push(shards, 1, &gradients);
            } else if let Some(FromParamServer::Ready { loss, squared_norms, .. }) =
                fixture.do_task(shards, &gradients)
            {
                break (loss, squared_norms);
            }
        };
        fixture.commit(1.0, 0).unwrap();
        assert_eq!(loss.weight, f64::from(count));
        assert_eq!(norms, [f64::from(tree_sum(&gradients)).powi(2); 2]);
        assert_eq!(fixture.weights(false), [-tree_sum(&gradients) * (1.0 / count as f32); 2]);
    }
}

#[test]
fn off_the_tree_adjacent_ranges_are_added_once_each() {
    let mut fixture = Fixture::new(Summation { shards: 8, along_tree: false });
    for (start, end, is_ready) in [(3, 6, false), (6, 8, false), (3, 6, false), (0, 3, true)] {
        let report = fixture.do_task(ShardRange::new(start, end), &[1.0; 8]);
        assert_eq!(matches!(report, Some(FromParamServer::Ready { .. })), is_ready);
    }
    fixture.commit(1.0, 0).unwrap();
    assert_eq!(fixture.weights(false), [-1.0; 2]);
}

#[test]
fn only_a_whole_push_for_the_open_round_counts_and_it_is_applied_once() {
    let mut fixture = Fixture::new(ONE_SHARD);
    let all = ONE_SHARD.root();
    for old_round in [RoundId { incarnation: Incarnation(0), ..ROUND }, RoundId { round: 0, ..ROUND }] {
        fixture.plan.round_id = old_round;
        assert!(matches!(
            fixture.do_task(all, &[1.0]),
            Some(FromParamServer::Received { counted: false, .. })
        ));
    }
    fixture.plan.round_id = ROUND;
    fixture.push(all, 2, &[2.0]);
    fixture.push(all, 1, &[2.0]);
    fixture.answer(all);
    assert!(matches!(
        fixture.reports()[..],
        [FromParamServer::Malformed(WORKER), FromParamServer::Malformed(WORKER)]
    ));

    assert!(matches!(fixture.do_task(all, &[2.0]), Some(FromParamServer::Ready { .. })));
    fixture.commit(1.0, 0).unwrap();
    fixture.commit(1.0, 0).unwrap();
    assert_eq!(fixture.weights(false), [-2.0; 2]);
}

#[test]
fn a_push_that_overtakes_its_plan_waits_for_it() {
    let mut fixture = Fixture::unopened(ONE_SHARD, 0.0);
    assert!(fixture.do_task(ONE_SHARD.root(), &[1.0]).is_none());
    fixture.order(ToParamServer::Open(fixture.plan));
    assert!(matches!(
        fixture.reports()[..],
        [FromParamServer::Received { counted: true, .. }, FromParamServer::Ready { .. }]
    ));
}

#[test]
fn one_block_that_is_not_finite_voids_what_was_added_before_it() {
    let mut fixture = Fixture::new(ONE_SHARD);
    fixture.push(ONE_SHARD.root(), 1, &[1e30]);
    fixture.push(ONE_SHARD.root(), 0, &[f32::NAN]);
    assert!(matches!(fixture.reports()[..], [FromParamServer::NonFinite { worker: WORKER, .. }]));
    assert!(matches!(
        fixture.do_task(ONE_SHARD.root(), &[1.0]),
        Some(FromParamServer::Received { counted: false, .. })
    ));
}

#[test]
fn each_block_shows_the_shards_that_it_awaits() {
    let mut fixture = Fixture::new(Summation { shards: 8, along_tree: true });
    fixture.push(ShardRange::new(3, 6), 1, &[1.0; 8]);
    fixture.order(ToParamServer::Describe(RequestId(0)));
    let Some(FromParamServer::Blocks { blocks, .. }) = fixture.reports().pop() else {
        panic!("no description")
    };
    let shown: Vec<_> = blocks.iter().map(|block| (block.priority, block.expected, block.received)).collect();
    assert_eq!(shown, [(0, 8, 0), (1, 8, 3)]);
}

#[test]
fn a_forecast_repeats_the_last_update_as_far_as_momentum_does() {
    for (forecast_steps, forecast) in [(0, -4.0), (1, -6.0), (2, -7.0)] {
        let mut fixture = Fixture::unopened(ONE_SHARD, 0.5);
        fixture.order(ToParamServer::Open(fixture.plan));
        fixture.do_task(ONE_SHARD.root(), &[4.0]);
        fixture.commit(1.0, forecast_steps).unwrap();
        assert_eq!(fixture.weights(true)[0], forecast);
        assert_eq!(fixture.weights(false)[0], -4.0);
    }
}

#[test]
fn an_update_that_overflows_in_one_block_leaves_the_old_weights_in_all() {
    let mut fixture = Fixture::new(ONE_SHARD);
    fixture.push(ONE_SHARD.root(), 1, &[1e30]);
    fixture.do_task(ONE_SHARD.root(), &[1.0]);
    assert_eq!(fixture.commit(1e30, 0), Err(NonFiniteUpdate(Step(1))));
    assert_eq!(fixture.weights(false), [0.0; 2]);
}
