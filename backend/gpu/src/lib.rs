//! The layers and losses on a GPU, through Vulkan or Metal.
//!
//! As on the CPU, the order of every sum depends only on a layer's dimensions and a shard's rows. No shader
//! uses atomics.
//!
//! Read `workspace.rs` for a worker's task and `fused/` for steps that stay on the GPU. Both queue the passes of
//! `network.rs`. Then read `wgsl/params.wgsl` and `wgsl/product.wgsl` for the shaders. `device.rs` wraps wgpu.

mod adapters;
mod commands;
mod device;
mod fused;
mod gradient;
mod instance;
mod layer;
mod network;
mod probe;
mod readback;
mod rows;
mod self_test;
mod shaders;
mod sizes;
#[cfg(test)]
mod tests;
mod visibility;
mod workspace;

pub use adapters::{adapters, usable_adapters, uuid};
use bytesize::ByteSize;
pub use device::Gpu;
pub use fused::{GpuStep, GpuTrainer};
pub use rows::RowSource;
pub use self_test::{SelfTest, self_test};
use shoal_protocol::NoUsableAdapter;
pub use workspace::GpuWorkspace;

/// Why a GPU cannot compute. The strings are explanations from the driver or from the choice of an adapter.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use a GPU: {0}")]
    Unavailable(NoUsableAdapter),
    #[error("cannot use a GPU: {adapter} does not open: {cause}")]
    Open { adapter: String, cause: wgpu::RequestDeviceError },
    #[error("the GPU was lost: {0}")]
    Lost(String),
    #[error(
        "the GPU's driver dropped work without reporting it, as a watchdog does if the work takes too long"
    )]
    DroppedWork,
    #[error("the GPU gives wrong answers: {0}; try another version of its driver")]
    WrongAnswers(&'static str),
    #[error("the GPU ran out of memory; use a smaller batch_size or model")]
    OutOfMemory,
    #[error("the model needs {needed} of GPU memory, and parallel.gpu.memory_limit_bytes allows {limit}")]
    OverLimit { needed: ByteSize, limit: ByteSize },
    #[error(
        "a layer needs an array of {needed}, and this GPU allows {limit}; use a smaller batch_size or layer"
    )]
    ArrayTooLarge { needed: ByteSize, limit: ByteSize },
    #[error("the GPU's driver refused a command: {0}")]
    Refused(String),
}
