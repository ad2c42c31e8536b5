//! The memory that weights and gradients travel in. This crate has no sockets and no async runtime, so that the
//! parameter server and the engine can use it and still do no I/O.
//!
//! Start with `pool`, whose `Buffer` holds one block, and `frame`, which pairs a message with its buffers.
//! `codec` compresses gradients. `shared_memory` lets two processes on one machine pass buffers without copying
//! them, in the slots of a `region`. `helpers` lets idle threads share the arithmetic on a list of buffers.
//! `tensor_bytes` packs a script's state into buffers.

mod codec;
mod frame;
mod helpers;
mod pool;
mod region;
pub mod shared_memory;
pub mod tensor_bytes;

pub use codec::{Compressor, decompress};
pub use frame::{Frame, FromParamServerFrame, FromWorkerFrame, ToParamServerFrame, ToWorkerFrame};
pub use helpers::{Helper, HelperPool, spin_then_receive};
pub use pool::{Buffer, BufferPool};
