//! The memory that weights and gradients travel in. This crate has no sockets and no async runtime, so that the
//! parameter server and the engine can use it and still do no I/O.
//!
//! Start with `pool`, whose `Buffer` holds one block, and `frame`, which pairs a message with its buffers.
//! `codec` compresses gradients. `shared_memory` lets the server and a worker on its machine pass buffers without
//! copying them, in the slots of a `region`, and `peer_memory` does so for two workers. `helpers` lets idle threads share
//! the arithmetic on a list of buffers. `tensor_bytes` packs a script's state into buffers.

mod codec;
mod frame;
mod fused;
mod helpers;
mod peer_memory;
mod pool;
mod region;
pub mod shared_memory;
pub mod tensor_bytes;

pub use codec::{Compressor, compressed_words, decompress, expand_bf16};
pub use frame::{
    Frame, FromParamServerFrame, FromWorkerFrame, PeerFrame, ToParamServerFrame, ToTrainerFrame,
    ToWorkerFrame,
};
pub use fused::{FusedOrder, FusedReport, FusedStep};
pub use helpers::{Helper, HelperPool, spin_then_receive};
pub use peer_memory::PeerMemory;
pub use pool::{Buffer, BufferPool, SharedValues};
