//! The arithmetic on one block of a script's pass, which is the same wherever its slice is.

use std::{borrow::Borrow, sync::Arc};

use shoal_buffers::{Buffer, BufferPool, Compressor, compressed_words, expand_bf16};
use shoal_kernels::weighted_sum;
use shoal_protocol::Codec;

/// The sum of some shards' values for one block. It is `None` if none of them has used the block's parameters.
pub type BlockSum = Option<Arc<Buffer>>;

/// Converts blocks to and from the form in which they are sent. A pass's vector is cut into blocks that fill the pool's
/// buffers, and a shorter last one. Pieces and sums are both compressed, and are added as f32.
#[derive(Clone)]
pub struct BlockCodec {
    /// A script's run has `None` or `Bf16`.
    pub codec: Codec,
    pub pool: BufferPool,
}

impl BlockCodec {
    /// Returns the number of blocks in a vector of this length.
    pub fn blocks(&self, values: usize) -> usize {
        values.div_ceil(self.pool.capacity())
    }

    /// Returns the bytes that a whole vector of this length takes on a link.
    pub fn sent_bytes(&self, values: usize) -> u64 {
        4 * compressed_words(self.codec, values) as u64
    }

    fn block_length(&self, values: usize, block: usize) -> usize {
        self.pool.capacity().min(values - block * self.pool.capacity())
    }

    /// Whether a frame's tensors can be this block of a vector of `values` values.
    pub(crate) fn fits(&self, tensors: &[impl Borrow<Buffer>], values: usize, block: usize) -> bool {
        match tensors {
            [] => true,
            [tensor] => {
                tensor.borrow().len() == compressed_words(self.codec, self.block_length(values, block))
            }
            _ => false,
        }
    }

    pub(crate) fn decode(&self, sent: BlockSum, values: usize, block: usize) -> BlockSum {
        if self.codec == Codec::None {
            return sent;
        }
        let sent = sent?;
        let mut expanded = self.pool.take(self.block_length(values, block));
        expand_bf16(&sent, &mut expanded);
        Some(Arc::new(expanded))
    }

    pub(crate) fn encode(&self, sum: BlockSum) -> BlockSum {
        if self.codec == Codec::None {
            return sum;
        }
        sum.map(|sum| Arc::new(Compressor::new(self.codec, 0, self.pool.clone()).compress_copy(&sum, 0)))
    }

    /// Adds in the memory of either operand, unless both are borrowed from other processes.
    pub(crate) fn add(&self, left: BlockSum, right: BlockSum) -> BlockSum {
        let (mut left, mut right) = match (left, right) {
            (Some(left), Some(right)) => (left, right),
            (left, right) => return left.or(right),
        };
        let is_writable =
            |operand: &mut Arc<Buffer>| Arc::get_mut(operand).is_some_and(|it| it.is_writable());
        if !is_writable(&mut left) {
            std::mem::swap(&mut left, &mut right);
        }
        if !is_writable(&mut left) {
            left = Arc::new(self.pool.copy(&left));
        }
        weighted_sum::add(Arc::get_mut(&mut left).expect("it is not shared"), 1.0, &right, 1.0);
        Some(left)
    }
}
