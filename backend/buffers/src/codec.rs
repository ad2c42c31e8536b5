//! Compresses gradients on their way to a parameter server. A compressed block is still a buffer of 32-bit words.

use half::bf16;
use shoal_protocol::Codec;

use crate::pool::{Buffer, BufferPool, CAPACITY_MULTIPLE};

/// How many values share one two-bit threshold. They are few enough to follow the scale of each input's weights.
const GROUP: usize = 256;
const _: () = assert!(CAPACITY_MULTIPLE.is_multiple_of(GROUP));
/// A compressed group holds its threshold in one word, and then sixteen values in each further word.
const GROUP_WORDS: usize = 1 + GROUP / 16;
/// A group whose mean magnitude is below this sends nothing, so that its residual never shrinks into denormals.
const NEGLIGIBLE: f32 = 1e-30;

/// Returns the length of the buffer that holds this many values when they are compressed.
pub fn compressed_words(codec: Codec, values: usize) -> usize {
    match codec {
        Codec::None => values,
        Codec::Bf16 => values.div_ceil(2),
        Codec::TwoBit => values.div_ceil(GROUP) * GROUP_WORDS,
    }
}

pub struct Compressor {
    codec: Codec,
    pool: BufferPool,
    /// The error of the two-bit codec for each parameter, which is added to the next gradient.
    residual: Vec<f32>,
}

impl Compressor {
    pub fn new(codec: Codec, parameters: usize, pool: BufferPool) -> Self {
        Self { codec, pool, residual: vec![0.0; if codec == Codec::TwoBit { parameters } else { 0 }] }
    }

    /// Compresses one block of a gradient. `start` is the block's offset in the flat vector of parameters.
    pub fn compress(&mut self, gradient: Buffer, start: usize) -> Buffer {
        if self.codec == Codec::None { gradient } else { self.compress_copy(&gradient, start) }
    }

    /// Works like `compress`, on values that the caller keeps.
    pub fn compress_copy(&mut self, gradient: &[f32], start: usize) -> Buffer {
        let take = || self.pool.take(compressed_words(self.codec, gradient.len()));
        match self.codec {
            Codec::None => self.pool.copy(gradient),
            Codec::Bf16 => {
                let mut compressed = take();
                let halves: &mut [bf16] = bytemuck::cast_slice_mut(&mut compressed);
                halves.iter_mut().zip(gradient).for_each(|(half, value)| *half = bf16::from_f32(*value));
                compressed
            }
            Codec::TwoBit => {
                let mut compressed = take();
                let residual = &mut self.residual[start..][..gradient.len()];
                let groups = gradient.chunks(GROUP).zip(residual.chunks_mut(GROUP));
                let words = bytemuck::cast_slice_mut(&mut compressed).as_chunks_mut().0;
                groups.zip(words).for_each(|((gradient, residual), words)| pack(gradient, residual, words));
                compressed
            }
        }
    }
}

/// Sums in eight lanes, which the compiler can vectorise.
fn sum(values: &[f32; GROUP], term: impl Fn(f32) -> f32) -> f32 {
    let add = |sums: [f32; 8], chunk: &[f32; 8]| std::array::from_fn(|lane| sums[lane] + term(chunk[lane]));
    values.as_chunks().0.iter().fold([0.0; 8], add).iter().sum()
}

/// Sends each value as the nearest of zero and plus or minus the threshold, which is the mean
/// magnitude of the group's larger values.
fn pack(gradient: &[f32], residual: &mut [f32], [head, words @ ..]: &mut [u32; GROUP_WORDS]) {
    let mut values = [0.0; GROUP];
    values
        .iter_mut()
        .zip(gradient.iter().zip(&*residual))
        .for_each(|(value, (new, residual))| *value = new + residual);
    // Each term is divided first, so that no sum overflows.
    const SHARE: f32 = 1.0 / GROUP as f32;
    let mean = sum(&values, |value| value.abs() * SHARE);
    if !mean.is_finite() {
        // The server refuses it, and the residual must not carry it into the next step.
        residual.fill(0.0);
        *head = f32::NAN.to_bits();
        return;
    }
    let large = |value: f32| f32::from(value.abs() > 0.7 * mean) * SHARE;
    let threshold = if mean < NEGLIGIBLE {
        0.0
    } else {
        sum(&values, |value| value.abs() * large(value)) / sum(&values, large)
    };

    *head = threshold.to_bits();
    words.fill(0);
    // Word w holds values w, w + 16 and so on, so that sixteen are packed at a time.
    for (place, chunk) in values.as_chunks_mut::<16>().0.iter_mut().enumerate() {
        for (word, value) in words.iter_mut().zip(chunk) {
            let code = u32::from(*value > threshold / 2.0) | u32::from(*value < -threshold / 2.0) << 1;
            *word |= code << (2 * place);
            *value -= level(code) * threshold;
        }
    }
    residual.copy_from_slice(&values[..residual.len()]);
}

