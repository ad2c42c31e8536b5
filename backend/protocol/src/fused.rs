//! The messages between a run and a GPU worker that takes fused steps, and so holds the model's whole state.
//!
//! The worker acts on them in turn with its tasks. It answers each `Steps` with one report, and each `Fetch` with every
//! block in order. A block's frame has its weights and then each of the optimizer's vectors.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{LossSum, RoundPlan, Step};

/// The most steps in one `ToTrainer::Steps`.
pub const MAX_BURST_STEPS: usize = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToTrainer {
    /// Carries the next block of the state of this step.
    Block(Step),
    Steps(Vec<RoundPlan>),
    Fetch,
    /// The run has gone on without this worker's state.
    Release,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromTrainer {
    /// These of the ordered steps were taken, in this time. If they are not all, the next was not finite.
    Steps {
        losses: Vec<LossSum>,
        busy: Duration,
    },
    Block,
}
