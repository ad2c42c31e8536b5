//! An open GPU: its arrays, its queue, and the first fault that it met.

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
    shaders::{Call, Pipelines, Shader},
};

/// A GPU that finishes nothing for this long counts as lost.
const PATIENCE: Duration = Duration::from_secs(600);
/// Every GPU allows this many groups along each axis of a dispatch.
const GROUPS_ACROSS: u32 = 65_535;

/// A shader's arrays, by their names in `call.wgsl`.
#[derive(Default)]
pub(crate) struct Arrays<'a> {
    pub a: Option<&'a Buffer>,
    pub b: Option<&'a Buffer>,
    pub c: Option<&'a Buffer>,
    pub tags: Option<&'a Buffer>,
    pub out: Option<&'a Buffer>,
    pub marks: Option<&'a Buffer>,
}

pub struct Gpu {
    pub adapter: &'static Adapter,
    pub(crate) device: wgpu::Device,
    queue: wgpu::Queue,
    fault: Arc<OnceLock<Error>>,
    pipelines: Pipelines,
    groups: HashMap<[Buffer; 6], BindGroup>,
    /// One for each binding that a shader leaves out.
    unused: [Buffer; 6],
    commands: Option<CommandEncoder>,
}

fn buffer(device: &wgpu::Device, values: usize, usage: BufferUsages) -> Buffer {
    let size = 4 * values.max(1) as u64;
    device.create_buffer(&BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
}

fn fault_of(error: wgpu::Error) -> Error {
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
            .map_err(|error| Error::Unavailable(format!("{adapter} does not open: {error}")))?;
        let fault = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (fault.clone(), fault.clone());
        device.on_uncaptured_error(Arc::new(move |error| drop(on_error.set(fault_of(error)))));
        device.set_device_lost_callback(move |reason, message| {
            on_loss.get_or_init(|| {
                Error::Lost(if message.is_empty() { format!("{reason:?}") } else { message })
            });
        });
        Ok(Self {
            adapter,
            pipelines: Pipelines::new(&device),
            groups: HashMap::new(),
            unused: std::array::from_fn(|_| buffer(&device, 1, BufferUsages::STORAGE)),
            commands: None,
            device,
            queue,
            fault,
        })
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    /// The most values in an array that a shader uses.
    pub(crate) fn largest_array(&self) -> usize {
        let limits = self.device.limits();
        (limits.max_buffer_size.min(limits.max_storage_buffer_binding_size) / 4).min(1 << 30) as usize
    }

    pub(crate) fn array(&self, values: usize) -> Result<Buffer, Error> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        self.allocate(values, self.largest_array(), usage)
    }

    /// An array that the host can read.
    pub(crate) fn staging(&self, values: usize) -> Result<Buffer, Error> {
        let most = (self.device.limits().max_buffer_size / 4) as usize;
        self.allocate(values, most, BufferUsages::MAP_READ | BufferUsages::COPY_DST)
    }

    /// A want of memory here leaves the GPU usable.
    fn allocate(&self, values: usize, most: usize, usage: BufferUsages) -> Result<Buffer, Error> {
        if values > most {
            let [needed, limit] = [values, most].map(|values| ByteSize(4 * values as u64));
            return Err(Error::ArrayTooLarge { needed, limit });
        }
        let scope = self.device.push_error_scope(ErrorFilter::OutOfMemory);
        let buffer = buffer(&self.device, values, usage);
        pollster::block_on(scope.pop()).map(fault_of).map_or_else(|| self.check().map(|()| buffer), Err)
    }

    /// Writes `parts` end to end from the value `first`, ahead of the commands that are not yet submitted.
    pub(crate) fn write<T: Pod>(&self, array: &Buffer, first: usize, parts: &[&[T]]) {
        let bytes = BufferSize::new(parts.iter().map(|part| size_of_val(*part) as u64).sum());
        let Some(mut view) =
            bytes.and_then(|bytes| self.queue.write_buffer_with(array, 4 * first as u64, bytes))
        else {
            return;
        };
        parts.iter().fold(0, |start, part| {
            let end = start + size_of_val(*part);
            view.slice(start..end).copy_from_slice(bytemuck::cast_slice(part));
            end
        });
    }

    fn commands(&mut self) -> &mut CommandEncoder {
        self.commands.get_or_insert_with(|| self.device.create_command_encoder(&Default::default()))
    }

    /// Copies the first `values` of an array to the value `first` of another.
    pub(crate) fn copy(&mut self, from: &Buffer, to: &Buffer, first: usize, values: usize) {
        self.commands().copy_buffer_to_buffer(from, 0, to, 4 * first as u64, 4 * values as u64);
    }

    pub(crate) fn run(&mut self, shader: Shader, call: Call, Arrays { a, b, c, tags, out, marks }: Arrays) {
        let (groups, given) = (shader.groups(&call), [a, b, c, tags, out, marks]);
        if groups == 0 {
            return;
        }
        let arrays = std::array::from_fn(|binding| given[binding].unwrap_or(&self.unused[binding]).clone());
        let group = self.groups.entry(arrays).or_insert_with_key(|arrays| {
            let entry =
                |(binding, array)| BindGroupEntry { binding, resource: Buffer::as_entire_binding(array) };
            let entries: Vec<_> = (0..).zip(arrays).map(entry).collect();
            let layout = &self.pipelines.bindings;
            self.device.create_bind_group(&BindGroupDescriptor { label: None, layout, entries: &entries })
        });
        let (group, pipeline) = (group.clone(), self.pipelines.get(&self.device, shader));
        let mut pass = self.commands().begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.set_immediates(0, bytemuck::bytes_of(&call));
        pass.dispatch_workgroups(groups.min(GROUPS_ACROSS), groups.div_ceil(GROUPS_ACROSS), 1);
    }

    /// Starts the commands so far, and does not wait for them.
    pub(crate) fn submit(&mut self) -> Option<SubmissionIndex> {
        self.queue.submit(self.commands.take().map(CommandEncoder::finish))
    }

    pub(crate) fn wait(&self, submission_index: Option<SubmissionIndex>) -> Result<(), Error> {
        self.check()?;
        // wgpu panics where it finds the device lost.
        let poll = || self.device.poll(PollType::Wait { submission_index, timeout: Some(PATIENCE) });
        let outcome = catch_unwind(AssertUnwindSafe(poll));
        self.check()?;
        match outcome {
            Ok(polled) => polled.map(drop).map_err(|error| Error::Lost(error.to_string())),
            Err(_) => Err(Error::Lost("its driver stopped answering".to_owned())),
        }
    }
}
