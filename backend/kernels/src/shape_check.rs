//! The checks that turn a kernel's array views into the slices that its loops use.
//!
//! A wrong shape is a bug in the caller, so it panics with the operation, the operand and both shapes.

use ndarray::{ArrayView, ArrayViewMut, Dimension};

use crate::{BLOCK_VALUES, tile::split_range};

/// Checks the operands of the operation that it names.
#[derive(Clone, Copy)]
pub struct ShapeCheck(pub &'static str);

impl ShapeCheck {
    /// Returns the values of a view that is row-major, contiguous and of the expected shape.
    #[track_caller]
    pub fn slice<'a, T, D: Dimension>(
        self,
        operand: &str,
        view: ArrayView<'a, T, D>,
        expected: &[usize],
    ) -> &'a [T] {
        self.shape(operand, view.shape(), expected);
        view.to_slice().unwrap_or_else(|| self.not_contiguous(operand))
    }

    /// Does what `slice` does, for an operand that the kernel writes.
    #[track_caller]
    pub fn slice_mut<'a, T, D: Dimension>(
        self,
        operand: &str,
        view: ArrayViewMut<'a, T, D>,
        expected: &[usize],
    ) -> &'a mut [T] {
        self.shape(operand, view.shape(), expected);
        view.into_slice().unwrap_or_else(|| self.not_contiguous(operand))
    }

    #[track_caller]
    pub fn shape(self, operand: &str, found: &[usize], expected: &[usize]) {
        assert!(found == expected, "{}: `{operand}` has the shape {found:?}, and needs {expected:?}", self.0);
    }

    /// Checks that `blocks` is a matrix of the expected shape, split after every `BLOCK_VALUES` values.
    #[track_caller]
    pub fn blocks(self, operand: &str, blocks: &[impl AsRef<[f32]>], expected: [usize; 2]) {
        let lengths = blocks.iter().map(|block| block.as_ref().len());
        let expected_blocks = split_range(0..expected[0] * expected[1], BLOCK_VALUES);
        assert!(
            lengths.clone().eq(expected_blocks.map(|block| block.len())),
            "{}: `{operand}` has blocks of {:?} values, and needs {expected:?} in blocks of {BLOCK_VALUES}",
            self.0,
            lengths.collect::<Vec<_>>()
        );
    }

    fn not_contiguous(self, operand: &str) -> ! {
        panic!("{}: `{operand}` is not contiguous in row-major order", self.0)
    }
}
