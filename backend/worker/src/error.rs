//! Why a worker cannot go on.

use std::{io, path::PathBuf};

use bytesize::ByteSize;
use shoal_protocol::ServerId;
use shoal_wire::{dial, peer::AddressError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Network(#[from] dial::Error),
    #[error("parameter server {0} is out of reach ({1}); check its --listen and --advertise")]
    UnreachableServer(ServerId, dial::Error),
    #[error(transparent)]
    PeerAddress(#[from] AddressError),
    #[error("the server expelled this worker: {0}")]
    Expelled(String),
    #[error("the server broke the protocol: {0}")]
    Protocol(#[from] ProtocolViolation),
    #[error("the model needs {needed} of memory, and {available} is available")]
    Memory { needed: ByteSize, available: ByteSize },
    #[error(transparent)]
    Gpu(#[from] shoal_gpu::Error),
    #[error("cannot start {0} threads: {1}")]
    Threads(u32, Box<dyn std::error::Error + Send + Sync>),
    #[error("cannot keep to the CPUs {0:?}: {1}")]
    Pin(Vec<u32>, io::Error),
    #[error(transparent)]
    Open(#[from] shoal_dataset::OpenError),
    #[error("the validation data does not fit: {0}")]
    Mismatch(#[from] shoal_dataset::SchemaMismatch),
    #[error("cannot cache the data set in {0}: {1}; give another folder as --cache-dir")]
    Cache(PathBuf, io::Error),
    #[error("the run was deleted, and another has its id")]
    RunReplaced,
    #[error("the worker panicked: {0}")]
    Panicked(String),
    #[error("step {0} is not finite")]
    NonFiniteStep(shoal_protocol::Step),
}

/// Something that the server sent and a worker cannot use.
#[derive(Debug, thiserror::Error)]
pub enum ProtocolViolation {
    #[error("a block of weights has the wrong size")]
    BlockSize,
    #[error("an order for fused steps does not fit the state that this worker holds")]
    FusedOrder,
    #[error("the model's description is unreadable")]
    UnreadableCard,
    #[error("the model does not fit its data")]
    UnusableCard,
    #[error("the run has no data")]
    NoData,
    #[error("a data set's hash is not a SHA-256 in hexadecimal")]
    MalformedHash,
    #[error("a data set does not match its hash")]
    WrongHash,
}
