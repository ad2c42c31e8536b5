//! What starts and stops workers. A provider never decides membership.

use std::{collections::BTreeMap, pin::Pin, sync::Arc};

use shoal_protocol::WorkerId;
use tokio::sync::oneshot;

use crate::RunHandle;

pub type Providers = BTreeMap<String, Arc<dyn Provider>>;

pub trait Provider: Send + Sync {
    /// Starts a worker. The future resolves once the worker is gone, with how it ended.
    fn run(&self, launch: Launch) -> Pin<Box<dyn Future<Output = String> + Send>>;
}

pub struct Launch {
    pub run: RunHandle,
    /// The id that the worker must introduce itself with.
    pub worker: WorkerId,
    /// Resolves when the run has no more use for the worker.
    pub stop: oneshot::Receiver<Stop>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It has been told, or has closed its link, and should exit by itself soon.
    Expect,
    Kill,
}
