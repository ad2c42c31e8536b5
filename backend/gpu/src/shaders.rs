//! The shaders' sources, their parameters, and their pipelines, which are compiled when first used.

use std::collections::HashMap;

use bytemuck::{Pod, Zeroable};
use wgpu::{
    BindGroupLayout, BindGroupLayoutDescriptor, BindGroupLayoutEntry, BindingType, BufferBindingType,
    ComputePipeline, ComputePipelineDescriptor, Device, PipelineCompilationOptions, PipelineLayout,
    PipelineLayoutDescriptor, ShaderModule, ShaderModuleDescriptor, ShaderRuntimeChecks, ShaderSource,
    ShaderStages,
};

/// This must match the constant in `params.wgsl`.
const THREADS: u32 = 64;
/// A shader has this many read-only buffers, and then as many writable ones.
pub const INPUTS: usize = 4;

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
    pub threshold: u32,
    pub layer: u32,
    pub scale: f32,
    pub offset: u32,
    pub updates: u32,
    pub step: u32,
}

impl ShaderParams {
    pub fn sized(m: usize, n: usize) -> Self {
        Self { m: m as u32, n: n as u32, ..Self::default() }
    }
}

/// The operands that `product.wgsl` is joined with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Product {
    DenseForward,
    DenseBackward,
    DenseGradient,
    ConvolutionForward,
    ConvolutionBackward,
    ConvolutionGradient,
}

/// The part of a product that one workgroup computes. It changes the speed, and no bit of the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tile {
    Small = 32,
    Large = 64,
}

impl Tile {
    /// A large tile has twice the multiply-adds for each load, and pays once every multiprocessor of a large GPU gets one.
    const MIN_LARGE_TILES: u32 = 120;

    pub fn suited_to(params: &ShaderParams) -> Self {
        let is_filled = params.m.min(params.n) > Self::Small as u32;
        if is_filled && Self::Large.count(params) >= Self::MIN_LARGE_TILES {
            Self::Large
        } else {
            Self::Small
        }
    }

    fn count(self, params: &ShaderParams) -> u32 {
        let side = self as u32;
        params.m.div_ceil(side) * params.n.div_ceil(side) * (params.shards * params.chunks).max(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shader {
    Product(Product, Tile),
    Gather,
    CrossEntropy,
    SquaredError,
    AddChunks,
    AddHalves,
    DescribeRows,
    AddRowLosses,
    AddShardLosses,
    BlockNorms,
    Clip,
    Stamp,
    #[cfg(test)]
    ExactTest,
}

/// Joins files of the folder `wgsl`.
macro_rules! wgsl {
    ($($name:literal),+) => {
        concat!($(include_str!(concat!("wgsl/", $name, ".wgsl"))),+)
    };
}

impl Product {
    fn source(self) -> &'static str {
        match self {
            Self::DenseForward => wgsl!("dense_forward"),
            Self::DenseBackward => wgsl!("input_gradient", "dense_backward"),
            Self::DenseGradient => wgsl!("exact", "step", "optimizer", "dense_gradient"),
            Self::ConvolutionForward => wgsl!("image", "convolution_forward"),
            Self::ConvolutionBackward => wgsl!("input_gradient", "convolution_backward"),
            Self::ConvolutionGradient => wgsl!("image", "convolution_gradient"),
        }
    }
}

impl Shader {
    /// Returns the source and its entry point.
    fn source(self) -> (String, &'static str) {
        let gradient_sum = wgsl!("output", "exact", "step", "optimizer", "gradient_sum");
        let loss_sum = wgsl!("exact", "step", "u64", "double", "loss_sum");
        let clip = wgsl!("exact", "step", "u64", "double", "clip");
        let product_source;
        let (source, entry) = match self {
            Self::Product(product, tile) => {
                let blocks = tile as u32 / Tile::Small as u32;
                product_source =
                    format!("const BLOCKS = {blocks}u;\n{}{}", wgsl!("output", "product"), product.source());
                (&*product_source, "product")
            }
            Self::Gather => (wgsl!("output", "gather"), "gather"),
            Self::CrossEntropy => (wgsl!("loss"), "cross_entropy"),
            Self::SquaredError => (wgsl!("loss"), "squared_error"),
            Self::AddChunks => (gradient_sum, "add_chunks"),
            Self::AddHalves => (gradient_sum, "add_halves"),
            Self::DescribeRows => (wgsl!("step", "u64", "row_order"), "describe_rows"),
            Self::AddRowLosses => (loss_sum, "add_row_losses"),
            Self::AddShardLosses => (loss_sum, "add_shard_losses"),
            Self::BlockNorms => (clip, "block_norms"),
            Self::Clip => (clip, "clip"),
            Self::Stamp => (wgsl!("output", "stamp"), "stamp"),
            #[cfg(test)]
            Self::ExactTest => (wgsl!("exact", "step", "u64", "double", "exact_test"), "test"),
        };
        (wgsl!("params").to_owned() + source, entry)
    }

    /// Returns the number of workgroups to dispatch.
    pub fn workgroups(self, params: &ShaderParams) -> u32 {
        match self {
            Self::Product(_, tile) => tile.count(params),
            Self::Gather | Self::DescribeRows | Self::AddRowLosses => (params.m * params.n).div_ceil(THREADS),
            Self::CrossEntropy | Self::SquaredError | Self::AddShardLosses => params.m.div_ceil(THREADS),
            Self::AddChunks => params.m.div_ceil(4 * THREADS / 8),
            Self::AddHalves => params.m.div_ceil(4 * THREADS),
            Self::BlockNorms => params.m.div_ceil(shoal_kernels::BLOCK_VALUES as u32),
            Self::Clip | Self::Stamp => 1,
            #[cfg(test)]
            Self::ExactTest => params.m.div_ceil(THREADS),
        }
    }
}

/// The compiled shaders, which all share one layout.
pub struct Pipelines {
    pub bindings: BindGroupLayout,
    layout: PipelineLayout,
    compiled: HashMap<Shader, ComputePipeline>,
}

impl Pipelines {
    pub fn new(device: &Device) -> Self {
        let entries: [_; 2 * INPUTS] = std::array::from_fn(|binding| BindGroupLayoutEntry {
            binding: binding as u32,
            visibility: ShaderStages::COMPUTE,
            ty: BindingType::Buffer {
                ty: BufferBindingType::Storage { read_only: binding < INPUTS },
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
    pub fn get(&mut self, device: &Device, shader: Shader) -> &ComputePipeline {
        let compile = || {
            let (source, entry) = shader.source();
            device.create_compute_pipeline(&ComputePipelineDescriptor {
                label: Some(&format!("{shader:?}")),
                layout: Some(&self.layout),
                module: &create_module(device, source),
                entry_point: Some(entry),
                compilation_options: PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            })
        };
        self.compiled.entry(shader).or_insert_with(compile)
    }
}

/// Leaves out the clamp that wgpu would put on each index, and the counter that it would add to each loop.
#[expect(unsafe_code, reason = "wgpu's checks would add instructions to each load of the inner loop")]
fn create_module(device: &Device, source: String) -> ShaderModule {
    let descriptor = ShaderModuleDescriptor { label: None, source: ShaderSource::Wgsl(source.into()) };
    // SAFETY: The sources are this crate's own. Their loops end, and their indices stay below the dimensions in
    // `ShaderParams`, for which `BufferSizes` has sized the buffers. The only indices that come from data are class
    // indices, which the encoder keeps below the number of classes.
    unsafe { device.create_shader_module_trusted(descriptor, ShaderRuntimeChecks::unchecked()) }
}
