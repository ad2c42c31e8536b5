//! A worker: one loop that serves threads, child processes and other machines.

mod cache;
mod classifier;
mod client;
mod local;
mod remote;
mod work;

use std::{io, time::Duration};

pub use cache::Cache;
pub use classifier::DataFiles;
pub use client::Server;
pub use remote::{Data, Remote};
use shoal_protocol::{Device, Hello, PROTOCOL_VERSION, WorkerId};
pub use work::{Computed, Ending, GradientSource, work};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("the server refused ({status}): {detail}")]
    Refused { status: u16, detail: String },
    #[error("gave up reconnecting after {0:?}: {1}")]
    GaveUp(Duration, Box<Error>),
    #[error("the server is gone, or has evicted this worker")]
    Disconnected,
    #[error("the server expelled this worker: {0}")]
    Expelled(String),
    #[error("the server broke the protocol: {0}")]
    Protocol(&'static str),
    #[error("the model needs {needed} of memory, and {available} is available")]
    Memory { needed: bytesize::ByteSize, available: bytesize::ByteSize },
    #[error(transparent)]
    Open(#[from] shoal_dataset::OpenError),
    #[error("the validation data does not fit: {0}")]
    Mismatch(#[from] shoal_dataset::Mismatch),
    #[error("cannot cache the data set in {0}: {1}")]
    Cache(std::path::PathBuf, io::Error),
    #[error("the worker panicked: {0}")]
    Panicked(String),
}

/// How a worker on this machine introduces itself.
pub fn hello(worker: Option<WorkerId>, pid: Option<u32>) -> Hello {
    Hello { protocol: PROTOCOL_VERSION, host: shoal_hardware::host_name(), pid, device: Device::Cpu, worker }
}
