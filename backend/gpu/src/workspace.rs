//! The forward and backward passes on a GPU. Weights go to it, and gradients and scores come back. The data
//! goes once if it fits, and otherwise a batch at a time.
//!
//! A step calls, in this order: `batch.start`, `load`, `forward_layer` for each layer, and
//! `loss_and_backward`.

use std::ops::Range;

use bytesize::ByteSize;
use ndarray::{ArrayViewMut1, ArrayViewMut2, aview_mut1};
use shoal_dataset::EncodedTable;
use shoal_kernels::{Dropout, RowScore};
use shoal_model::{BatchState, FingerprintProbe, Network, ParameterBlocks};
use shoal_protocol::{GpuSpec, Summation};
use wgpu::Buffer;

use crate::{
    Error, Gpu,
    kernels::{GradientBuffers, LayerBuffers, RowMetadata},
    readback::Readback,
    sizes::BufferSizes,
};

/// A data set is uploaded in parts of about this many values.
const UPLOAD_VALUES: usize = 1 << 20;

/// A network's buffers on one GPU, for one task at a time.
pub struct GpuWorkspace {
    pub gpu: Gpu,
    pub batch: BatchState,
    /// The GPU memory that it holds.
    pub bytes: u64,
    /// The GPU memory that the spec allows.
    limit: u64,
    network: Network,
    layers: Vec<LayerBuffers>,
    /// The gradient at the current layer's output: (rows, the layer's outputs). Between the forward pass and
    /// the loss, it holds the network's output.
    grad_output: Buffer,
    /// The gradient at the current layer's input: (rows, the layer's inputs). The two swap after each layer.
    grad_input: Buffer,
    gradient_buffers: GradientBuffers,
    /// A `RowMetadata` for each loaded row: (rows, 4).
    row_metadata: Buffer,
    /// A `RowScore` for each loaded row: (rows, 3).
    scores: Buffer,
    score_readback: Readback,
    /// The transfers of gradients to the host, which the layers use in turn: (pieces, the layer's
    /// parameters).
    readbacks: Vec<Readback>,
    /// The encoded data sets, if they fit on the GPU: (all rows, features).
    cached_data: Option<Buffer>,
    /// The host's copy of a batch, if the data is not cached: (rows, features).
    features: Vec<f32>,
}

