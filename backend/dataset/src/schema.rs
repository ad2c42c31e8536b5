//! Describes the cells of a stored row. Every number is little-endian.

use serde::{Deserialize, Serialize};

/// The code of a category that is missing.
pub const MISSING_CODE: u32 = u32::MAX;

/// The layout of a stored table, which is kept as JSON at the end of its file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    pub rows: u64,
    /// The columns, in the order of a row's cells.
    pub columns: Vec<StoredColumn>,
    /// The index of the column to predict: a number or a category, which no row lacks. A table that is only
    /// predicted for has none.
    pub target: Option<usize>,
    /// The height, width and channels of the image that a row's other numbers make, if they make one.
    #[serde(default)]
    pub shape: Option<[usize; 3]>,
}

/// One column of a stored table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredColumn {
    pub name: String,
    #[serde(flatten)]
    pub kind: CellKind,
    /// Whether a model that is trained on this table skips the column. One that is only validated on it may
    /// read it.
    #[serde(default)]
    pub ignored: bool,
}

/// How a column's cells are stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum CellKind {
    /// An f32, or NaN if it is missing.
    Number,
    /// An f64, or NaN if it is missing. It holds numbers for which an f32 is too coarse.
    Double,
    /// Seconds since 1970 as an f64, or NaN if it is missing.
    Date,
    /// A u32 that indexes the dictionary, or `MISSING_CODE`. A whole number is spelled as an i64 is, and a
    /// boolean `false` or `true`.
    Category { dictionary: Vec<String> },
    /// An image with one byte for each value: (height, width), or (height, width, channels).
    Pixels { shape: Vec<usize> },
    /// An image with a u16 for each value, in a shape like that of `Pixels`.
    Pixels16 { shape: Vec<usize> },
    /// A list of `length` f32s, each of which is NaN if it is missing.
    Vector { length: usize },
    /// The index of the row's first entry as a u64, and its number of entries as a u32. An entry is a u32
    /// index and an f32.
    Sparse,
    /// Four meaningless bytes, left by a column that was abandoned while it was being stored.
    Unused,
}

impl CellKind {
    /// Returns the size of one cell.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Number | Self::Category { .. } | Self::Unused => 4,
            Self::Double | Self::Date => 8,
            Self::Sparse => 12,
            Self::Vector { length } => 4 * length,
            Self::Pixels { shape } => shape.iter().product(),
            Self::Pixels16 { shape } => 2 * shape.iter().product::<usize>(),
        }
    }
}

/// How a column of numbers is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Precision {
    Single,
    Double,
}

impl Precision {
    pub(crate) fn of(kind: &CellKind) -> Self {
        if *kind == CellKind::Number { Self::Single } else { Self::Double }
    }

    /// Reads the number at the start of `cell`.
    pub(crate) fn read(self, cell: &[u8]) -> f64 {
        match self {
            Self::Single => f32::from_le_bytes(leading_bytes(cell)).into(),
            Self::Double => f64::from_le_bytes(leading_bytes(cell)),
        }
    }
}

/// Returns the first `N` bytes of `cells`, for a `from_le_bytes`.
pub(crate) fn leading_bytes<const N: usize>(cells: &[u8]) -> [u8; N] {
    *cells.first_chunk().expect("a row holds its cells")
}

/// Reads the first `count` values of a cell of 16-bit pixels.
pub(crate) fn pixels16_values(cell: &[u8], count: usize) -> impl Iterator<Item = f64> {
    cell.as_chunks().0[..count].iter().map(|bytes| u16::from_le_bytes(*bytes).into())
}

/// Reads the first `count` values of a vector's cell.
pub(crate) fn vector_values(cell: &[u8], count: usize) -> impl Iterator<Item = f64> {
    cell.as_chunks().0[..count].iter().map(|bytes| f32::from_le_bytes(*bytes).into())
}

impl Schema {
    pub(crate) fn row_bytes(&self) -> usize {
        self.columns.iter().map(|column| column.kind.bytes()).sum()
    }

    /// Returns the columns that a model trained on this table reads, each with the byte offset of its cell in
    /// a row.
    pub fn inputs(&self) -> impl Iterator<Item = (usize, &StoredColumn)> {
        self.cells()
            .enumerate()
            .filter(|(index, (_, column))| !column.ignored && Some(*index) != self.target)
            .map(|(_, cell)| cell)
    }

    /// Returns the target's column, with the byte offset of its cell in a row.
    pub(crate) fn target_cell(&self) -> Option<(usize, &StoredColumn)> {
        self.cells().nth(self.target?)
    }

    /// Returns how many values of a row a model reads, or `None` if a sparse column makes that vary.
    pub fn features(&self) -> Option<u64> {
        let values = |(_, column): (_, &StoredColumn)| match &column.kind {
            CellKind::Sparse => None,
            CellKind::Unused => Some(0),
            CellKind::Vector { length } => Some(*length as u64),
            CellKind::Pixels { shape } | CellKind::Pixels16 { shape } => {
                Some(shape.iter().product::<usize>() as u64)
            }
            CellKind::Number | CellKind::Double | CellKind::Date | CellKind::Category { .. } => Some(1),
        };
        self.inputs().map(values).sum()
    }

    /// Returns every column, with the byte offset of its cell in a row.
    pub(crate) fn cells(&self) -> impl Iterator<Item = (usize, &StoredColumn)> {
        self.columns
            .iter()
            .scan(0, |end, column| Some((std::mem::replace(end, *end + column.kind.bytes()), column)))
    }

    /// Returns the target's classes, sorted by value if all are whole numbers and otherwise as text. A
    /// regression has none.
    pub fn classes(&self) -> Vec<String> {
        let Some(CellKind::Category { dictionary }) = self.target.map(|target| &self.columns[target].kind)
        else {
            return Vec::new();
        };
        let mut classes = dictionary.clone();
        classes.sort();
        if classes.iter().all(|class| class.parse::<i64>().is_ok()) {
            classes.sort_by_key(|class| class.parse::<i64>().ok());
        }
        classes
    }
}
