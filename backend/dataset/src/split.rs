//! Chooses which rows of a data set are trained on, and which are held out for validation.

use crate::{CellKind, RowOrder, StoredTable, schema::leading_bytes};

/// How the validation rows are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SplitMethod {
    Random,
    /// The rows are drawn at random within each class, in proportion to its size.
    Stratified,
    /// The last rows of the table are held out.
    Tail,
}

/// Some rows of a table, in the table's order.
#[derive(Clone, Debug)]
pub enum RowSubset {
    /// Every row of a table that has this many.
    All(u64),
    /// The listed rows, in ascending order.
    Only(Vec<u64>),
    /// All of `total` rows but a few. For each excluded row, the list says how many kept rows come before it.
    AllBut { total: u64, kept_before_excluded: Vec<u64> },
}

impl RowSubset {
    /// Returns the training rows and the validation rows, of which there are `held_out`.
    pub fn split(table: &StoredTable, held_out: u64, method: SplitMethod, seed: u64) -> (Self, Self) {
        let total = table.schema().rows;
        // No epoch has this number, so the split is unrelated to any epoch's order.
        let order = |rows, salt: u64| RowOrder::new(rows, seed ^ salt.rotate_left(32), u32::MAX);
        let mut rows: Vec<u64> = match method {
            SplitMethod::Tail => (total - held_out..total).collect(),
            SplitMethod::Random => {
                let order = order(total, 0);
                (0..held_out).map(|position| order.row(position)).collect()
            }
            SplitMethod::Stratified => stratified(table, held_out, order),
        };
        rows.sort_unstable();
        let kept_before_excluded = rows.iter().zip(0..).map(|(row, excluded)| row - excluded).collect();
        (Self::AllBut { total, kept_before_excluded }, Self::Only(rows))
    }

    pub fn count(&self) -> u64 {
        match self {
            Self::All(total) => *total,
            Self::Only(rows) => rows.len() as u64,
            Self::AllBut { total, kept_before_excluded } => total - kept_before_excluded.len() as u64,
        }
    }

    /// Returns the table's index of the subset's row `index`.
    pub fn get(&self, index: u64) -> u64 {
        match self {
            Self::All(_) => index,
            Self::Only(rows) => rows[index as usize],
            Self::AllBut { kept_before_excluded, .. } => {
                index + kept_before_excluded.partition_point(|before| *before <= index) as u64
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        (0..self.count()).map(|index| self.get(index))
    }
}

/// The state of one class while a stratified split walks the table.
struct ClassQuota {
    /// A shuffle of the class's rows. Those that it maps below `held_out` are held out.
    order: RowOrder,
    held_out: u64,
    rows_seen: u64,
}

/// Returns the validation rows of a stratified split. `order(rows, salt)` makes a shuffle.
fn stratified(table: &StoredTable, held_out: u64, order: impl Fn(u64, u64) -> RowOrder) -> Vec<u64> {
    let schema = table.schema();
    let total = schema.rows;
    let (offset, column) = schema.target_cell().expect("the table has a target");
    let CellKind::Category { dictionary } = &column.kind else { panic!("only classes are stratified") };
    let code = |row| u32::from_le_bytes(leading_bytes(&table.row(row)[offset..])) as usize;
    let mut sizes = vec![0; dictionary.len()];
    (0..total).for_each(|row| sizes[code(row)] += 1);

    // Rounding the running total gives each class its share to within a row, and the whole exactly.
    let mut rows_so_far = 0;
    let mut held_out_so_far = 0;
    let class = |(salt, size): (u64, &u64)| {
        rows_so_far += size;
        let due = ((u128::from(rows_so_far) * u128::from(held_out) + u128::from(total / 2))
            / u128::from(total)) as u64;
        let quota = due - held_out_so_far;
        held_out_so_far = due;
        ClassQuota { order: order(*size, salt), held_out: quota, rows_seen: 0 }
    };
    let mut classes: Vec<ClassQuota> = (0..).zip(&sizes).map(class).collect();
    let is_held_out = |row: &u64| {
        let class = &mut classes[code(*row)];
        class.rows_seen += 1;
        class.order.row(class.rows_seen - 1) < class.held_out
    };
    (0..total).filter(is_held_out).collect()
}
