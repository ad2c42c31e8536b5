//! What starts and stops workers and parameter servers. A provider never decides membership.

use std::{collections::BTreeMap, pin::Pin, sync::Arc};

use shoal_protocol::{Device, Role};
use tokio::sync::oneshot;

use crate::RunHandle;

pub type Providers = BTreeMap<String, Arc<dyn Provider>>;

pub trait Provider: Send + Sync {
    /// Starts a worker or a parameter server. The future resolves once that is gone.
    fn run(&self, launch: Launch) -> Pin<Box<dyn Future<Output = Exit> + Send>>;

    /// What it starts uses the server's machine. Any other provider's jobs are queued until it reports otherwise.
    fn is_local(&self) -> bool {
        true
    }

    fn starts_servers(&self) -> bool {
        true
    }

    /// It starts a program of the operator's, and not one of Shoal's own workers.
    fn has_command(&self) -> bool {
        false
    }
}

pub struct Launch {
    pub run: RunHandle,
    /// With the id that it must introduce itself with.
    pub role: Role,
    pub device: Device,
    /// Can be exchanged once, while its job is starting, for that id and the run's ticket.
    pub ticket: String,
    /// Resolves when the run has no more use for it.
    pub stop: oneshot::Receiver<Stop>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It has been told, or has closed its link, and should exit by itself soon.
    Expect,
    Kill,
}

/// What a cluster says of a job that has not ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// With the reason. Its time to connect has not begun.
    Queued(String),
    Started(String),
    /// It will soon be ended, and should leave before that.
    Expiring(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    pub how: String,
    /// The cluster or a person took it away, which says nothing against starting another.
    pub taken: bool,
}

impl From<String> for Exit {
    fn from(how: String) -> Self {
        Self { how, taken: false }
    }
}
