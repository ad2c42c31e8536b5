//! The shaders' sources, their parameters, and their pipelines, which are compiled when first used.

use std::collections::HashMap;

use bytemuck::{Pod, Zeroable};
use wgpu::{
    BindGroupLayout, BindGroupLayoutDescriptor, BindGroupLayoutEntry, BindingType, BufferBindingType,
    ComputePipeline, ComputePipelineDescriptor, Device, PipelineCompilationOptions, PipelineLayout,
    PipelineLayoutDescriptor, ShaderModuleDescriptor, ShaderSource, ShaderStages,
};

/// These two must match the constants in `params.wgsl` and `product.wgsl`.
const THREADS: u32 = 64;
const TILE: u32 = 32;

/// The parameters of one dispatch. The struct in `params.wgsl` has the same layout, and explains the fields.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ShaderParams {
    pub m: u32,
    pub n: u32,
    pub k: u32,
    pub first_row: u32,
    pub shard_rows: u32,
    pub longer_shards: u32,
    pub shards: u32,
    pub chunk_rows: u32,
    pub chunks: u32,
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

/// A compute shader. All but `Elementwise` are `product.wgsl` joined with one layer's operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shader {
    DenseForward,
    DenseBackward,
    DenseGradient,
    ConvolutionForward,
    ConvolutionBackward,
    ConvolutionGradient,
    /// An entry point of `elementwise.wgsl`, which has one thread for each of m × n values.
    Elementwise(&'static str),
}

impl Shader {
    fn source(self) -> String {
        let product_source = include_str!("wgsl/product.wgsl");
        let image_source = include_str!("wgsl/image.wgsl");
        let parts: &[&str] = match self {
            Self::DenseForward => &[product_source, include_str!("wgsl/dense_forward.wgsl")],
            Self::DenseBackward => &[product_source, include_str!("wgsl/dense_backward.wgsl")],
            Self::DenseGradient => &[product_source, include_str!("wgsl/dense_gradient.wgsl")],
            Self::ConvolutionForward => {
                &[product_source, image_source, include_str!("wgsl/convolution_forward.wgsl")]
            }
            Self::ConvolutionBackward => {
                &[product_source, image_source, include_str!("wgsl/convolution_backward.wgsl")]
            }
            Self::ConvolutionGradient => {
                &[product_source, image_source, include_str!("wgsl/convolution_gradient.wgsl")]
            }
            Self::Elementwise(_) => &[include_str!("wgsl/elementwise.wgsl")],
        };
        include_str!("wgsl/params.wgsl").to_owned() + &parts.concat()
    }

    /// Returns the number of workgroups to dispatch.
    pub fn workgroups(self, params: &ShaderParams) -> u32 {
        match self {
            Self::Elementwise(_) => (params.m * params.n).div_ceil(THREADS),
            _ => params.m.div_ceil(TILE) * params.n.div_ceil(TILE) * params.shards * params.chunks,
        }
    }
}

/// The compiled shaders, which all share one layout of four read-only and two writable buffers.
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
            immediate_size: size_of::<ShaderParams>() as u32,
        });
        Self { bindings, layout, compiled: HashMap::new() }
    }

    /// Returns a shader's pipeline, and compiles it on first use.
    pub fn get(&mut self, device: &Device, shader: Shader) -> ComputePipeline {
        let compile = || {
            let source = ShaderSource::Wgsl(shader.source().into());
            device.create_compute_pipeline(&ComputePipelineDescriptor {
                label: Some(&format!("{shader:?}")),
                layout: Some(&self.layout),
                module: &device.create_shader_module(ShaderModuleDescriptor { label: None, source }),
                entry_point: Some(if let Shader::Elementwise(entry) = shader { entry } else { "product" }),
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
