//! What starts and stops workers and parameter servers. A provider never decides membership.

use std::{collections::BTreeMap, pin::Pin, sync::Arc};

use shoal_protocol::{Device, Role};
use tokio::sync::oneshot;

use crate::RunHandle;

pub type Providers = BTreeMap<String, Arc<dyn Provider>>;

pub trait Provider: Send + Sync {
    /// Starts a worker or a parameter server. The future resolves once that is gone, with how it ended.
    fn run(&self, launch: Launch) -> Pin<Box<dyn Future<Output = String> + Send>>;

    /// What it starts uses the server's machine.
    fn is_local(&self) -> bool {
        true
    }

    fn starts_servers(&self) -> bool {
        true
    }
}

pub struct Launch {
    pub run: RunHandle,
    /// With the id that it must introduce itself with.
    pub role: Role,
    pub device: Device,
    /// Resolves when the run has no more use for it.
    pub stop: oneshot::Receiver<Stop>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It has been told, or has closed its link, and should exit by itself soon.
    Expect,
    Kill,
}
