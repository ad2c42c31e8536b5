//! A transfer from the GPU, which goes on while the GPU computes and the host does other things.

use wgpu::{Buffer, MapMode, SubmissionIndex};

use crate::{Error, Gpu};

pub struct Readback {
    pub buffer: Buffer,
    /// The submission that fills it, and its bytes.
    started: Option<(Option<SubmissionIndex>, u64)>,
}

impl Readback {
    pub fn new(gpu: &Gpu, values: usize) -> Result<Self, Error> {
        Ok(Self { buffer: gpu.staging(values)?, started: None })
    }

    /// Submits the commands so far, which copy `values` into the buffer.
    pub fn start(&mut self, gpu: &mut Gpu, values: usize) {
        self.started = Some((gpu.submit(), 4 * values as u64));
        // A failure shows when the buffer is read.
        self.buffer.map_async(MapMode::Read, ..4 * values.max(1) as u64, drop);
    }

    pub fn finish<T>(&mut self, gpu: &Gpu, take: impl FnOnce(&[f32]) -> T) -> Result<T, Error> {
        let (submission, bytes) = self.started.take().expect("it was started");
        gpu.wait(submission)?;
        let view =
            self.buffer.get_mapped_range(..bytes.max(4)).map_err(|error| Error::Lost(error.to_string()))?;
        let taken = take(bytemuck::cast_slice(&view[..bytes as usize]));
        drop(view);
        self.buffer.unmap();
        Ok(taken)
    }
}
