//! The shaders, what each is told, and their pipelines, which are compiled when first used.

use std::collections::HashMap;

use bytemuck::{Pod, Zeroable};
use wgpu::{
    BindGroupLayout, BindGroupLayoutDescriptor, BindGroupLayoutEntry, BindingType, BufferBindingType,
    ComputePipeline, ComputePipelineDescriptor, Device, PipelineCompilationOptions, PipelineLayout,
    PipelineLayoutDescriptor, ShaderModuleDescriptor, ShaderSource, ShaderStages,
};

/// As in `call.wgsl` and `product.wgsl`.
const THREADS: u32 = 64;
const TILE: u32 = 32;

/// `call.wgsl` explains the fields.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Call {
    pub m: u32,
    pub n: u32,
    pub k: u32,
    pub first: u32,
    pub length: u32,
    pub longer: u32,
    pub shards: u32,
    pub run: u32,
    pub runs: u32,
    pub height: u32,
    pub width: u32,
    pub channels: u32,
    pub units: u32,
    pub relu: u32,
    pub scale: f32,
    pub offset: u32,
    pub threshold: u32,
    pub layer: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shader {
    DenseForward,
    DenseBackward,
    DenseGradient,
    ConvolutionForward,
    ConvolutionBackward,
    ConvolutionGradient,
    /// An entry point of `rows.wgsl`, with a thread for each of m × n values.
    Rows(&'static str),
}

impl Shader {
    fn source(self) -> String {
        let (product, image) = (include_str!("wgsl/product.wgsl"), include_str!("wgsl/image.wgsl"));
        let parts: &[&str] = match self {
            Self::DenseForward => &[product, include_str!("wgsl/dense_forward.wgsl")],
            Self::DenseBackward => &[product, include_str!("wgsl/dense_backward.wgsl")],
            Self::DenseGradient => &[product, include_str!("wgsl/dense_gradient.wgsl")],
            Self::ConvolutionForward => &[product, image, include_str!("wgsl/convolution_forward.wgsl")],
            Self::ConvolutionBackward => &[product, image, include_str!("wgsl/convolution_backward.wgsl")],
            Self::ConvolutionGradient => &[product, image, include_str!("wgsl/convolution_gradient.wgsl")],
            Self::Rows(_) => &[include_str!("wgsl/rows.wgsl")],
        };
        include_str!("wgsl/call.wgsl").to_owned() + &parts.concat()
    }

    pub fn groups(self, call: &Call) -> u32 {
        match self {
            Self::Rows(_) => (call.m * call.n).div_ceil(THREADS),
            _ => call.m.div_ceil(TILE) * call.n.div_ceil(TILE) * call.shards * call.runs,
        }
    }
}

pub struct Pipelines {
    pub bindings: BindGroupLayout,
    layout: PipelineLayout,
    compiled: HashMap<Shader, ComputePipeline>,
}

impl Pipelines {
    pub fn new(device: &Device) -> Self {
        let entries = [0, 1, 2, 3, 4, 5].map(|binding| BindGroupLayoutEntry {
            binding,
            visibility: ShaderStages::COMPUTE,
            ty: BindingType::Buffer {
                ty: BufferBindingType::Storage { read_only: binding < 4 },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        });
        let bindings =
            device.create_bind_group_layout(&BindGroupLayoutDescriptor { label: None, entries: &entries });
        let layout = device.create_pipeline_layout(&PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(&bindings)],
            immediate_size: size_of::<Call>() as u32,
        });
        Self { bindings, layout, compiled: HashMap::new() }
    }

    pub fn get(&mut self, device: &Device, shader: Shader) -> ComputePipeline {
        let compile = || {
            let source = ShaderSource::Wgsl(shader.source().into());
            device.create_compute_pipeline(&ComputePipelineDescriptor {
                label: Some(&format!("{shader:?}")),
                layout: Some(&self.layout),
                module: &device.create_shader_module(ShaderModuleDescriptor { label: None, source }),
                entry_point: Some(if let Shader::Rows(entry) = shader { entry } else { "product" }),
                compilation_options: PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            })
        };
        self.compiled.entry(shader).or_insert_with(compile).clone()
    }
}
