//! A long vector of weights or optimizer state, which can be assembled from shared buffers and cloned without
//! copying.

use std::{
    fmt,
    ops::{Deref, Range},
    sync::Arc,
};

use parking_lot::Mutex;

/// A contiguous part of a vector's values. They never change while they are shared.
pub type Chunk = Arc<dyn Deref<Target = [f32]> + Send + Sync>;

/// An immutable vector of f32s that is stored as a sequence of chunks. Clones share those chunks.
#[derive(Clone, Default)]
pub struct ChunkedVector(Arc<[PlacedChunk]>);

/// A chunk with its range in the vector. The lock lets `unshare` replace it.
struct PlacedChunk {
    range: Range<usize>,
    chunk: Mutex<Chunk>,
}

impl FromIterator<Chunk> for ChunkedVector {
    fn from_iter<Chunks: IntoIterator<Item = Chunk>>(chunks: Chunks) -> Self {
        let mut end = 0;
        let place = |chunk: Chunk| {
            let start = end;
            end += chunk.len();
            PlacedChunk { range: start..end, chunk: Mutex::new(chunk) }
        };
        Self(chunks.into_iter().map(place).collect())
    }
}

impl From<Vec<f32>> for ChunkedVector {
    fn from(values: Vec<f32>) -> Self {
        Self::from_iter([Arc::new(values) as Chunk])
    }
}

impl ChunkedVector {
    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |part| part.range.end)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Iterates over the chunks in order.
    pub fn chunks(&self) -> impl Iterator<Item = Chunk> {
        self.0.iter().map(|part| part.chunk.lock().clone())
    }

    /// Fills `out` with the values from `start` on.
    pub fn copy_to(&self, mut start: usize, mut out: &mut [f32]) {
        while !out.is_empty() {
            let part = &self.0[self.0.partition_point(|part| part.range.end <= start)];
            let length = out.len().min(part.range.end - start);
            let (filled, rest) = out.split_at_mut(length);
            filled.copy_from_slice(&part.chunk.lock()[start - part.range.start..][..length]);
            start += length;
            out = rest;
        }
    }

    /// Copies the values into one contiguous vector.
    pub fn to_vec(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.len()];
        self.copy_to(0, &mut values);
        values
    }

    /// Replaces each chunk with a copy. The parameter server that it came from can then reuse it at its next update,
    /// where it would otherwise have to copy it during that step.
    pub fn unshare(&self) {
        for (part, chunk) in self.0.iter().zip(self.chunks()) {
            let copy = Arc::new(chunk.to_vec());
            *part.chunk.lock() = copy;
        }
    }
}

impl PartialEq for ChunkedVector {
    fn eq(&self, other: &Self) -> bool {
        self.to_vec() == other.to_vec()
    }
}

impl fmt::Debug for ChunkedVector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ChunkedVector of {} values", self.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_read_across_chunks_before_and_after_they_are_unshared() {
        let chunks = [vec![0.0_f32, 1.0], vec![2.0], vec![3.0, 4.0, 5.0]].map(Arc::new);
        let vector: ChunkedVector = chunks.iter().map(|chunk| chunk.clone() as Chunk).collect();
        for holders in [2, 1] {
            let mut middle = [0.0; 3];
            vector.copy_to(1, &mut middle);
            assert_eq!(middle, [1.0, 2.0, 3.0]);
            assert!(chunks.iter().all(|chunk| Arc::strong_count(chunk) == holders));
            vector.unshare();
        }
    }
}
