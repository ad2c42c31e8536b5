//! A layer's parameters and gradients as they cross the network: one row-major matrix, split into blocks that
//! lie in separate buffers. The kernels read and write the blocks in place, so that nothing has to join them.
//! That is also why these matrices are not array views, which must be one piece of memory.

/// The number of values in each block but the last.
pub const BLOCK_VALUES: usize = 16_384;

/// A layer's (fan_in + 1, units) matrix of parameters, in blocks. Its last row is the bias.
pub type ParameterBlocks<'a> = &'a [&'a [f32]];
/// The blocks that receive a layer's gradient, laid out like its `ParameterBlocks`.
pub type GradientBlocks<'a, 'b> = &'a mut [&'b mut [f32]];

/// Fills `to` with the matrix's values from the flat index `start` on.
#[inline(always)]
pub fn read(blocks: ParameterBlocks, start: usize, to: &mut [f32]) {
    match blocks[start / BLOCK_VALUES][start % BLOCK_VALUES..].get(..to.len()) {
        Some(values) => to.copy_from_slice(values),
        None => read_across(blocks, start, to),
    }
}

#[cold]
fn read_across(blocks: ParameterBlocks, start: usize, to: &mut [f32]) {
    let (here, later) = to.split_at_mut(BLOCK_VALUES - start % BLOCK_VALUES);
    here.copy_from_slice(&blocks[start / BLOCK_VALUES][start % BLOCK_VALUES..]);
    read(blocks, start + here.len(), later);
}

/// The consecutive blocks of a gradient that one thread writes.
pub struct OwnedBlocks<'a, 'b> {
    pub first_block: usize,
    pub blocks: GradientBlocks<'a, 'b>,
}

impl OwnedBlocks<'_, '_> {
    /// Returns the flat indices of the matrix that these blocks hold.
    pub fn index_range(&self) -> std::ops::Range<usize> {
        self.first_block * BLOCK_VALUES
            ..self.first_block * BLOCK_VALUES + self.blocks.iter().map(|block| block.len()).sum::<usize>()
    }

    /// Returns `length` values from the flat index `start` on, or `None` unless one of these blocks holds
    /// them all.
    #[inline(always)]
    pub fn contiguous_mut(&mut self, start: usize, length: usize) -> Option<&mut [f32]> {
        self.blocks
            .get_mut((start / BLOCK_VALUES).checked_sub(self.first_block)?)?
            .get_mut(start % BLOCK_VALUES..)?
            .get_mut(..length)
    }

    /// Writes values that may straddle blocks, and skips those that belong to another thread's blocks.
    #[cold]
    pub fn write_across(&mut self, start: usize, values: &[f32]) {
        for (index, value) in (start..).zip(values) {
            if let Some(to) = self.contiguous_mut(index, 1) {
                to[0] = *value;
            }
        }
    }
}
