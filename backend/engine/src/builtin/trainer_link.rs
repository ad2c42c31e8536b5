//! The link to a GPU worker that is the fused trainer. It turns orders into frames, and the worker's frames into reports,
//! and it refuses any frame that no order asked for.

use std::{collections::VecDeque, mem, sync::Arc, time::Instant};

use shoal_buffers::{Buffer, Frame, FusedOrder, FusedReport, FusedStep, SharedValues, ToWorkerFrame};
use shoal_param_server::SliceConfig;
use shoal_protocol::{FromTrainer, LossSum, Step, ToTrainer, ToWorker};

#[derive(Default)]
pub struct TrainerLink {
    /// The reports that the worker owes, oldest first.
    owed: VecDeque<Owed>,
    /// The number of vectors in each block of the state.
    vectors: usize,
    /// The blocks that have arrived of the state that is being fetched.
    blocks: Vec<Vec<Buffer>>,
}

enum Owed {
    Steps { count: usize, ordered: Instant },
    State,
}

pub struct UnexpectedFrame;

impl TrainerLink {
    /// `step` is the engine's position.
    pub fn encode(
        &mut self,
        order: FusedOrder,
        step: Step,
        config: &SliceConfig,
        now: Instant,
    ) -> Vec<ToWorkerFrame> {
        let message = match order {
            FusedOrder::Load(blocks) => {
                self.vectors = blocks[0].len();
                let frame = |vectors: Vec<SharedValues>| Frame {
                    message: ToWorker::Fused(ToTrainer::Block(step)),
                    tensors: vectors.iter().map(|vector| Arc::new(config.pool.copy(vector))).collect(),
                };
                return blocks.into_iter().map(frame).collect();
            }
            FusedOrder::Steps { plans, .. } => {
                self.owed.push_back(Owed::Steps { count: plans.len(), ordered: now });
                ToTrainer::Steps(plans)
            }
            FusedOrder::Fetch => {
                self.owed.push_back(Owed::State);
                ToTrainer::Fetch
            }
            FusedOrder::Release => ToTrainer::Release,
            FusedOrder::Place(..) => unreachable!("only threads are placed"),
        };
        vec![ToWorker::Fused(message).into()]
    }

    /// Returns the report that this frame completes, if any.
    pub fn decode(
        &mut self,
        Frame { message, mut tensors }: Frame<FromTrainer, Buffer>,
        config: &SliceConfig,
        now: Instant,
    ) -> Result<Option<FusedReport>, UnexpectedFrame> {
        let report = match (message, self.owed.front()) {
            (FromTrainer::Steps { losses, busy }, Some(&Owed::Steps { count, ordered }))
                if losses.len() <= count && losses.iter().all(|sum| (sum.loss + sum.weight).is_finite()) =>
            {
                let failure = (losses.len() < count).then(|| "a step is not finite".to_owned());
                FusedReport::Steps { steps: spread(losses, now - busy.min(now - ordered), now), failure }
            }
            (FromTrainer::Block, Some(Owed::State)) => {
                let values = config.layout.values(self.blocks.len()).len();
                let is_whole = |vector: &mut Buffer| vector.len() == values && vector.is_finite();
                if tensors.len() != self.vectors || !tensors.iter_mut().all(is_whole) {
                    return Err(UnexpectedFrame);
                }
                self.blocks.push(tensors);
                if self.blocks.len() < config.layout.blocks() {
                    return Ok(None);
                }
                FusedReport::State(mem::take(&mut self.blocks))
            }
            _ => return Err(UnexpectedFrame),
        };
        self.owed.pop_front();
        Ok(Some(report))
    }
}

/// A GPU times only a whole burst, so each step gets an equal part of it.
fn spread(losses: Vec<LossSum>, started: Instant, ended: Instant) -> Vec<FusedStep> {
    let time = (ended - started) / losses.len().max(1) as u32;
    let step = |(index, loss)| {
        let started = started + time * index;
        FusedStep { loss, started, ended: started + time, busy: vec![time] }
    };
    (0u32..).zip(losses).map(step).collect()
}
