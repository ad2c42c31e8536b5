//! Records a GPU's commands until they are submitted.
//!
//! A driver may drop submitted work and report nothing, as Metal's watchdog does. So each compute pass ends by counting
//! itself in a buffer, and every readback checks that count.

use std::collections::HashMap;

use wgpu::{
    BindGroup, BindGroupDescriptor, BindGroupEntry, Buffer, CommandBuffer, CommandEncoder, ComputePass,
    Device,
};

use crate::{
    device::{STORAGE, create_buffer},
    shaders::{INPUTS, Pipelines, Shader, ShaderParams},
};

/// Every GPU allows this many workgroups along each axis of a dispatch.
const MAX_WORKGROUPS_PER_AXIS: u32 = 65_535;
/// A placeholder has room for one of any struct that a shader declares.
const PLACEHOLDER_VALUES: usize = 64;

/// A shader's read-only or writable buffers, in the order of its bindings. Those that it does not use may be missing.
pub type Bindings<'a> = &'a [Option<&'a Buffer>];

pub struct Commands {
    device: Device,
    pub pipelines: Pipelines,
    /// A bind group for each set of buffers that has been dispatched. It keeps them allocated.
    bind_groups: HashMap<[Buffer; 2 * INPUTS], BindGroup>,
    /// A small buffer for each binding, which is bound when a shader does not use that binding.
    placeholders: [Buffer; 2 * INPUTS],
    /// Consecutive dispatches share one pass, since a pass costs the host far more than a dispatch.
    pass: Option<ComputePass<'static>>,
    encoder: Option<CommandEncoder>,
    /// The number of passes that the GPU has finished.
    stamp: Buffer,
    recorded_passes: u32,
}

impl Commands {
    pub fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            pipelines: Pipelines::new(device),
            bind_groups: HashMap::new(),
            placeholders: std::array::from_fn(|_| create_buffer(device, PLACEHOLDER_VALUES, STORAGE)),
            pass: None,
            encoder: None,
            stamp: create_buffer(device, 1, STORAGE),
            recorded_passes: 0,
        }
    }

    pub fn dispatch(&mut self, shader: Shader, params: ShaderParams, inputs: Bindings, outputs: Bindings) {
        let groups = shader.workgroups(&params);
        if groups == 0 {
            return;
        }
        let buffers = std::array::from_fn(|binding| {
            let given = if binding < INPUTS { inputs.get(binding) } else { outputs.get(binding - INPUTS) };
            given.copied().flatten().unwrap_or(&self.placeholders[binding]).clone()
        });
        let group = self.bind_groups.entry(buffers).or_insert_with_key(|buffers| {
            let entry =
                |(binding, buffer)| BindGroupEntry { binding, resource: Buffer::as_entire_binding(buffer) };
            let entries: Vec<_> = (0..).zip(buffers).map(entry).collect();
            let layout = &self.pipelines.bindings;
            self.device.create_bind_group(&BindGroupDescriptor { label: None, layout, entries: &entries })
        });
        let encoder =
            self.encoder.get_or_insert_with(|| self.device.create_command_encoder(&Default::default()));
        let pass = self
            .pass
            .get_or_insert_with(|| encoder.begin_compute_pass(&Default::default()).forget_lifetime());
        pass.set_pipeline(self.pipelines.get(&self.device, shader));
        pass.set_bind_group(0, &*group, &[]);
        pass.set_immediates(0, bytemuck::bytes_of(&params));
        pass.dispatch_workgroups(
            groups.min(MAX_WORKGROUPS_PER_AXIS),
            groups.div_ceil(MAX_WORKGROUPS_PER_AXIS),
            1,
        );
    }

    /// Copies the first `values` values of one buffer to the index `first` of another.
    pub fn copy(&mut self, from: &Buffer, to: &Buffer, first: usize, values: usize) {
        self.encoder().copy_buffer_to_buffer(from, 0, to, 4 * first as u64, 4 * values as u64);
    }

    pub fn clear(&mut self, buffer: &Buffer) {
        self.encoder().clear_buffer(buffer, 0, None);
    }

    /// Copies the stamp to this index, and returns what it must then be.
    pub fn copy_stamp(&mut self, to: &Buffer, index: usize) -> u32 {
        self.copy(&self.stamp.clone(), to, index, 1);
        self.recorded_passes
    }

    /// Counts one more pass, so that a submission of nothing but copies has a stamp of its own too.
    pub fn advance_stamp(&mut self) {
        let stamp = self.stamp.clone();
        self.dispatch(Shader::Stamp, ShaderParams::default(), &[], &[Some(&stamp)]);
        self.pass = None;
        self.recorded_passes = self.recorded_passes.wrapping_add(1);
    }

    /// Returns all that has been recorded since the last call.
    pub fn finish(&mut self) -> CommandBuffer {
        self.encoder();
        self.encoder.take().expect("there is an encoder now").finish()
    }

    /// Frees the buffers that nothing else holds.
    pub fn forget_buffers(&mut self) {
        self.bind_groups.clear();
    }

    /// Ends any pass, and returns the encoder.
    fn encoder(&mut self) -> &mut CommandEncoder {
        if self.pass.is_some() {
            self.advance_stamp();
        }
        self.encoder.get_or_insert_with(|| self.device.create_command_encoder(&Default::default()))
    }
}
