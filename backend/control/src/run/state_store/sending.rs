//! Reads the tensors that a replica wants from the saved state, a window at a time.

use std::{collections::VecDeque, io};

use shoal_buffers::{
    Buffer, BufferPool,
    tensor_bytes::{TRANSFER_WINDOW, chunk_bytes, to_chunks},
};

use crate::models::{Location, ScriptState};

pub struct Sending {
    tensors: VecDeque<Location>,
    /// How much of the first tensor has been sent.
    sent_bytes: u64,
    unacknowledged: usize,
}

impl Sending {
    /// `wanted` has positions in the state's index.
    pub fn begin(state: &ScriptState, wanted: &[usize]) -> io::Result<Self> {
        let tensors = wanted.iter().filter_map(|position| state.index.tensors.get(*position));
        let tensors = tensors.map(|tensor| state.location(tensor)).collect::<io::Result<_>>()?;
        Ok(Self { tensors, sent_bytes: 0, unacknowledged: 0 })
    }

    pub fn is_complete(&self) -> bool {
        self.tensors.is_empty()
    }

    /// Returns as many chunks as the window has room for, now that the receiver has taken this many more buffers.
    pub fn next_chunks(&mut self, acknowledged: usize, pool: &BufferPool) -> io::Result<Vec<Vec<Buffer>>> {
        self.unacknowledged = self.unacknowledged.saturating_sub(acknowledged);
        let mut chunks = Vec::new();
        while self.unacknowledged < TRANSFER_WINDOW
            && let Some(tensor) = self.tensors.front()
        {
            let bytes = tensor.read(self.sent_bytes, chunk_bytes(pool) as u64)?;
            self.sent_bytes += bytes.len() as u64;
            if bytes.is_empty() {
                self.tensors.pop_front();
                self.sent_bytes = 0;
            }
            for chunk in to_chunks(pool, &bytes) {
                self.unacknowledged += chunk.len();
                chunks.push(chunk);
            }
        }
        Ok(chunks)
    }
}
