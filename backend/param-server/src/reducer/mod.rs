//! Sums the workers' gradients for a range of blocks, one round at a time. It knows nothing of weights.

mod lazy_sum;
mod round;
mod tree_sum;

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    ops::Range,
    sync::Arc,
};

pub use lazy_sum::LazySum;
pub use round::RoundSum;
use round::{Rejection, Round};
use shoal_buffers::{Buffer, Frame, FromWorkerFrame, decompress};
use shoal_protocol::{
    FromWorker, Incarnation, LossSum, Pass, RoundId, RoundPlan, ShardRange, Task, TaskAnswer, WorkerId,
};

pub use tree_sum::TreeSum;

use crate::SliceConfig;

/// Each of these is reported to the engine as the `FromParamServer` message of the same name.
pub enum ReducerEvent {
    Received { worker: WorkerId, answer: TaskAnswer, counted: bool },
    NonFinite { worker: WorkerId, task: Task },
    Malformed(WorkerId),
    Ready { round_id: RoundId, loss: LossSum, squared_norms: Vec<f64> },
}

/// How far one block's sum has come in the oldest open training round.
#[derive(Default)]
pub struct BlockProgress {
    pub expected_shards: u32,
    pub received_shards: u32,
}

pub struct Reducer {
    config: Arc<SliceConfig>,
    blocks: Range<usize>,
    rounds: BTreeMap<RoundId, Round>,
    last_opened: RoundId,
    /// The frames of rounds that are not open yet. A worker's push can overtake the engine's order to open its round,
    /// since they come over different links.
    early_frames: Vec<(WorkerId, FromWorkerFrame)>,
    bytes_received: u64,
    events: VecDeque<ReducerEvent>,
}

impl Reducer {
    pub fn new(config: Arc<SliceConfig>) -> Self {
        Self {
            config,
            blocks: 0..0,
            rounds: BTreeMap::new(),
            last_opened: RoundId::default(),
            early_frames: Vec::new(),
            bytes_received: 0,
            events: VecDeque::new(),
        }
    }

    /// Drops every open round. From now on the reducer sums these blocks, for the rounds of this incarnation.
    pub fn reset(&mut self, incarnation: Incarnation, blocks: Range<usize>) {
        self.blocks = blocks;
        // Within an incarnation, an answer to a round that has been opened must not seem to be early.
        self.last_opened = self.last_opened.max(RoundId { incarnation, round: 0 });
        self.rounds.clear();
    }

    pub fn poll_event(&mut self) -> Option<ReducerEvent> {
        self.events.pop_front()
    }

    pub fn open(&mut self, plan: RoundPlan) {
        self.last_opened = plan.round_id;
        self.rounds.insert(plan.round_id, Round::new(plan, self.blocks.len()));
        for (worker, frame) in mem::take(&mut self.early_frames) {
            self.handle_frame(worker, frame);
        }
    }

    pub fn close(&mut self, round_id: RoundId) {
        self.rounds.remove(&round_id);
    }

    /// Closes a round, and returns its sum if it was a training round and every shard had arrived.
    pub fn take_sum(&mut self, round_id: RoundId) -> Option<RoundSum> {
        self.rounds.remove(&round_id)?.into_sum()
    }

    /// Drops what a worker that has left sent for rounds that are not open yet.
    pub fn forget(&mut self, worker: WorkerId) {
        self.early_frames.retain(|(sender, _)| *sender != worker);
    }

    /// Takes a worker's `Push` or `Answer`.
    pub fn handle_frame(&mut self, worker: WorkerId, frame: FromWorkerFrame) {
        match frame.message {
            FromWorker::Push { round_id, .. } if round_id > self.last_opened => {
                self.early_frames.push((worker, frame))
            }
            FromWorker::Answer(ref answer) if answer.task.plan.round_id > self.last_opened => {
                self.early_frames.push((worker, frame));
            }
            FromWorker::Push { round_id, shards, block } => {
                let Frame { tensors, .. } = frame;
                self.handle_push(worker, round_id, shards, block, tensors);
            }
            FromWorker::Answer(answer) => self.handle_answer(worker, answer),
            _ => self.events.push_back(ReducerEvent::Malformed(worker)),
        }
    }

    fn handle_push(
        &mut self,
        worker: WorkerId,
        round_id: RoundId,
        shards: ShardRange,
        block: usize,
        compressed: Vec<Buffer>,
    ) {
        self.bytes_received += compressed.iter().map(Buffer::bytes).sum::<u64>();
        let Some(round) = self.rounds.get_mut(&round_id).filter(|round| !round.is_ready()) else { return };
        if !self.blocks.contains(&block) {
            return self.reject(worker, round_id, shards, Rejection::Malformed);
        }
        let SliceConfig { layout, codec, pool, helpers, .. } = &*self.config;
        let values = layout.values(block).len();
        let gradients: Option<Vec<Buffer>> =
            compressed.into_iter().map(|tensor| decompress(*codec, tensor, values, pool)).collect();
        // The last addition is always put off until the update. With helpers more are, since those threads share them.
        let max_unadded = 2 * helpers.size();
        let outcome = match gradients {
            Some(gradients) => round.add_gradients(shards, block - self.blocks.start, gradients, max_unadded),
            None => Err(Rejection::Malformed),
        };
        match outcome {
            Ok(()) => self.report_if_ready(round_id),
            Err(rejection) => self.reject(worker, round_id, shards, rejection),
        }
    }

    fn handle_answer(&mut self, worker: WorkerId, answer: TaskAnswer) {
        let Task { plan: RoundPlan { round_id, .. }, shards } = answer.task;
        let round = self.rounds.get_mut(&round_id).filter(|round| !round.is_ready());
        let outcome = round.map(|round| round.add_losses(shards, &answer.losses));
        if let Some(Err(rejection)) = outcome {
            self.reject(worker, round_id, shards, rejection);
            if rejection == Rejection::Malformed {
                return;
            }
        }
        self.events.push_back(ReducerEvent::Received { worker, answer, counted: outcome == Some(Ok(())) });
        self.report_if_ready(round_id);
    }

    fn reject(&mut self, worker: WorkerId, round_id: RoundId, shards: ShardRange, rejection: Rejection) {
        let event = match rejection {
            Rejection::Malformed => ReducerEvent::Malformed(worker),
            Rejection::NonFinite => {
                // Other blocks of the same result may have been added already, so the whole round is lost.
                let round = self.rounds.remove(&round_id).expect("only an open round rejects a result");
                ReducerEvent::NonFinite { worker, task: Task { plan: round.plan(), shards } }
            }
        };
        self.events.push_back(event);
    }

    fn report_if_ready(&mut self, round_id: RoundId) {
        let Some(round) = self.rounds.get_mut(&round_id) else { return };
        let Some(loss) = round.mark_ready_if_complete() else { return };
        let mut squared_norms = Vec::new();
        if self.config.optimizer.clip_norm.is_some() {
            squared_norms =
                round.squared_norms(&self.config.helpers, self.config.useful_helpers(self.blocks.clone()));
        }
        self.events.push_back(ReducerEvent::Ready { round_id, loss, squared_norms });
    }

    pub fn bytes_received(&self) -> u64 {
        self.bytes_received
    }

    pub fn progress(&self, block: usize) -> BlockProgress {
        let oldest = self.rounds.values().find(|round| round.plan().pass != Pass::Validate);
        oldest.map_or_else(BlockProgress::default, |round| BlockProgress {
            expected_shards: round.plan().summation.shards,
            received_shards: round.received_shards(block - self.blocks.start),
        })
    }
}
