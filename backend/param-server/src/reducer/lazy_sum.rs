//! A block's gradient whose last additions are put off, so that they share the update's threads and its pass over
//! memory. The order of the additions is kept, so the result has the same bits.

use shoal_buffers::Buffer;
use shoal_kernels::add;

pub enum LazySum {
    Value(Buffer),
    Pending(Box<[LazySum; 2]>),
}

impl LazySum {
    /// Returns `self + other`, which holds at most `max_buffers` buffers, or two if that is more.
    pub fn plus(self, other: Self, max_buffers: usize) -> Self {
        let mut operands = [self, other];
        if operands.iter().map(Self::buffers).sum::<usize>() > max_buffers {
            operands = operands.map(|operand| Self::Value(operand.evaluate()));
        }
        Self::Pending(Box::new(operands))
    }

    fn buffers(&self) -> usize {
        match self {
            Self::Value(_) => 1,
            Self::Pending(operands) => operands.iter().map(Self::buffers).sum(),
        }
    }

    /// Does every addition but the last, and returns the operands of that one.
    pub fn into_operands(self) -> (Buffer, Option<Buffer>) {
        match self {
            Self::Value(value) => (value, None),
            Self::Pending(operands) => {
                let [left, right] = operands.map(Self::evaluate);
                (left, Some(right))
            }
        }
    }

    pub fn evaluate(self) -> Buffer {
        let (mut sum, addend) = self.into_operands();
        if let Some(addend) = addend {
            add(&mut sum, &addend);
        }
        sum
    }
}
