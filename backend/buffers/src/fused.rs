//! What a run and its fused trainer tell each other. A GPU worker gets them as the messages of `ToTrainer`.
//!
//! The trainer carries out orders in turn, and answers each `Steps` and each `Fetch` with one report.

use std::time::{Duration, Instant};

use shoal_protocol::{LossSum, RoundPlan, WorkerId};

use crate::{Buffer, SharedValues};

pub enum FusedOrder {
    /// This worker's threads are to be pinned to these CPUs.
    Place(WorkerId, Vec<u32>),
    /// Take this state. For each block, it has the weights and then each of the optimizer's vectors.
    Load(Vec<Vec<SharedValues>>),
    /// Take these steps, on the threads of these workers.
    Steps { plans: Vec<RoundPlan>, workers: Vec<WorkerId> },
    /// Send a copy of the state.
    Fetch,
    /// Free the state and the threads, until the next `Load`.
    Release,
}

pub enum FusedReport {
    /// These of the ordered steps were taken, and the state is that of the last. If they are not all, `failure` says why.
    Steps { steps: Vec<FusedStep>, failure: Option<String> },
    /// The state, laid out as in `FusedOrder::Load`.
    State(Vec<Vec<Buffer>>),
    /// The trainer has ended for this reason, and its state is gone.
    Lost(String),
}

pub struct FusedStep {
    pub loss: LossSum,
    pub started: Instant,
    pub ended: Instant,
    /// How long each of the order's workers computed, without its waits for the others.
    pub busy: Vec<Duration>,
}
