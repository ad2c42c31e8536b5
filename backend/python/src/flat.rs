//! The two flat buffers that a script's tensors are views of, and the gradients that are taken from one.

use std::ops::Range;

use pyo3::buffer::PyBuffer;

/// The gradient of a parameter that no row used. A parameter server leaves such a one as it is.
const UNUSED: f32 = -0.0;

pub enum Gradient {
    /// In the script's buffer, until its next pass. The ranges are in order.
    Fresh {
        used: Vec<Range<usize>>,
    },
    Kept(Vec<f32>),
}

pub struct Flat {
    weights: PyBuffer<f32>,
    gradient: PyBuffer<f32>,
    spare: Vec<Vec<f32>>,
}

#[allow(unsafe_code)]
fn values(buffer: &mut PyBuffer<f32>) -> &mut [f32] {
    // SAFETY: `Flat::new` has checked that it is writable. The script touches it only within the calls of its
    // one `Script`, which makes none while it borrows this.
    unsafe { buffer.as_slice_ptr().expect("`Flat::new` has checked that it is contiguous").as_mut() }
}

impl Flat {
    pub fn new(weights: PyBuffer<f32>, gradient: PyBuffer<f32>, values: usize) -> Option<Self> {
        let fits = |it: &PyBuffer<f32>| it.item_count() == values && it.is_c_contiguous() && !it.readonly();
        (fits(&weights) && fits(&gradient)).then_some(Self { weights, gradient, spare: Vec::new() })
    }

    pub fn weights(&mut self) -> &mut [f32] {
        values(&mut self.weights)
    }

    /// Copies the values from `start` on.
    pub fn read(&mut self, gradient: &Gradient, start: usize, into: &mut [f32]) {
        let (used, end) = match gradient {
            Gradient::Kept(values) => return into.copy_from_slice(&values[start..][..into.len()]),
            Gradient::Fresh { used } => (used, start + into.len()),
        };
        let (slopes, mut done) = (&values(&mut self.gradient)[start..end], 0);
        let later = &used[used.partition_point(|range| range.end <= start)..];
        for range in later.iter().take_while(|range| range.start < end) {
            let (from, to) = (range.start.max(start) - start, range.end.min(end) - start);
            into[done..from].fill(UNUSED);
            // Adding 0 turns a -0 that was computed into 0.
            into[from..to].iter_mut().zip(&slopes[from..to]).for_each(|(copy, slope)| *copy = slope + 0.0);
            done = to;
        }
        into[done..].fill(UNUSED);
    }

    pub fn keep(&mut self, gradient: Gradient) -> Vec<f32> {
        match gradient {
            Gradient::Kept(values) => values,
            fresh => {
                let mut values = self.spare.pop().unwrap_or_else(|| vec![0.0; self.gradient.item_count()]);
                self.read(&fresh, 0, &mut values);
                values
            }
        }
    }

    pub fn add(&mut self, sum: &mut [f32], gradient: Gradient) {
        match &gradient {
            Gradient::Kept(values) => shoal_kernels::add(sum, values),
            Gradient::Fresh { used } => {
                for range in used {
                    let terms = sum[range.clone()].iter_mut().zip(&values(&mut self.gradient)[range.clone()]);
                    terms.for_each(|(sum, slope)| *sum += slope + 0.0);
                }
            }
        }
        self.recycle(gradient);
    }

    pub fn recycle(&mut self, gradient: Gradient) {
        if let Gradient::Kept(values) = gradient {
            self.spare.push(values);
        }
    }
}
