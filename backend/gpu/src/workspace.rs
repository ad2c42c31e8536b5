//! A worker's tasks on a GPU. Weights go to it, and gradients and scores come back. The data goes once if it fits, and
//! otherwise a batch at a time.
//!
//! A task calls, in this order: `batch.start`, `load`, `write_weights` and `forward_layer` for each layer, and
//! `loss_and_backward`.

use std::ops::Range;

use bytesize::ByteSize;
use shoal_kernels::RowScore;
use shoal_model::{BatchState, Network, ParameterBlocks};
use shoal_protocol::{GpuSpec, Summation};
use wgpu::Buffer;

use crate::{
    Error, Gpu, RowSource,
    gradient::GradientTarget,
    network::NetworkBuffers,
    readback::Readback,
    rows::{self, BatchRows, DataCache, RowBuffers},
    sizes::BufferSizes,
};

/// A network's buffers on one GPU, for one task at a time.
pub struct GpuWorkspace {
    pub gpu: Gpu,
    pub batch: BatchState,
    /// The GPU memory that it and its trainer hold.
    pub bytes: u64,
    /// The GPU memory that the spec allows.
    limit: u64,
    pub(crate) buffers: NetworkBuffers,
    rows: RowBuffers,
    /// One piece's gradient of one layer.
    gradient: Buffer,
    score_readback: Readback,
    /// The transfers of gradients to the host, which the layers use in turn: (pieces, the layer's
    /// parameters).
    pub(crate) readbacks: Vec<Readback>,
    pub(crate) cache: Option<DataCache>,
    /// The host's copy of a batch, if the data is not cached: (rows, features).
    features: Vec<f32>,
}

impl GpuWorkspace {
    /// Allocates for batches of up to `rows` rows, in up to `summation.shards` shards.
    pub fn new(
        gpu: Gpu,
        network: Network,
        summation: Summation,
        rows: usize,
        spec: &GpuSpec,
    ) -> Result<Self, Error> {
        let sizes = BufferSizes::new(&network, summation, rows, gpu.max_buffer_values);
        let in_flight = network.layers.len().min(spec.transfers_in_flight as usize);
        let bytes = sizes.bytes(rows, in_flight);
        let limit = spec.memory_limit_bytes.unwrap_or(u64::MAX);
        check_limit(bytes, limit)?;
        Ok(Self {
            batch: BatchState::new(summation, rows),
            bytes,
            limit,
            buffers: NetworkBuffers::new(&gpu, network, &sizes)?,
            rows: RowBuffers::new(&gpu, rows)?,
            gradient: gpu.storage_buffer(sizes.largest_layer)?,
            score_readback: Readback::new(&gpu, 3 * rows)?,
            readbacks: (0..in_flight)
                .map(|_| Readback::new(&gpu, sizes.transfer))
                .collect::<Result<_, _>>()?,
            cache: None,
            features: Vec::new(),
            gpu,
        })
    }

    /// Frees the buffers, and returns the GPU with its compiled shaders.
    pub fn into_gpu(mut self) -> Gpu {
        self.gpu.commands.forget_buffers();
        self.gpu
    }

    /// Fails if the spec does not allow this many bytes more.
    pub(crate) fn check_room(&self, bytes: u64) -> Result<(), Error> {
        check_limit(self.bytes.saturating_add(bytes), self.limit)
    }

    /// Uploads these data sets, of which the training set must be the first, so that batches are gathered on the GPU. If
    /// they do not fit, it does nothing.
    pub fn cache_data(&mut self, sets: &[&dyn RowSource]) -> Result<(), Error> {
        let width = self.buffers.network.features();
        let bytes = DataCache::bytes(sets, width);
        if self.check_room(bytes).is_ok()
            && let Some(cache) = DataCache::allocate(&self.gpu, sets, width)
        {
            cache.upload(&mut self.gpu, sets)?;
            self.cache = Some(cache);
            self.bytes += bytes;
        }
        Ok(())
    }

    pub fn has_cached_data(&self) -> bool {
        self.cache.is_some()
    }

    pub fn layers(&self) -> usize {
        self.buffers.layers.len()
    }

    /// Loads these rows of `set` as the started batch. `cache_offset` is the number of rows that came before
    /// `set` in `cache_data`.
    pub fn load(&mut self, set: &dyn RowSource, cache_offset: u64, rows: impl Iterator<Item = u64> + Clone) {
        let Some(cache) = &self.cache else {
            self.upload_features(set, rows);
            return loaded_rows(&self.rows, &self.batch).upload_metadata(&self.gpu, &self.batch, 0..);
        };
        self.batch.targets.iter_mut().zip(rows.clone()).for_each(|(target, row)| *target = set.target(row));
        let loaded = loaded_rows(&self.rows, &self.batch);
        loaded.upload_metadata(&self.gpu, &self.batch, rows.map(|row| (cache_offset + row) as u32));
        cache.gather(&mut self.gpu, loaded, &self.buffers.layers[0].input);
    }

