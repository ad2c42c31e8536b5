//! An asynchronous transfer from the GPU to the host, during which both go on with other work.

use wgpu::{Buffer, MapMode, SubmissionIndex};

use crate::{Error, Gpu};

/// A staging buffer. Queue copies into `buffer`, call `start`, and later call `finish`.
pub struct Readback {
    pub buffer: Buffer,
    /// While a transfer is in flight, this holds the submission that fills the buffer and the number of
    /// bytes.
    started: Option<(Option<SubmissionIndex>, u64)>,
}

impl Readback {
    pub fn new(gpu: &Gpu, values: usize) -> Result<Self, Error> {
        Ok(Self { buffer: gpu.staging_buffer(values)?, started: None })
    }

    /// Submits the queued commands, which must copy `values` values into the buffer.
    pub fn start(&mut self, gpu: &mut Gpu, values: usize) {
        self.started = Some((gpu.submit(), 4 * values as u64));
        // A failure shows when the buffer is read.
        self.buffer.map_async(MapMode::Read, ..4 * values.max(1) as u64, drop);
    }

    /// Waits for the transfer, and passes its values to `read`.
    pub fn finish<T>(&mut self, gpu: &Gpu, read: impl FnOnce(&[f32]) -> T) -> Result<T, Error> {
        let (submission, bytes) = self.started.take().expect("`start` was called first");
        gpu.wait(submission)?;
        let view =
            self.buffer.get_mapped_range(..bytes.max(4)).map_err(|error| Error::Lost(error.to_string()))?;
        let result = read(bytemuck::cast_slice(&view[..bytes as usize]));
        drop(view);
        self.buffer.unmap();
        Ok(result)
    }
}
