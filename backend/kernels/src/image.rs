//! What turns a 3×3 convolution of one image into a matrix product, and 2×2 max pooling. Channels come last.

use crate::dispatch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

/// In place of a winner, where the ReLU let nothing through.
const NONE: u8 = 4;

impl Shape {
    pub fn pixels(self) -> usize {
        self.height * self.width
    }

    pub fn values(self) -> usize {
        self.pixels() * self.channels
    }

    /// An odd last row or column is left out.
    pub fn pooled(self) -> Self {
        Self { height: self.height / 2, width: self.width / 2, ..self }
    }

    /// For each of the three rows of each pixel's patch that lie in the image, calls `run` with the pixel, where
    /// the part inside starts in the patch and in the image, and its length.
    #[inline(always)]
    fn for_each_run(self, mut run: impl FnMut(usize, usize, usize, usize)) {
        let Self { height, width, channels } = self;
        for y in 0..height {
            for x in 0..width {
                let (left, right) = (x.saturating_sub(1), width.min(x + 2));
                for row in y.saturating_sub(1)..height.min(y + 2) {
                    let in_patch = (3 * (row + 1 - y) + left + 1 - x) * channels;
                    run(y * width + x, in_patch, (row * width + left) * channels, (right - left) * channels);
                }
            }
        }
    }

    /// The offsets in an image of the four pixels of each window.
    #[inline(always)]
    fn windows(self) -> impl Iterator<Item = [usize; 4]> {
        let (Self { height, width, channels }, row) = (self.pooled(), self.width * self.channels);
        let corners = (0..height).flat_map(move |y| (0..width).map(move |x| 2 * (y * row + x * channels)));
        corners.map(move |at| [at, at + channels, at + row, at + row + channels])
    }
}

/// Each pixel's 3×3 neighbourhood, (pixels, 9 × channels + 1). The last column is 1, for the bias.
pub struct Patches {
    shape: Shape,
    values: Vec<f32>,
}

impl Patches {
    /// The padding and the ones are written here, once.
    pub fn new(shape: Shape) -> Self {
        let mut values = vec![0.0; shape.pixels() * (9 * shape.channels + 1)];
        values.chunks_exact_mut(9 * shape.channels + 1).for_each(|patch| patch[9 * shape.channels] = 1.0);
        Self { shape, values }
    }

    pub fn of(&mut self, image: &[f32]) -> &[f32] {
        let (patches, width) = (&mut self.values[..], 9 * self.shape.channels + 1);
        self.shape.for_each_run(
            #[inline(always)]
            |pixel, in_patch, in_image, length| {
                let (to, from) = (&mut patches[pixel * width + in_patch..], &image[in_image..]);
                // A constant length spares a grey image's many short runs the call to `memcpy`.
                if length == 3 {
                    to[..3].copy_from_slice(&from[..3])
                } else {
                    to[..length].copy_from_slice(&from[..length])
                }
            },
        );
        patches
    }
}

/// Overwrites `image` with the sum of what each of `patches`, (pixels, 9 × channels), holds for its pixels.
pub fn sum_patches(shape: Shape, patches: &[f32], image: &mut [f32]) {
    image.fill(0.0);
    dispatch(
        #[inline(always)]
        move || {
            shape.for_each_run(
                #[inline(always)]
                |pixel, in_patch, in_image, length| {
                    let run = &patches[pixel * 9 * shape.channels + in_patch..][..length];
                    image[in_image..][..length].iter_mut().zip(run).for_each(|(sum, value)| *sum += value);
                },
            );
        },
    );
}

/// A ReLU, and then the largest of each window. `winners` keeps which of the four that was: the first, in a tie.
pub fn pool(shape: Shape, image: &[f32], pooled: &mut [f32], winners: &mut [u8]) {
    let channels = shape.channels;
    dispatch(
        #[inline(always)]
        move || {
            let outputs = pooled.chunks_exact_mut(channels).zip(winners.chunks_exact_mut(channels));
            for (window, (pooled, winners)) in shape.windows().zip(outputs) {
                let pixels = window.map(|at| &image[at..][..channels]);
                for channel in 0..channels {
                    let (mut largest, mut winner) = (0.0, u32::from(NONE));
                    for (place, pixel) in (0..).zip(pixels) {
                        (largest, winner) = if pixel[channel] > largest {
                            (pixel[channel], place)
                        } else {
                            (largest, winner)
                        };
                    }
                    (pooled[channel], winners[channel]) = (largest, winner as u8);
                }
            }
        },
    );
}

/// Gives each window's gradient to its winner. It leaves an odd last row or column of `image` as it is.
pub fn unpool(shape: Shape, pooled: &[f32], winners: &[u8], image: &mut [f32]) {
    let channels = shape.channels;
    dispatch(
        #[inline(always)]
        move || {
            let inputs = pooled.chunks_exact(channels).zip(winners.chunks_exact(channels));
            for (window, (pooled, winners)) in shape.windows().zip(inputs) {
                for (place, at) in (0..).zip(window) {
                    for ((to, gradient), winner) in
                        image[at..][..channels].iter_mut().zip(pooled).zip(winners)
                    {
                        *to = if *winner == place { *gradient } else { 0.0 };
                    }
                }
            }
        },
    );
}