/// Resizes `buffer` to this shape, and views it so.
fn resized_view(buffer: &mut Vec<f32>, rows: usize, width: usize) -> ArrayViewMut2<'_, f32> {
    buffer.resize(rows * width, 0.0);
    ArrayViewMut2::from_shape((rows, width), buffer).expect("the buffer has that shape")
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
        let sizes = BufferSizes::new(&network, summation, rows, gpu.max_buffer_values());
        let in_flight = network.layers.len().min(spec.transfers_in_flight as usize);
        let bytes = sizes.bytes(rows, in_flight);
        let limit = spec.memory_limit_bytes.unwrap_or(u64::MAX);
        if bytes > limit {
            return Err(Error::OverLimit { needed: ByteSize(bytes), limit: ByteSize(limit) });
        }
        let layers = network.layers.iter().zip(&sizes.layers).map(|(&layer, sizes)| {
            let pool_indices = layer.image.map(|_| gpu.storage_buffer(sizes.pool_indices)).transpose()?;
            Ok(LayerBuffers {
                layer,
                parameters: gpu.storage_buffer(sizes.parameters)?,
                input: gpu.storage_buffer(sizes.input)?,
                pool_indices,
            })
        });
        Ok(Self {
            batch: BatchState::new(summation, rows),
            bytes,
            limit,
            layers: layers.collect::<Result<_, Error>>()?,
            grad_output: gpu.storage_buffer(sizes.activation_gradient)?,
            grad_input: gpu.storage_buffer(sizes.activation_gradient)?,
            gradient_buffers: GradientBuffers {
                chunks: gpu.storage_buffer(sizes.chunks)?,
                totals: gpu.storage_buffer(sizes.totals)?,
                shards_at_once: sizes.shards_at_once,
            },
            row_metadata: gpu.storage_buffer(4 * rows)?,
            scores: gpu.storage_buffer(3 * rows)?,
            score_readback: Readback::new(&gpu, 3 * rows)?,
            readbacks: (0..in_flight)
                .map(|_| Readback::new(&gpu, sizes.transfer))
                .collect::<Result<_, _>>()?,
            cached_data: None,
            features: Vec::new(),
            network,
            gpu,
        })
    }

    /// Uploads these data sets, one after another, so that batches are gathered on the GPU. If they do not
    /// fit, it does nothing.
    pub fn cache_data(&mut self, sets: &[&EncodedTable]) -> Result<(), Error> {
        let width = self.network.features();
        let values = sets.iter().map(|set| set.rows() as usize).sum::<usize>().saturating_mul(width);
        let bytes = self.bytes.saturating_add((values as u64).saturating_mul(4));
        if bytes > self.limit {
            return Ok(());
        }
        let Ok(cached_data) = self.gpu.storage_buffer(values) else { return Ok(()) };
        let upload_rows = UPLOAD_VALUES.div_ceil(width);
        let mut uploaded = 0;
        let mut features = Vec::new();
        let mut targets = vec![0.0; upload_rows];
        for set in sets {
            for first in (0..set.rows()).step_by(upload_rows) {
                let end = set.rows().min(first + upload_rows as u64);
                let rows = (end - first) as usize;
                set.gather(
                    &mut (first..end),
                    resized_view(&mut features, rows, width),
                    aview_mut1(&mut targets[..rows]),
                );
                self.gpu.write(&cached_data, uploaded, &[&features]);
                uploaded += features.len();
                let submission = self.gpu.submit();
                self.gpu.wait(submission)?;
            }
        }
        self.cached_data = Some(cached_data);
        self.bytes = bytes;
        Ok(())
    }

    pub fn has_cached_data(&self) -> bool {
        self.cached_data.is_some()
    }

    pub fn layers(&self) -> usize {
        self.layers.len()
    }

    /// Loads these rows of `set` as the started batch. `cache_offset` is the number of rows that came before
    /// `set` in `cache_data`.
    pub fn load(&mut self, set: &EncodedTable, cache_offset: u64, rows: impl Iterator<Item = u64> + Clone) {
        let Some(cached_data) = self.cached_data.clone() else {
            return self.load_with(|features, targets| set.gather(&mut { rows }, features, targets));
        };
        self.batch.targets.iter_mut().zip(rows.clone()).for_each(|(target, row)| *target = set.target(row));
        self.upload_metadata(rows.map(|row| (cache_offset + row) as u32));
        self.gpu.gather(&cached_data, &self.row_metadata, self.batch.targets.len(), &self.layers[0]);
    }

    /// Calls `fill` to write the features, (rows, features), and the targets, (rows), of the started batch,
    /// and uploads them.
    pub(crate) fn load_with(&mut self, fill: impl FnOnce(ArrayViewMut2<f32>, ArrayViewMut1<f32>)) {
        let features = resized_view(&mut self.features, self.batch.targets.len(), self.network.features());
        fill(features, aview_mut1(&mut self.batch.targets));
        self.gpu.write(&self.layers[0].input, 0, &[&self.features]);
        self.upload_metadata(0..);
    }

    /// Uploads each loaded row's metadata. `sources` gives each row's index in the cached data.
    fn upload_metadata(&self, sources: impl Iterator<Item = u32>) {
        let batch = &self.batch;
        let metadata_of = |(row, (seed, source))| RowMetadata {
            source,
            seed,
            target: batch.targets[row],
            weight: batch.class_weight(row).unwrap_or(1.0),
        };
        let row_metadata: Vec<_> = batch.dropout_seeds().zip(sources).enumerate().map(metadata_of).collect();
        self.gpu.write(&self.row_metadata, 0, &[&row_metadata]);
    }

    fn dropout_after(&self, index: usize) -> Option<Dropout> {
        if self.batch.training.is_some() { self.network.dropout_after(index) } else { None }
    }

    /// Starts one layer and its dropout. It does not wait, so the next layer's weights are uploaded while
    /// this one is computed.
    pub fn forward_layer(&mut self, index: usize, parameters: ParameterBlocks) {
        let buffers = &self.layers[index];
        let next = self.layers.get(index + 1);
        let rows = self.batch.targets.len();
        let values: usize = parameters.iter().map(|block| block.len()).sum();
        let shape = [buffers.layer.fan_in + 1, buffers.layer.units];
        assert!(
            values == shape[0] * shape[1],
            "GPU forward: `parameters` has {values} values, and needs {shape:?}"
        );
        let output = next.map_or(&self.grad_output, |next| &next.input);
        self.gpu.write(&buffers.parameters, 0, parameters);
        self.gpu.forward(buffers, rows, next.is_some(), output);
        if let Some(dropout) = self.dropout_after(index) {
            self.gpu.dropout(dropout, &self.row_metadata, [rows, buffers.layer.units], output);
        }
        self.gpu.submit();
    }

    /// Scores the loaded rows, and in training runs the backward pass. It waits for the GPU.
    ///
    /// `deliver` is given each layer's index and gradient, (pieces, the layer's parameters), from the last
    /// layer to the first, while the GPU computes the earlier layers.
    pub fn loss_and_backward(&mut self, deliver: impl FnMut(usize, &[f32])) -> Result<(), Error> {
        let rows = self.batch.targets.len();
        self.gpu.compute_loss(
            &self.row_metadata,
            [rows, self.network.classes],
            &self.grad_output,
            &self.scores,
        );
        self.gpu.copy(&self.scores, &self.score_readback.buffer, 0, 3 * rows);
        self.score_readback.start(&mut self.gpu, 3 * rows);
        if self.batch.training.is_some() {
            self.backward(deliver)?;
        }
        self.score_readback.finish(&self.gpu, |values| {
            for (score, &[loss, prediction, log_odds]) in
                self.batch.scores.iter_mut().zip(values.as_chunks().0)
            {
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
        let buffers = &self.layers[index];
        let slot = index % self.readbacks.len();
        let readback = &mut self.readbacks[slot];
        let values = buffers.layer.range().len();
        let mut filled = 0;
        for piece in self.batch.pieces() {
            self.gpu.gradient(buffers, &self.grad_output, &self.batch, piece, &self.gradient_buffers, 0);
            self.gpu.copy(&self.gradient_buffers.totals, &readback.buffer, filled, values);
            filled += values;
        }
        readback.start(&mut self.gpu, filled);
        if let Some(previous) = index.checked_sub(1) {
            let scale = self.dropout_after(previous).map_or(1.0, |dropout| dropout.scale);
            self.gpu.backward(buffers, self.batch.targets.len(), &self.grad_output, scale, &self.grad_input);
            self.gpu.submit();
            std::mem::swap(&mut self.grad_output, &mut self.grad_input);
        }
    }
}

/// Returns the checksum of the probe's gradient as this GPU and its driver compute it, and hands the GPU
/// back.
pub fn fingerprint(gpu: Gpu) -> Result<(u32, Gpu), Error> {
    let FingerprintProbe { network, weights } = FingerprintProbe::default();
    let summation = FingerprintProbe::SUMMATION;
    let mut workspace =
        GpuWorkspace::new(gpu, network.clone(), summation, FingerprintProbe::ROWS, &GpuSpec::default())?;
    workspace.batch.training = Some(shoal_model::DropoutPosition { dropout_key: 0, epoch_offset: 0 });
    workspace.batch.start(summation, FingerprintProbe::ROWS, summation.root());
    workspace.load_with(FingerprintProbe::fill);
    for (index, layer) in network.layers.iter().enumerate() {
        workspace.forward_layer(index, &[&weights[layer.range()]]);
    }
    let mut gradient = weights;
    workspace
        .loss_and_backward(|index, values| gradient[network.layers[index].range()].copy_from_slice(values))?;
    Ok((FingerprintProbe::checksum(&gradient), workspace.gpu))
}
