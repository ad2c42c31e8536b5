//! A dense layer's three matrix products. Activations are (rows, width), and parameters (fan_in + 1, units):
//! the last row is the bias.

mod gradient;
mod product;

use gradient::Gradient;
use product::{Pass, Product};

use crate::{
    Pages, PagesMut, Team, dispatch,
    pages::Span,
    team::room,
    tile::{ROWS, WIDEST},
};

/// The packed part of the right operand that is in use at one time, sized for half of a small L2 cache.
const BLOCK_VALUES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug)]
pub struct Dense {
    pub fan_in: usize,
    pub units: usize,
}

impl Dense {
    /// The working memory that it needs of a team, for up to this many rows.
    pub fn scratch(rows: usize) -> usize {
        room([BLOCK_VALUES.max(rows * WIDEST), rows * ROWS, gradient::STACK])
    }

    /// Each output is one chain of multiply-adds that starts from its bias.
    pub fn forward(self, parameters: Pages, input: &[f32], relu: bool, output: &mut [f32], team: &mut Team) {
        let rows = self.portion(input.len() / self.fan_in, team);
        assert_eq!(input.len() * self.units, output.len() * self.fan_in, "forward: the rows differ");
        let parts = input.chunks(rows * self.fan_in).zip(output.chunks_mut(rows * self.units));
        team.share(parts, |(left, output), scratch| {
            dispatch(Product {
                layer: self,
                parameters,
                pass: Pass::Forward { relu },
                left,
                output,
                scratch,
            });
        });
    }

    /// Carries the gradient from the output to the input, and through the ReLU that gave that `input`.
    pub fn backward(
        self,
        parameters: Pages,
        delta: &[f32],
        input: &[f32],
        before: &mut [f32],
        team: &mut Team,
    ) {
        let rows = self.portion(input.len() / self.fan_in, team);
        assert_eq!(
            [input.len(), before.len()],
            [delta.len() / self.units * self.fan_in; 2],
            "backward: shapes"
        );
        let inputs = input.chunks(rows * self.fan_in).zip(before.chunks_mut(rows * self.fan_in));
        team.share(delta.chunks(rows * self.units).zip(inputs), |(left, (input, output)), scratch| {
            dispatch(Product {
                layer: self,
                parameters,
                pass: Pass::Backward { input },
                left,
                output,
                scratch,
            });
        });
    }

    /// Overwrites `sums` with the parameters' gradient, summed over the rows.
    ///
    /// The rows are cut into segments, which end at `segment_ends`. Within a segment a sum is one chain of
    /// multiply-adds. The segments are then added along the binary tree that splits each node at the largest
    /// power of two below its length.
    pub fn gradient(
        self,
        input: &[f32],
        delta: &[f32],
        segment_ends: &[usize],
        sums: PagesMut,
        team: &mut Team,
    ) {
        let rows = input.len() / self.fan_in;
        assert!(
            segment_ends.is_sorted()
                && segment_ends.last() == Some(&rows)
                && delta.len() == rows * self.units,
            "gradient: segments ending at {segment_ends:?} for {rows} rows"
        );
        let pages = team.portion(sums.len(), input.len() * self.units);
        team.share(sums.chunks_mut(pages).enumerate(), |(index, part), scratch| {
            let sums = Span { first: index * pages, pages: part };
            dispatch(Gradient { layer: self, input, delta, segment_ends, sums, scratch });
        });
    }

    fn portion(self, rows: usize, team: &Team) -> usize {
        team.portion(rows, rows * self.fan_in * self.units)
    }
}
