//! The two flat buffers that a script's weights and gradients are views of, and the gradients that are taken from one.

use std::ops::Range;

use pyo3::buffer::PyBuffer;

/// The gradient of a parameter that no row used. A parameter server leaves such a parameter as it is.
const UNUSED: f32 = -0.0;

pub enum Gradient {
    /// The values are in the script's buffer until its next pass. Only the ranges in `used`, which are in order, count.
    InScript {
        used: Vec<Range<usize>>,
    },
    Copied(Vec<f32>),
}

pub struct FlatBuffers {
    weights: PyBuffer<f32>,
    gradient: PyBuffer<f32>,
    /// The vectors of earlier copies, for reuse.
    spare: Vec<Vec<f32>>,
}

#[allow(unsafe_code)]
fn values(buffer: &mut PyBuffer<f32>) -> &mut [f32] {
    // SAFETY: `FlatBuffers::new` has checked that the buffer is writable. The script touches it only during the calls
    // of its one `ScriptSource`, which makes none while it borrows this slice.
    unsafe { buffer.as_slice_ptr().expect("`FlatBuffers::new` has checked that it is contiguous").as_mut() }
}

/// Turns a -0 that was computed into 0, so that it is not taken for `UNUSED`.
fn without_negative_zero(value: f32) -> f32 {
    value + 0.0
}

impl FlatBuffers {
    /// Returns `None` unless both buffers are contiguous and writable, and have `length` values.
    pub fn new(weights: PyBuffer<f32>, gradient: PyBuffer<f32>, length: usize) -> Option<Self> {
        let fits = |buffer: &PyBuffer<f32>| {
            buffer.item_count() == length && buffer.is_c_contiguous() && !buffer.readonly()
        };
        (fits(&weights) && fits(&gradient)).then_some(Self { weights, gradient, spare: Vec::new() })
    }

    pub fn weights(&mut self) -> &mut [f32] {
        values(&mut self.weights)
    }

    /// Fills `out` with the gradient's values from the index `start` on.
    pub fn read(&mut self, gradient: &Gradient, start: usize, out: &mut [f32]) {
        let end = start + out.len();
        let used = match gradient {
            Gradient::Copied(values) => return out.copy_from_slice(&values[start..end]),
            Gradient::InScript { used } => used,
        };
        let source = &values(&mut self.gradient)[start..end];
        let not_before = &used[used.partition_point(|range| range.end <= start)..];
        let mut filled = 0;
        for range in not_before.iter().take_while(|range| range.start < end) {
            let overlap = range.start.max(start) - start..range.end.min(end) - start;
            out[filled..overlap.start].fill(UNUSED);
            filled = overlap.end;
            let pairs = out[overlap.clone()].iter_mut().zip(&source[overlap]);
            pairs.for_each(|(copy, value)| *copy = without_negative_zero(*value));
        }
        out[filled..].fill(UNUSED);
    }

    /// Returns the gradient as a vector that the script's next pass leaves alone.
    pub fn copy_out(&mut self, gradient: Gradient) -> Vec<f32> {
        if let Gradient::Copied(values) = gradient {
            return values;
        }
        let mut values = self.spare.pop().unwrap_or_else(|| vec![0.0; self.gradient.item_count()]);
        self.read(&gradient, 0, &mut values);
        values
    }

    pub fn add(&mut self, sum: &mut [f32], gradient: Gradient) {
        match &gradient {
            Gradient::Copied(values) => shoal_kernels::add(sum, values),
            Gradient::InScript { used } => {
                for range in used {
                    let pairs = sum[range.clone()].iter_mut().zip(&values(&mut self.gradient)[range.clone()]);
                    pairs.for_each(|(sum, value)| *sum += without_negative_zero(*value));
                }
            }
        }
        self.recycle(gradient);
    }

    pub fn recycle(&mut self, gradient: Gradient) {
        if let Gradient::Copied(values) = gradient {
            self.spare.push(values);
        }
    }
}
