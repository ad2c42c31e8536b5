//! An asynchronous transfer from the GPU to the host, during which both go on with other work.

use bytemuck::Pod;
use wgpu::{Buffer, MapMode, SubmissionIndex};

use crate::{Error, Gpu};

/// A staging buffer. Queue copies into `buffer`, call `start`, and later call `finish`.
pub struct Readback {
    /// The GPU's stamp follows the values.
    pub buffer: Buffer,
    in_flight: Option<Transfer>,
}

struct Transfer {
    submission: Option<SubmissionIndex>,
    values: usize,
    expected_stamp: u32,
}

impl Readback {
    pub fn new(gpu: &Gpu, values: usize) -> Result<Self, Error> {
        Ok(Self { buffer: gpu.staging_buffer(values + 1)?, in_flight: None })
    }

    /// Submits the queued commands, which must copy `values` values into the buffer.
    pub fn start(&mut self, gpu: &mut Gpu, values: usize) {
        let expected_stamp = gpu.commands.copy_stamp(&self.buffer, values);
        self.in_flight = Some(Transfer { submission: gpu.submit(), values, expected_stamp });
        // A failure shows when the buffer is read.
        self.buffer.map_async(MapMode::Read, ..4 * (values as u64 + 1), drop);
    }

    /// Waits for the transfer, and passes its values to `read`. Fails if the GPU has left out any work so far.
    pub fn finish<V: Pod, T>(&mut self, gpu: &Gpu, read: impl FnOnce(&[V]) -> T) -> Result<T, Error> {
        let Transfer { submission, values, expected_stamp } =
            self.in_flight.take().expect("`start` was called first");
        gpu.wait(submission)?;
        let view = self.buffer.get_mapped_range(..4 * (values as u64 + 1));
        let view = view.map_err(|error| Error::Lost(error.to_string()))?;
        let (bytes, stamp) = view.split_at(4 * values);
        let result = if stamp == expected_stamp.to_ne_bytes() {
            Ok(read(bytemuck::cast_slice(bytes)))
        } else {
            Err(Error::DroppedWork)
        };
        drop(view);
        self.buffer.unmap();
        result
    }

    /// Passes the first `values` values of a buffer to `read`, once the queued commands have run.
    pub fn read<V: Pod, T>(
        &mut self,
        gpu: &mut Gpu,
        buffer: &Buffer,
        values: usize,
        read: impl FnOnce(&[V]) -> T,
    ) -> Result<T, Error> {
        gpu.commands.advance_stamp();
        gpu.commands.copy(buffer, &self.buffer, 0, values);
        self.start(gpu, values);
        self.finish(gpu, read)
    }
}
