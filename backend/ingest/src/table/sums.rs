//! The running sums of a column, by which `totals` recognizes a row that adds up other rows.

/// One column's running sum.
#[derive(Clone, Copy, Default)]
pub struct RunningSums {
    /// The sum of every value so far, including those of dropped rows.
    pub all: f64,
    /// The number of those values that are not zero.
    pub terms: u64,
    /// The values of `all` and `terms` at the latest subtotal.
    pub at_subtotal: (f64, u64),
    /// The value in the first stored row, or NaN if it is missing.
    pub first: f64,
    /// The value in the latest stored row, or NaN if it is missing.
    pub latest: f64,
}

impl RunningSums {
    /// Adds a value to the sum.
    #[inline]
    pub fn add(&mut self, value: f64) {
        self.all += value;
        self.terms += u64::from(value != 0.0);
    }

    /// Adds the value of a stored row, which is NaN if it is missing.
    #[inline]
    pub fn add_stored(&mut self, value: f64) {
        self.latest = value;
        if !value.is_nan() {
            self.add(value);
        }
    }

    /// Records that the next subtotal starts here.
    pub fn mark_subtotal(&mut self) {
        self.at_subtotal = (self.all, self.terms);
    }
}
