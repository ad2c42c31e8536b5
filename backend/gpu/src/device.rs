//! An open GPU: its buffers, its queue of commands, and the first error that it met.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytemuck::Pod;
use bytesize::ByteSize;
use shoal_protocol::Adapter;
use wgpu::{
    BindGroup, BindGroupDescriptor, BindGroupEntry, Buffer, BufferDescriptor, BufferSize, BufferUsages,
    CommandEncoder, DeviceDescriptor, ErrorFilter, Features, MemoryHints, PollType, SubmissionIndex,
};

use crate::{
    Error, adapters,
    shaders::{Pipelines, Shader, ShaderParams},
};

/// A GPU that finishes nothing for this long counts as lost.
const WAIT_TIMEOUT: Duration = Duration::from_secs(600);
/// Every GPU allows this many workgroups along each axis of a dispatch.
const MAX_WORKGROUPS_PER_AXIS: u32 = 65_535;

/// The buffers of one dispatch, by their names in `params.wgsl`.
#[derive(Default)]
pub(crate) struct Bindings<'a> {
    pub a: Option<&'a Buffer>,
    pub b: Option<&'a Buffer>,
    pub c: Option<&'a Buffer>,
    pub aux_in: Option<&'a Buffer>,
    pub out: Option<&'a Buffer>,
    pub aux_out: Option<&'a Buffer>,
}

/// An open GPU. Commands are queued until `submit`, and their errors appear at the next `wait`.
pub struct Gpu {
    pub adapter: &'static Adapter,
    pub(crate) device: wgpu::Device,
    queue: wgpu::Queue,
    /// The first error that wgpu reported. After it, the GPU is not used again.
    first_error: Arc<OnceLock<Error>>,
    pipelines: Pipelines,
    /// A bind group for each set of buffers that has been dispatched.
    bind_groups: HashMap<[Buffer; 6], BindGroup>,
    /// A small buffer for each binding, which is bound when a shader does not use that binding.
    placeholders: [Buffer; 6],
    /// The commands that are queued and not yet submitted.
    commands: Option<CommandEncoder>,
}

fn create_buffer(device: &wgpu::Device, values: usize, usage: BufferUsages) -> Buffer {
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
        Ok(Self {
            adapter,
            pipelines: Pipelines::new(&device),
            bind_groups: HashMap::new(),
            placeholders: std::array::from_fn(|_| create_buffer(&device, 1, BufferUsages::STORAGE)),
            commands: None,
            device,
            queue,
            first_error,
        })
    }

    /// Fails if wgpu has reported an error.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.first_error.get().cloned().map_or(Ok(()), Err)
    }

    /// Returns the most values that a shader's buffer may hold.
    pub(crate) fn max_buffer_values(&self) -> usize {
        let limits = self.device.limits();
        (limits.max_buffer_size.min(limits.max_storage_buffer_binding_size) / 4).min(1 << 30) as usize
    }

    /// Allocates a buffer that shaders can use.
    pub(crate) fn storage_buffer(&self, values: usize) -> Result<Buffer, Error> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        self.allocate(values, self.max_buffer_values(), usage)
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

    fn commands(&mut self) -> &mut CommandEncoder {
        self.commands.get_or_insert_with(|| self.device.create_command_encoder(&Default::default()))
    }

    /// Queues a copy of the first `values` values of one buffer to the index `first` of another.
    pub(crate) fn copy(&mut self, from: &Buffer, to: &Buffer, first: usize, values: usize) {
        self.commands().copy_buffer_to_buffer(from, 0, to, 4 * first as u64, 4 * values as u64);
    }

    /// Queues one shader.
    pub(crate) fn dispatch(
        &mut self,
        shader: Shader,
        params: ShaderParams,
        Bindings { a, b, c, aux_in, out, aux_out }: Bindings,
    ) {
        let groups = shader.workgroups(&params);
        let given = [a, b, c, aux_in, out, aux_out];
        if groups == 0 {
            return;
        }
        let buffers =
            std::array::from_fn(|binding| given[binding].unwrap_or(&self.placeholders[binding]).clone());
        let group = self.bind_groups.entry(buffers).or_insert_with_key(|buffers| {
            let entry =
                |(binding, buffer)| BindGroupEntry { binding, resource: Buffer::as_entire_binding(buffer) };
            let entries: Vec<_> = (0..).zip(buffers).map(entry).collect();
            let layout = &self.pipelines.bindings;
            self.device.create_bind_group(&BindGroupDescriptor { label: None, layout, entries: &entries })
        });
        let group = group.clone();
        let pipeline = self.pipelines.get(&self.device, shader);
        let mut pass = self.commands().begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.set_immediates(0, bytemuck::bytes_of(&params));
        pass.dispatch_workgroups(
            groups.min(MAX_WORKGROUPS_PER_AXIS),
            groups.div_ceil(MAX_WORKGROUPS_PER_AXIS),
            1,
        );
    }

    /// Starts the queued commands, and does not wait for them.
    pub(crate) fn submit(&mut self) -> Option<SubmissionIndex> {
        self.queue.submit(self.commands.take().map(CommandEncoder::finish))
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
