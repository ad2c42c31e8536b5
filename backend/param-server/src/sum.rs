//! A block's gradient whose last additions are put off, so that they can share the update's pass and its threads.

use shoal_kernels::add;
use shoal_wire::Buffer;

pub enum Sum {
    Whole(Buffer),
    Pending(Box<[Sum; 2]>),
}

impl Sum {
    /// The result holds at most `most` buffers, or two.
    pub fn plus(self, other: Self, most: usize) -> Self {
        let halves = [self, other];
        let is_too_large = halves.iter().map(Self::buffers).sum::<usize>() > most;
        Self::Pending(Box::new(if is_too_large {
            halves.map(|half| Self::Whole(half.settle()))
        } else {
            halves
        }))
    }

    fn buffers(&self) -> usize {
        match self {
            Self::Whole(_) => 1,
            Self::Pending(halves) => halves.iter().map(Self::buffers).sum(),
        }
    }

    pub fn first_term(&self) -> &[f32] {
        match self {
            Self::Whole(sum) => sum,
            Self::Pending(halves) => halves[0].first_term(),
        }
    }

    /// Does every addition but the last.
    pub fn halves(self) -> (Buffer, Option<Buffer>) {
        match self {
            Self::Whole(sum) => (sum, None),
            Self::Pending(halves) => {
                let [left, right] = halves.map(Self::settle);
                (left, Some(right))
            }
        }
    }

    pub fn settle(self) -> Buffer {
        let (mut sum, addend) = self.halves();
        addend.into_iter().for_each(|addend| add(&mut sum, &addend));
        sum
    }
}
