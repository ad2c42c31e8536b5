//! An open GPU: its buffers, its queue of commands, and the first error that it met.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytemuck::Pod;
use bytesize::ByteSize;
use shoal_protocol::Adapter;
use wgpu::{
    Buffer, BufferDescriptor, BufferSize, BufferUsages, DeviceDescriptor, ErrorFilter, Features, MemoryHints,
    PollType, SubmissionIndex,
};

use crate::{
    Error, adapters,
    commands::{Bindings, Commands},
    shaders::{Product, Shader, ShaderParams, Tile},
};

/// A GPU that finishes nothing for this long counts as lost.
const WAIT_TIMEOUT: Duration = Duration::from_secs(600);

pub(crate) const STORAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

/// An open GPU. Commands are queued until `submit`, and their errors appear at the next `wait`.
pub struct Gpu {
    pub adapter: &'static Adapter,
    pub(crate) device: wgpu::Device,
    queue: wgpu::Queue,
    /// The first error that wgpu reported. After it, the GPU is not used again.
    first_error: Arc<OnceLock<Error>>,
    pub(crate) commands: Commands,
    /// The tile of every product, in place of the one that suits its size.
    pub(crate) tile: Option<Tile>,
    /// The most values that a shader's buffer may hold.
    pub(crate) max_buffer_values: usize,
}

pub(crate) fn create_buffer(device: &wgpu::Device, values: usize, usage: BufferUsages) -> Buffer {
    let size = 4 * values.max(1) as u64;
    device.create_buffer(&BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
}

fn convert_error(error: wgpu::Error) -> Error {
    match error {
        wgpu::Error::OutOfMemory { .. } => Error::OutOfMemory,
        other => Error::Refused(other.to_string()),
    }
}

impl Gpu {
    pub fn open(adapter: &'static Adapter) -> Result<Self, Error> {
        let handle = adapters::handle(adapter);
        let descriptor = DeviceDescriptor {
            required_features: Features::IMMEDIATES,
            required_limits: handle.limits(),
            memory_hints: MemoryHints::MemoryUsage,
            ..DeviceDescriptor::default()
        };
        let (device, queue) = pollster::block_on(handle.request_device(&descriptor))
            .map_err(|cause| Error::Open { adapter: adapter.to_string(), cause })?;
        let first_error = Arc::new(OnceLock::new());
        let on_error = first_error.clone();
        let on_loss = first_error.clone();
        device.on_uncaptured_error(Arc::new(move |error| drop(on_error.set(convert_error(error)))));
        device.set_device_lost_callback(move |reason, message| {
            on_loss.get_or_init(|| {
                Error::Lost(if message.is_empty() { format!("{reason:?}") } else { message })
            });
        });
        let limits = device.limits();
        let max_bytes = limits.max_buffer_size.min(limits.max_storage_buffer_binding_size);
        let max_buffer_values = (max_bytes / 4).min(1 << 30) as usize;
        let commands = Commands::new(&device);
        Ok(Self { adapter, device, queue, first_error, commands, tile: None, max_buffer_values })
    }

    /// Fails if wgpu has reported an error.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.first_error.get().cloned().map_or(Ok(()), Err)
    }

    /// Allocates a buffer that shaders can use.
    pub(crate) fn storage_buffer(&self, values: usize) -> Result<Buffer, Error> {
        self.allocate(values, self.max_buffer_values, STORAGE)
    }

    /// Allocates a buffer that the host can read.
    pub(crate) fn staging_buffer(&self, values: usize) -> Result<Buffer, Error> {
        let max_values = (self.device.limits().max_buffer_size / 4) as usize;
        self.allocate(values, max_values, BufferUsages::MAP_READ | BufferUsages::COPY_DST)
    }

    /// Allocates a buffer. Running out of memory here leaves the GPU usable.
    fn allocate(&self, values: usize, max_values: usize, usage: BufferUsages) -> Result<Buffer, Error> {
        if values > max_values {
            let needed = ByteSize(4 * values as u64);
            let limit = ByteSize(4 * max_values as u64);
            return Err(Error::ArrayTooLarge { needed, limit });
        }
        let scope = self.device.push_error_scope(ErrorFilter::OutOfMemory);
        let buffer = create_buffer(&self.device, values, usage);
        if let Some(error) = pollster::block_on(scope.pop()) {
            return Err(convert_error(error));
        }
        self.check()?;
        Ok(buffer)
    }

    /// Writes `parts` end to end from the index `first` on. The write takes effect before any commands that
    /// are still queued.
    pub(crate) fn write<T: Pod>(&self, buffer: &Buffer, first: usize, parts: &[&[T]]) {
        let bytes = BufferSize::new(parts.iter().map(|part| size_of_val(*part) as u64).sum());
        let Some(mut view) =
            bytes.and_then(|bytes| self.queue.write_buffer_with(buffer, 4 * first as u64, bytes))
        else {
            return;
        };
        let mut start = 0;
        for part in parts {
            let end = start + size_of_val(*part);
            view.slice(start..end).copy_from_slice(bytemuck::cast_slice(part));
            start = end;
        }
    }

    /// Queues a matrix product.
    pub(crate) fn multiply(
        &mut self,
        product: Product,
        params: ShaderParams,
        inputs: Bindings,
        outputs: Bindings,
    ) {
        let tile = self.tile.unwrap_or_else(|| Tile::suited_to(&params));
        self.commands.dispatch(Shader::Product(product, tile), params, inputs, outputs);
    }

    /// Starts the queued commands, and does not wait for them.
    pub(crate) fn submit(&mut self) -> Option<SubmissionIndex> {
        self.queue.submit([self.commands.finish()])
    }

    /// Waits for a submission, and reports any error so far.
    pub(crate) fn wait(&self, submission_index: Option<SubmissionIndex>) -> Result<(), Error> {
        self.check()?;
        // wgpu panics where it finds the device lost.
        let poll = || self.device.poll(PollType::Wait { submission_index, timeout: Some(WAIT_TIMEOUT) });
        let outcome = catch_unwind(AssertUnwindSafe(poll));
        self.check()?;
        match outcome {
            Ok(polled) => polled.map(drop).map_err(|error| Error::Lost(error.to_string())),
            Err(_) => Err(Error::Lost("its driver stopped answering".to_owned())),
        }
    }
}
