//! The rows of a batch on the GPU: where they come from, their metadata, and their scores.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use ndarray::{ArrayViewMut1, ArrayViewMut2, aview_mut1};
use shoal_dataset::EncodedTable;
use shoal_model::BatchState;
use wgpu::Buffer;

use crate::{
    Error, Gpu,
    shaders::{Shader, ShaderParams},
};

/// A data set is uploaded this many values at a time.
const UPLOAD_VALUES: usize = 1 << 20;
/// Each batch takes a dispatch for each buffer of the cached data, so there are at most this many.
const MAX_CACHE_PARTS: usize = 16;

/// A data set on the host. `EncodedTable` explains the methods.
pub trait RowSource {
    fn rows(&self) -> u64;
    fn gather(
        &self,
        rows: &mut dyn Iterator<Item = u64>,
        features: ArrayViewMut2<f32>,
        targets: ArrayViewMut1<f32>,
    );
    fn target(&self, row: u64) -> f32;
}

impl RowSource for EncodedTable {
    fn rows(&self) -> u64 {
        self.rows()
    }

    fn gather(
        &self,
        rows: &mut dyn Iterator<Item = u64>,
        features: ArrayViewMut2<f32>,
        targets: ArrayViewMut1<f32>,
    ) {
        self.gather(rows, features, targets);
    }

    fn target(&self, row: u64) -> f32 {
        self.target(row)
    }
}

/// What the shaders know of a row, apart from its features.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RowMetadata {
    /// The row's index in the data that is cached on the GPU.
    pub source: u32,
    /// Its class index or quantity.
    pub label: f32,
    /// The weight of its class in the loss.
    pub weight: f32,
    /// The seed of its dropout masks.
    pub seed: u32,
}

/// A `RowMetadata` and a `RowScore` for each row of one or more batches.
pub struct RowBuffers {
    pub metadata: Buffer,
    pub scores: Buffer,
}

impl RowBuffers {
    pub const VALUES_PER_ROW: usize = 7;

    pub fn new(gpu: &Gpu, rows: usize) -> Result<Self, Error> {
        Ok(Self { metadata: gpu.storage_buffer(4 * rows)?, scores: gpu.storage_buffer(3 * rows)? })
    }
}

/// One batch's part of some `RowBuffers`.
#[derive(Clone, Copy)]
pub struct BatchRows<'a> {
    pub buffers: &'a RowBuffers,
    pub first: usize,
    pub count: usize,
}

impl BatchRows<'_> {
    /// Uploads the metadata of a batch whose targets are set. `sources` gives each row's index in the cached data.
    pub fn upload_metadata(self, gpu: &Gpu, batch: &BatchState, sources: impl Iterator<Item = u32>) {
        let metadata_of = |(row, (seed, source))| RowMetadata {
            source,
            seed,
            label: batch.targets[row],
            weight: batch.class_weight(row).unwrap_or(1.0),
        };
        let metadata: Vec<_> = batch.dropout_seeds().zip(sources).enumerate().map(metadata_of).collect();
        gpu.write(&self.buffers.metadata, 4 * self.first, &[&metadata]);
    }
}

/// Encodes one row of `set` for each of `targets`, and resizes `features` to hold them.
pub fn encode(
    set: &dyn RowSource,
    mut rows: impl Iterator<Item = u64>,
    width: usize,
    features: &mut Vec<f32>,
    targets: &mut [f32],
) {
    features.resize(targets.len() * width, 0.0);
    let features = ArrayViewMut2::from_shape((targets.len(), width), features).expect("it has that shape");
    set.gather(&mut rows, features, aview_mut1(targets));
}

/// Encoded data sets on the GPU, one after another.
pub struct DataCache {
    width: usize,
    /// Each buffer has a range of the rows, since a GPU limits the size of one.
    parts: Vec<(Range<usize>, Buffer)>,
    pub labels: Buffer,
}

impl DataCache {
    pub fn bytes(sets: &[&dyn RowSource], width: usize) -> u64 {
        sets.iter().map(|set| set.rows()).sum::<u64>().saturating_mul(4 * (width as u64 + 1))
    }

    /// Returns `None` if the GPU has no room for these sets.
    pub fn allocate(gpu: &Gpu, sets: &[&dyn RowSource], width: usize) -> Option<Self> {
        let rows = sets.iter().map(|set| set.rows() as usize).sum::<usize>();
        let part_rows = gpu.max_buffer_values / width;
        if rows > MAX_CACHE_PARTS * part_rows {
            return None;
        }
        let part = |first: usize| {
            let rows = first..rows.min(first + part_rows);
            Some((rows.clone(), gpu.storage_buffer(rows.len() * width).ok()?))
        };
        let parts = (0..rows).step_by(part_rows).map(part).collect::<Option<_>>()?;
        Some(Self { width, parts, labels: gpu.storage_buffer(rows).ok()? })
    }

    pub fn upload(&self, gpu: &mut Gpu, sets: &[&dyn RowSource]) -> Result<(), Error> {
        let mut features = Vec::new();
        let mut targets = Vec::new();
        let mut uploaded = 0;
        for set in sets {
            let set_rows = uploaded..uploaded + set.rows() as usize;
            for (part_rows, buffer) in &self.parts {
                while uploaded < set_rows.end.min(part_rows.end) {
                    let end =
                        set_rows.end.min(part_rows.end).min(uploaded + UPLOAD_VALUES.div_ceil(self.width));
                    targets.resize(end - uploaded, 0.0);
                    let rows = (uploaded..end).map(|row| (row - set_rows.start) as u64);
                    encode(*set, rows, self.width, &mut features, &mut targets);
                    gpu.write(buffer, (uploaded - part_rows.start) * self.width, &[&features]);
                    gpu.write(&self.labels, uploaded, &[&targets]);
                    gpu.commands.advance_stamp();
                    let submission = gpu.submit();
                    gpu.wait(submission)?;
                    uploaded = end;
                }
            }
        }
        Ok(())
    }

    /// Copies the features of the rows that the metadata names.
    pub fn gather(&self, gpu: &mut Gpu, rows: BatchRows, to: &Buffer) {
        for (part_rows, buffer) in &self.parts {
            let params = ShaderParams {
                k: part_rows.len() as u32,
                first_row: part_rows.start as u32,
                offset: rows.first as u32,
                ..ShaderParams::sized(rows.count, self.width)
            };
            gpu.commands.dispatch(
                Shader::Gather,
                params,
                &[Some(buffer), Some(&rows.buffers.metadata)],
                &[Some(to)],
            );
        }
    }
}
