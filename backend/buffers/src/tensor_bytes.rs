//! Moves the raw bytes of a script's tensors in pooled buffers, and hashes them.

use twox_hash::XxHash3_128;

use crate::{Buffer, BufferPool};

const BUFFERS_PER_CHUNK: usize = 16;
/// A donor waits while this many of its buffers are not acknowledged, which bounds the memory of a transfer.
pub const TRANSFER_WINDOW: usize = 256;

/// Returns the most bytes that one chunk carries.
pub fn chunk_bytes(pool: &BufferPool) -> usize {
    4 * pool.capacity() * BUFFERS_PER_CHUNK
}

/// Copies `bytes` into chunks. The buffers of one chunk have the same length, as those of a frame must.
pub fn to_chunks<'a>(pool: &'a BufferPool, bytes: &'a [u8]) -> impl Iterator<Item = Vec<Buffer>> + 'a {
    let buffer_bytes = 4 * pool.capacity();
    let (whole, rest) = bytes.split_at(bytes.len() - bytes.len() % buffer_bytes);
    let copy = |part: &[u8]| {
        let mut buffer = pool.take(part.len().div_ceil(4));
        let (values, padding) = bytemuck::cast_slice_mut::<f32, u8>(&mut buffer).split_at_mut(part.len());
        values.copy_from_slice(part);
        padding.fill(0);
        buffer
    };
    let chunks = whole.chunks(chunk_bytes(pool)).chain(rest.chunks(buffer_bytes));
    chunks.map(move |chunk| chunk.chunks(buffer_bytes).map(copy).collect())
}

/// Returns a buffer's bytes without the padding, given how many the tensor still lacks.
pub fn buffer_bytes(buffer: &Buffer, remaining: u64) -> &[u8] {
    &bytemuck::cast_slice(buffer)[..buffer.bytes().min(remaining) as usize]
}

/// Computes `TensorInfo::hash` of bytes that come in parts.
#[derive(Default)]
pub struct TensorHasher(XxHash3_128);

impl TensorHasher {
    pub fn hash(bytes: &[u8]) -> String {
        format!("{:032x}", XxHash3_128::oneshot(bytes))
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    pub fn finish(&self) -> String {
        format!("{:032x}", self.0.finish_128())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_of_any_length_cross_whole_with_the_same_hash() {
        let pool = BufferPool::with_capacity(3, 0);
        for length in [0, 1, 5, 12, 13, 192, 193, 1001] {
            let bytes: Vec<u8> = (0..length).map(|index| index as u8).collect();
            let mut received = Vec::new();
            let mut hasher = TensorHasher::default();
            for chunk in to_chunks(&pool, &bytes) {
                assert!(chunk.iter().all(|buffer| buffer.len() == chunk[0].len()));
                for buffer in &chunk {
                    let part = buffer_bytes(buffer, (length - received.len()) as u64);
                    hasher.update(part);
                    received.extend_from_slice(part);
                }
            }
            assert_eq!((hasher.finish(), &received), (TensorHasher::hash(&bytes), &bytes));
        }
    }
}
