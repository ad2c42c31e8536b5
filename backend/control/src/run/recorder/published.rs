//! What other threads can read of a run without asking its thread.

use std::sync::Arc;

use parking_lot::Mutex;
use shoal_protocol::{Run, RunState};
use tokio::sync::watch;

/// A run's totals. They never fall, since they include the steps that were rewound.
#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub steps: u64,
    pub samples: u64,
    /// The training time as it was last stored.
    pub training_seconds: f64,
}

pub struct PublishedRun {
    pub(super) view: watch::Receiver<Run>,
    pub(super) counters: Arc<Mutex<Counters>>,
}

impl PublishedRun {
    pub fn view(&self) -> Run {
        self.view.borrow().clone()
    }

    pub fn counters(&self) -> Counters {
        *self.counters.lock()
    }

    pub fn has_ended(&self) -> bool {
        self.view.borrow().state.has_ended()
    }

    pub fn is_stalled(&self) -> bool {
        self.view.borrow().stalled
    }

    pub async fn stands_still(&self) {
        self.view.clone().wait_for(|run| run.state != RunState::Running).await.ok();
    }

    /// Resolves when the run has ended, or its recorder is gone.
    pub async fn ended(&self) {
        self.view.clone().wait_for(|run| run.state.has_ended()).await.ok();
    }
}
