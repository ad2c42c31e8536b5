//! The layers and losses on a GPU, through Vulkan or Metal.
//!
//! As on the CPU, the order of every sum depends only on a layer's dimensions and a shard's rows. No shader
//! uses atomics.
//!
//! Read `workspace.rs` for one training step, `kernels.rs` for the dispatches that it queues, and then
//! `wgsl/params.wgsl` and `wgsl/product.wgsl` for the shaders. `device.rs` wraps wgpu.

mod adapters;
mod device;
mod instance;
mod kernels;
mod readback;
mod shaders;
mod sizes;
#[cfg(test)]
mod tests;
mod workspace;

pub use adapters::adapters;
use bytesize::ByteSize;
pub use device::Gpu;
use shoal_protocol::NoUsableAdapter;
pub use workspace::{GpuWorkspace, fingerprint};

/// Why a GPU cannot compute. The strings are explanations from the driver or from the choice of an adapter.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use a GPU: {0}")]
    Unavailable(NoUsableAdapter),
    #[error("cannot use a GPU: {adapter} does not open: {cause}")]
    Open { adapter: String, cause: wgpu::RequestDeviceError },
    #[error("the GPU was lost: {0}")]
    Lost(String),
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