    /// Encodes the started batch on the host, sets its targets, and uploads its features.
    pub(crate) fn upload_features(&mut self, set: &dyn RowSource, rows: impl Iterator<Item = u64>) {
        let width = self.buffers.network.features();
        rows::encode(set, rows, width, &mut self.features, &mut self.batch.targets);
        self.gpu.write(&self.buffers.layers[0].input, 0, &[&self.features]);
    }

    pub fn write_weights(&mut self, index: usize, parameters: ParameterBlocks) {
        let buffers = &self.buffers.layers[index];
        let values: usize = parameters.iter().map(|block| block.len()).sum();
        let shape = [buffers.layer.fan_in + 1, buffers.layer.units];
        assert!(
            values == shape[0] * shape[1],
            "GPU forward: `parameters` has {values} values, and needs {shape:?}"
        );
        self.gpu.write(&buffers.parameters, 0, parameters);
    }

    /// Starts one layer and its dropout. It does not wait, so the next layer's weights are uploaded while
    /// this one is computed.
    pub fn forward_layer(&mut self, index: usize) {
        self.buffers.forward(&mut self.gpu, index, &self.batch, loaded_rows(&self.rows, &self.batch));
        self.gpu.submit();
    }

    /// Scores the loaded rows, and in training runs the backward pass. It waits for the GPU.
    ///
    /// `deliver` is given each layer's index and gradient, (pieces, the layer's parameters), from the last
    /// layer to the first, while the GPU computes the earlier layers.
    pub fn loss_and_backward(&mut self, deliver: impl FnMut(usize, &[f32])) -> Result<(), Error> {
        let rows = loaded_rows(&self.rows, &self.batch);
        self.buffers.compute_loss(&mut self.gpu, rows);
        self.gpu.commands.copy(&self.rows.scores, &self.score_readback.buffer, 0, 3 * rows.count);
        self.score_readback.start(&mut self.gpu, 3 * rows.count);
        if self.batch.training.is_some() {
            self.backward(deliver)?;
        }
        self.score_readback.finish(&self.gpu, |values: &[[f32; 3]]| {
            for (score, &[loss, prediction, log_odds]) in self.batch.scores.iter_mut().zip(values) {
                *score = RowScore { loss, prediction, log_odds };
            }
        })
    }

    fn backward(&mut self, mut deliver: impl FnMut(usize, &[f32])) -> Result<(), Error> {
        let layers = self.layers();
        let in_flight = self.readbacks.len();
        let mut collect = |this: &mut Self, indices: Range<usize>| {
            indices.rev().try_for_each(|index| {
                this.readbacks[index % in_flight].finish(&this.gpu, |pieces| deliver(index, pieces))
            })
        };
        for index in (0..layers).rev() {
            // This layer reuses the readback of the layer `in_flight` after it, whose gradient must be
            // delivered first.
            collect(self, index + in_flight..layers.min(index + in_flight + 1))?;
            self.start_backward_layer(index);
        }
        collect(self, 0..in_flight)
    }

    /// Starts computing and reading back a layer's gradient, and carries the backward pass to the previous
    /// layer.
    fn start_backward_layer(&mut self, index: usize) {
        let slot = index % self.readbacks.len();
        let readback = &mut self.readbacks[slot];
        let values = self.buffers.layers[index].layer.range().len();
        let mut filled = 0;
        for piece in self.batch.pieces() {
            self.buffers.gradient(
                &mut self.gpu,
                index,
                &self.batch,
                piece,
                GradientTarget::Store(&self.gradient),
            );
            self.gpu.commands.copy(&self.gradient, &readback.buffer, filled, values);
            filled += values;
        }
        readback.start(&mut self.gpu, filled);
        if index > 0 {
            self.buffers.backward(&mut self.gpu, index, &self.batch);
            self.gpu.submit();
        }
    }
}

fn loaded_rows<'a>(buffers: &'a RowBuffers, batch: &BatchState) -> BatchRows<'a> {
    BatchRows { buffers, first: 0, count: batch.targets.len() }
}

fn check_limit(needed: u64, limit: u64) -> Result<(), Error> {
    if needed > limit {
        return Err(Error::OverLimit { needed: ByteSize(needed), limit: ByteSize(limit) });
    }
    Ok(())
}
