//! Builds the blocks of a piece from the script's gradients, and reads a sum's blocks back into them.

use shoal_buffers::{Buffer, expand_bf16};
use shoal_kernels::{all_finite, weighted_sum};
use shoal_protocol::{BLOCK_VALUES, Codec};

/// Adding this changes no value, not even the sign of a zero. It stands for a gradient that a piece lacks.
const ADDITIVE_IDENTITY: f32 = -0.0;

/// The part of a piece that starts at `offset` in the pass's vector. It is still to be multiplied by `weight`. A segment
/// with the same offset as the one before it is added to that one.
pub struct Segment<'a> {
    pub offset: usize,
    pub values: &'a [f32],
    pub weight: f32,
}

impl Segment<'_> {
    fn end(&self) -> usize {
        self.offset + self.values.len()
    }
}

/// Returns those of the segments that have a value from `start` up to `end`. The segments must be in order.
pub fn overlapping<'a>(segments: &'a [Segment<'a>], start: usize, end: usize) -> &'a [Segment<'a>] {
    let later = &segments[segments.partition_point(|segment| segment.end() <= start)..];
    &later[..later.partition_point(|segment| segment.offset < end)]
}

/// Writes the segments' parts of the block that begins at `start`. Returns whether those are all finite.
pub fn fill_block(block: &mut [f32], start: usize, segments: &[Segment]) -> bool {
    let mut is_finite = true;
    let mut filled = 0;
    for segment in segments {
        let from = segment.offset.max(start) - start;
        let to = segment.end().min(start + block.len()) - start;
        let values = &segment.values[start + from - segment.offset..][..to - from];
        if from < filled {
            weighted_sum::add(&mut block[from..to], 1.0, values, segment.weight);
            is_finite &= all_finite(&block[from..to]);
        } else {
            block[filled..from].fill(ADDITIVE_IDENTITY);
            is_finite &= weighted_sum::multiply(values, segment.weight, &mut block[from..to]);
        }
        filled = to;
    }
    block[filled..].fill(ADDITIVE_IDENTITY);
    is_finite
}

/// Fills `out` with a sum's values from `start` on in one of its blocks, divided by `divisor`. Returns whether they are all
/// finite.
pub fn read_block(sent: Option<&Buffer>, codec: Codec, start: usize, out: &mut [f32], divisor: f32) -> bool {
    let mut expanded;
    let block: Option<&[f32]> = match sent {
        Some(sent) if codec == Codec::Bf16 => {
            expanded = [0.0; BLOCK_VALUES];
            expand_bf16(sent, &mut expanded);
            Some(&expanded)
        }
        _ => sent.map(|sent| &**sent),
    };
    match block.and_then(|block| block.get(start..start + out.len())) {
        Some(values) => weighted_sum::divide(values, divisor, out),
        None => {
            out.fill(0.0);
            true
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_at_one_offset_are_added_in_their_order() {
        let segment = |offset, values, weight| Segment { offset, values, weight };
        let segments = [
            segment(1, &[9.0, 1.0], 1.0),
            segment(1, &[9.0, 5e7], 2.0),
            segment(1, &[9.0, -1e8], 1.0),
            segment(4, &[3.0], 2.0),
        ];
        let mut block = [7.0; 4];
        assert!(fill_block(&mut block, 2, overlapping(&segments, 2, 6)));
        assert_eq!(block.map(f32::to_bits), [0.0, -0.0, 6.0, -0.0].map(f32::to_bits));
        assert!(!fill_block(&mut block, 0, &[segment(0, &[f32::MAX], 1.0), segment(0, &[f32::MAX], 1.0)]));
    }
}
