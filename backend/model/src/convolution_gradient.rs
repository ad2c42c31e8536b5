//! Sums a convolution's gradient over a piece: a shard's images in their order, and the shards along the tree.
//!
//! With enough shards, each thread sums whole subtrees. Those have the images that it has just computed, which are
//! still in its cache. With fewer, the threads divide the units of each shard.

use std::ops::Range;

use aligned_vec::{AVec, avec};
use ndarray::{ArrayView2, Axis};
use shoal_kernels::{Convolution, GradientBlocks, KernelThreads, add};
use shoal_protocol::ShardRange;

use crate::BatchState;

/// A convolution, and the loaded rows of the operands of `Convolution::gradient`.
#[derive(Clone, Copy)]
pub struct ConvolutionOperands<'a> {
    pub layer: Convolution,
    pub batch: &'a BatchState,
    pub input: ArrayView2<'a, f32>,
    pub grad_output: ArrayView2<'a, f32>,
    pub pool_indices: ArrayView2<'a, u8>,
}

/// Packed gradients, one for each level of a tree of shards. The first receives the tree's sum.
type Subtotals = Vec<AVec<f32>>;

pub struct ConvolutionGradient {
    /// The subtotals of each subtree that is summed at the same time.
    subtrees: Vec<Subtotals>,
}

impl ConvolutionGradient {
    pub fn new(packed_len: usize, shards: u32) -> Self {
        let levels = shards.next_power_of_two().ilog2() as usize + 1;
        Self { subtrees: vec![vec![avec![0.0; packed_len]; levels]] }
    }

    /// Overwrites `gradient` with the sum over a piece's rows.
    pub fn compute(
        &mut self,
        operands: ConvolutionOperands,
        piece: ShardRange,
        gradient: GradientBlocks,
        threads: &mut KernelThreads,
    ) {
        let ConvolutionOperands { layer, batch, .. } = operands;
        let len = layer.packed_len();
        let thread_count = threads.count_for(9 * layer.image.channels * operands.grad_output.len());
        if thread_count > 1 && batch.summation.along_tree && piece.len() as usize >= thread_count {
            let depth = thread_count.next_power_of_two().ilog2();
            let mut subtrees = Vec::new();
            list_subtrees(piece, depth, &mut subtrees);
            while self.subtrees.len() < subtrees.len() {
                self.subtrees.push(self.subtrees[0].clone());
            }
            threads.run_parts(
                subtrees.into_iter().zip(&mut self.subtrees),
                |(subtree, subtotals), scratch| {
                    sum_tree(operands, subtree, subtotals, &mut |rows, sum| {
                        let (input, grad_output, pool_indices) = operands.of_rows(rows);
                        layer.gradient_on_one_thread(input, grad_output, pool_indices, sum, scratch);
                    });
                },
            );
            add_subtrees(piece, depth, &mut self.subtrees, len);
        } else {
            sum_tree(operands, piece, &mut self.subtrees[0], &mut |rows, sum| {
                let (input, grad_output, pool_indices) = operands.of_rows(rows);
                layer.gradient(input, grad_output, pool_indices, sum, threads);
            });
        }
        layer.unpack_gradient(&self.subtrees[0][0][..len], gradient);
    }
}

impl<'a> ConvolutionOperands<'a> {
    fn of_rows(self, rows: Range<usize>) -> (ArrayView2<'a, f32>, ArrayView2<'a, f32>, ArrayView2<'a, u8>) {
        (
            self.input.slice_axis_move(Axis(0), rows.clone().into()),
            self.grad_output.slice_axis_move(Axis(0), rows.clone().into()),
            self.pool_indices.slice_axis_move(Axis(0), rows.into()),
        )
    }
}

/// Writes a piece's sum to the first of `subtotals`. `sum_rows` overwrites a subtotal with the sum over some rows.
fn sum_tree(
    operands: ConvolutionOperands,
    piece: ShardRange,
    subtotals: &mut [AVec<f32>],
    sum_rows: &mut dyn FnMut(Range<usize>, &mut [f32]),
) {
    let len = operands.layer.packed_len();
    if !operands.batch.summation.along_tree || piece.len() == 1 {
        return sum_rows(operands.batch.rows(piece), &mut subtotals[0][..len]);
    }
    let (left, right) = piece.halves();
    sum_tree(operands, left, subtotals, sum_rows);
    let (sum, deeper) = subtotals.split_first_mut().expect("each level has a subtotal");
    sum_tree(operands, right, deeper, sum_rows);
    add(&mut sum[..len], &deeper[0][..len]);
}

/// Appends the nodes of a piece's tree that lie `depth` below it, and any leaves above those, in order.
fn list_subtrees(piece: ShardRange, depth: u32, subtrees: &mut Vec<ShardRange>) {
    if depth == 0 || piece.len() == 1 {
        return subtrees.push(piece);
    }
    let (left, right) = piece.halves();
    list_subtrees(left, depth - 1, subtrees);
    list_subtrees(right, depth - 1, subtrees);
}

/// Adds the sums of what `list_subtrees` has listed to the first of them, along the tree. Returns how many they are.
fn add_subtrees(piece: ShardRange, depth: u32, sums: &mut [Subtotals], len: usize) -> usize {
    if depth == 0 || piece.len() == 1 {
        return 1;
    }
    let (left, right) = piece.halves();
    let left_count = add_subtrees(left, depth - 1, sums, len);
    let (left_sums, right_sums) = sums.split_at_mut(left_count);
    let right_count = add_subtrees(right, depth - 1, right_sums, len);
    add(&mut left_sums[0][0][..len], &right_sums[0][0][..len]);
    left_count + right_count
}
