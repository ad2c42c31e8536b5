//! A worker: one loop that serves threads, child processes and other machines.

mod builtin;
mod cache;
mod local;
mod relay;
mod remote;
mod rows;
mod source;
mod station;
mod work;

use std::io;

pub use builtin::{Equipment, builtin};
pub use cache::Cache;
pub use remote::{Data, Remote, Work};
pub use rows::DataFiles;
use shoal_protocol::{Device, Hello, PROTOCOL_VERSION, ServerId, WorkerId};
use shoal_wire::dial;
pub use source::{Computed, Exchange, GradientSource, Interrupted, Prepared, rehearsal};
pub use work::{Job, Prepare};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Dial(#[from] dial::Error),
    #[error("parameter server {0} is out of reach ({1}); check its --listen and --advertise")]
    NoServer(ServerId, dial::Error),
    #[error("the server expelled this worker: {0}")]
    Expelled(String),
    #[error("the server broke the protocol: {0}")]
    Protocol(&'static str),
    #[error("the model needs {needed} of memory, and {available} is available")]
    Memory { needed: bytesize::ByteSize, available: bytesize::ByteSize },
    #[error(transparent)]
    Gpu(#[from] shoal_gpu::Error),
    #[error("cannot start {0} threads: {1}")]
    Threads(u32, String),
    #[error("cannot keep to the CPUs {0:?}: {1}")]
    Pin(Vec<u32>, io::Error),
    #[error(transparent)]
    Open(#[from] shoal_dataset::OpenError),
    #[error("the validation data does not fit: {0}")]
    Mismatch(#[from] shoal_dataset::Mismatch),
    #[error("cannot cache the data set in {0}: {1}")]
    Cache(std::path::PathBuf, io::Error),
    #[error("{0}")]
    Script(String),
    #[error("the worker panicked: {0}")]
    Panicked(String),
}

/// How a worker on this machine introduces itself.
pub fn hello(worker: Option<WorkerId>, pid: Option<u32>) -> Hello {
    let host = shoal_hardware::host_name();
    Hello {
        protocol: PROTOCOL_VERSION,
        host,
        pid,
        device: Device::Cpu,
        worker,
        shares_memory: false,
        external: false,
    }
}