/// Returns the -1, 0 or 1 that the two lowest bits of `code` stand for.
fn level(code: u32) -> f32 {
    ((code & 1) as i32 - (code >> 1 & 1) as i32) as f32
}

fn unpack([head, words @ ..]: &[u32; GROUP_WORDS], values: &mut [f32]) {
    for (place, chunk) in values.chunks_mut(16).enumerate() {
        chunk
            .iter_mut()
            .zip(words)
            .for_each(|(value, word)| *value = level(word >> (2 * place)) * f32::from_bits(*head));
    }
}

/// Fills `values` from a block that was compressed with `Codec::Bf16`.
pub fn expand_bf16(compressed: &[f32], values: &mut [f32]) {
    let halves: &[bf16] = bytemuck::cast_slice(compressed);
    values.iter_mut().zip(halves).for_each(|(value, half)| *value = half.to_f32());
}

/// Restores a block of `values` values. Returns `None` if `compressed` has the wrong size for that.
pub fn decompress(codec: Codec, compressed: Buffer, values: usize, pool: &BufferPool) -> Option<Buffer> {
    if compressed.len() != compressed_words(codec, values) {
        return None;
    }
    if codec == Codec::None {
        return Some(compressed);
    }
    let mut gradient = pool.take(values);
    if codec == Codec::Bf16 {
        expand_bf16(&compressed, &mut gradient);
    } else {
        let words = bytemuck::cast_slice(&compressed).as_chunks().0;
        words.iter().zip(gradient.chunks_mut(GROUP)).for_each(|(words, values)| unpack(words, values));
    }
    Some(gradient)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compressor(codec: Codec, parameters: usize) -> Compressor {
        Compressor::new(codec, parameters, BufferPool::with_capacity(1024, 0))
    }

    fn send(compressor: &mut Compressor, values: &[f32]) -> Vec<f32> {
        let compressed = compressor.compress(compressor.pool.copy(values), 0);
        decompress(compressor.codec, compressed, values.len(), &compressor.pool).unwrap().to_vec()
    }

    #[test]
    fn bf16_rounds_to_nearest_and_keeps_the_range_of_f32() {
        let ulp = 2f32.powi(-7);
        let values = [70_000.0, -3e38, 1e-8, 0.0, 1e-30];
        let sent = send(&mut compressor(Codec::Bf16, 5), &values);
        assert!(
            sent.iter().zip(values).all(|(sent, value)| (sent - value).abs() <= value.abs() * ulp / 2.0),
            "{sent:?}"
        );
        let sent = send(&mut compressor(Codec::Bf16, 2), &[1.0 + 0.4 * ulp, 1.0 + 0.6 * ulp]);
        assert_eq!(sent, [1.0, 1.0 + ulp]);
    }

    #[test]
    fn with_two_bits_what_was_sent_plus_the_residual_is_what_was_put_in() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (length, scale) in [(1, 1.0), (255, 1e-8), (256, 70_000.0), (700, 1e37), (700, 0.0)] {
            let mut compressor = compressor(Codec::TwoBit, length);
            let mut owed = vec![0.0; length];
            for _ in 0..200 {
                let values: Vec<f32> = (0..length).map(|_| (rng.f32() - 0.4) * scale).collect();
                let sent = send(&mut compressor, &values);
                for (index, owed) in owed.iter_mut().enumerate() {
                    *owed += f64::from(values[index]) - f64::from(sent[index]);
                    assert!((*owed - f64::from(compressor.residual[index])).abs() <= f64::from(scale) * 1e-4);
                }
            }
            // Each place was given 20 times the scale in all, so the threshold has kept up.
            assert!(owed.iter().all(|owed| owed.abs() <= 3.0 * f64::from(scale)), "{scale}: {owed:?}");
        }
    }

    #[test]
    fn a_value_that_is_not_finite_arrives_as_such_and_spoils_no_later_gradient() {
        for (codec, bad) in
            [Codec::Bf16, Codec::TwoBit].into_iter().flat_map(|c| [(c, f32::NAN), (c, f32::INFINITY)])
        {
            let mut compressor = compressor(codec, 3);
            assert!(!send(&mut compressor, &[1.0, bad, 1.0])[1].is_finite());
            assert_eq!(send(&mut compressor, &[1.0, -1.0, 0.0]), [1.0, -1.0, 0.0]);
        }
    }
}
