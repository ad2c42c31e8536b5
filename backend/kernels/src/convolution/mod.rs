//! A 3×3 convolution with its ReLU and 2×2 max pooling. Channels come last, and there is no buffer of patches:
//! in a padded image, a patch is three runs of values.
//!
//! Parameters are (9 × channels + 1, units), with the rows in the order (y, x, channel) and then the bias.

mod backward;
mod forward;

use backward::{Backward, Gradient};
use forward::Forward;

use crate::{PAGE, Pages, PagesMut, Team, dispatch, team::room, tile::LANES};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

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
}

#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    pub image: Shape,
    pub units: usize,
}

impl Convolution {
    pub fn output(self) -> Shape {
        Shape { channels: self.units, ..self.image.pooled() }
    }

    /// The working memory that it needs of a team.
    pub fn scratch(self) -> usize {
        room(Forward::needs(self)).max(room(Backward::needs(self))).max(room(Gradient::needs(self)))
    }

    /// The length of a gradient in the order that `gradient` gives.
    pub fn sums(self) -> usize {
        self.units * self.record()
    }

    /// `winners` keeps which of its window's four pixels each output is: the first, in a tie.
    pub fn forward(
        self,
        parameters: Pages,
        input: &[f32],
        output: &mut [f32],
        winners: &mut [u8],
        team: &mut Team,
    ) {
        let [inputs, outputs] = self.portion(input, output, team);
        let results = output.chunks_mut(outputs).zip(winners.chunks_mut(outputs));
        team.share(input.chunks(inputs).zip(results), |(input, (output, winners)), scratch| {
            dispatch(Forward { layer: self, parameters, input, output, winners, scratch });
        });
    }

    /// Carries the gradient from the output to the input, and through the ReLU that gave that `input`.
    /// `delta` must be zero where the output is.
    pub fn backward(
        self,
        parameters: Pages,
        (delta, winners): (&[f32], &[u8]),
        input: &[f32],
        before: &mut [f32],
        team: &mut Team,
    ) {
        let [inputs, outputs] = self.portion(input, delta, team);
        let parts = delta.chunks(outputs).zip(winners.chunks(outputs));
        let parts = parts.zip(input.chunks(inputs).zip(before.chunks_mut(inputs)));
        team.share(parts, |((delta, winners), (input, before)), scratch| {
            dispatch(Backward { layer: self, parameters, delta, winners, input, before, scratch });
        });
    }

    /// Overwrites `sums` with the parameters' gradient, adding the images in their order. `arrange` reads it.
    pub fn gradient(
        self,
        input: &[f32],
        (delta, winners): (&[f32], &[u8]),
        sums: &mut [f32],
        team: &mut Team,
    ) {
        let units = team.portion(self.units, delta.len() * self.record());
        team.share(sums.chunks_mut(units * self.record()).enumerate(), |(index, sums), scratch| {
            dispatch(Gradient { layer: self, first: index * units, input, delta, winners, sums, scratch });
        });
    }

    /// Puts what `gradient` gave in the parameters' order.
    pub fn arrange(self, sums: &[f32], pages: PagesMut) {
        for row in 0..=self.fan_in() {
            let column = sums[self.place_in_record(row)..].iter().step_by(self.record());
            (row * self.units..(row + 1) * self.units)
                .zip(column)
                .for_each(|(place, sum)| pages[place / PAGE][place % PAGE] = *sum);
        }
    }

    /// The values of the input and of the output that each thread takes.
    fn portion(self, input: &[f32], output: &[f32], team: &Team) -> [usize; 2] {
        let (inputs, outputs) = (self.image.values(), self.output().values());
        assert_eq!(input.len() * outputs, output.len() * inputs, "convolution: the rows differ");
        let images = team.portion(input.len() / inputs, 4 * output.len() * self.fan_in());
        [images * inputs, images * outputs]
    }

    fn fan_in(self) -> usize {
        9 * self.image.channels
    }

    /// One row of a patch, in whole vectors.
    fn run(self) -> usize {
        (3 * self.image.channels).next_multiple_of(LANES)
    }

    /// The backward pass keeps a unit's parameters together: three runs, and then its bias.
    fn record(self) -> usize {
        3 * self.run() + LANES
    }

    fn place_in_record(self, row: usize) -> usize {
        row / (3 * self.image.channels) * self.run() + row % (3 * self.image.channels)
    }

    /// Between two rows of the padded image.
    fn stride(self) -> usize {
        (self.image.width + 2) * self.image.channels
    }

    /// With room for the last patch's last vector.
    fn padded(self) -> usize {
        (self.image.height + 2) * self.stride() + LANES
    }

    /// Where each row of the image lies in the padded one.
    #[inline(always)]
    fn interior(self, padded: &mut [f32]) -> impl Iterator<Item = &mut [f32]> {
        let Shape { height, width, channels } = self.image;
        padded
            .chunks_exact_mut(self.stride())
            .skip(1)
            .take(height)
            .map(move |row| &mut row[channels..][..width * channels])
    }

    /// The border must be zero already.
    #[inline(always)]
    fn pad(self, image: &[f32], padded: &mut [f32]) {
        let rows = image.chunks_exact(self.image.width * self.image.channels);
        self.interior(padded).zip(rows).for_each(|(to, row)| to.copy_from_slice(row));
    }

    /// Fills in where the patches of each window's four pixels start in the padded image. Spare room repeats the last.
    fn corners(self, room: &mut [f32]) -> &[[u32; 4]] {
        let (Shape { width, channels, .. }, stride) = (self.image.pooled(), self.stride());
        let corners: &mut [[u32; 4]] = bytemuck::cast_slice_mut(room);
        for (window, corners) in corners.iter_mut().enumerate() {
            let window = window.min(self.output().pixels() - 1);
            let first = 2 * (window / width * stride + window % width * channels);
            *corners = [0, channels, stride, stride + channels].map(|step| (first + step) as u32);
        }
        corners
    }
}
