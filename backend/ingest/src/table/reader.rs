//! The table that every format is opened as: named fields, and rows of cells that can be read repeatedly.

use csv::ByteRecord;
use shoal_protocol::{DatasetSplit, Format, ReadingOptions};

use crate::{Error, Source};

/// What a format knows about a field's cells before any of them is read.
#[derive(Clone, Debug, PartialEq)]
pub enum FieldType {
    /// Text, which may be a number, a date or a category.
    Text,
    /// Numbers that the reader formatted itself, and so always with a decimal point.
    Numbers,
    /// Text that the file declares to be categories, whatever it looks like. Only an empty cell is missing.
    Categories,
    /// A data frame's index, as text. It is not an input unless an option names it.
    Index,
    /// The names of classes, none of which means "missing".
    Classes,
    /// An image of this shape, with one byte a value.
    Pixels(Vec<usize>),
    /// An image of this shape, with two little-endian bytes a value.
    Pixels16(Vec<usize>),
    /// A PNG or JPEG file, which is decoded before the table is converted.
    ImageFiles,
    /// This many little-endian f32s, or an empty cell if the list is missing.
    Vector(usize),
    /// Pairs of a little-endian u32 index and an f32.
    Sparse,
    /// Nothing that a model can use, for this reason.
    Unusable(SkipReason),
    /// The file that a row came from, which is there only to be shown or kept.
    Provenance,
}

impl FieldType {
    /// Returns whether its cells are single values that are written as text.
    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text | Self::Numbers | Self::Categories | Self::Index)
    }
}

/// The type of a column with an empty header.
pub const UNNAMED: FieldType = FieldType::Unusable(SkipReason::Unnamed);
/// The type of an index that pandas saved without a name.
pub const PANDAS_INDEX: FieldType = FieldType::Unusable(SkipReason::PandasIndex);
/// The type of a column of structs, maps or irregular lists.
pub const NESTED: FieldType = FieldType::Unusable(SkipReason::Nested);

/// The cell of a [`FieldType::Vector`] that is not a list of numbers. No list of f32s has its length.
pub const NOT_A_VECTOR: &[u8] = "[…]".as_bytes();

/// Why a field is not stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SkipReason {
    Unnamed,
    PandasIndex,
    Nested,
    DataFrameIndex,
    IgnoreOption,
    ExtraImages,
    Provenance,
    NotModelInput,
}

impl SkipReason {
    /// Returns the reason as the user sees it. It is also stored as the column's note.
    pub fn text(self) -> &'static str {
        match self {
            Self::Unnamed => "it has no name, as an index has none",
            Self::PandasIndex => "it is an index that pandas saved",
            Self::Nested => "it is nested, and is neither an image nor a list of floats of one length",
            Self::DataFrameIndex => "it is the frame's index (`categorical` or `numeric` keeps it)",
            Self::IgnoreOption => "`ignore` names it",
            Self::ExtraImages => "a model reads only one column of images",
            Self::Provenance => "it says where a row came from",
            Self::NotModelInput => "the model does not read it",
        }
    }
}

/// Returns whether a cell of this format may be text that has to be parsed as a number or a date.
pub fn has_text_cells(format: Format) -> bool {
    use Format::{Arrow, Csv, Jsonl, Parquet, Tsv, Xlsx};
    matches!(format, Csv | Tsv | Parquet | Arrow | Xlsx | Jsonl)
}

/// A column of the user's file, as its format describes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub field_type: FieldType,
    /// Whether it may be the target when no option names one. A column that a reader added, such as a
    /// partition's key, may not.
    pub can_be_default_target: bool,
}

impl Field {
    pub fn new(name: impl Into<String>, field_type: FieldType) -> Self {
        Self { name: name.into(), field_type, can_be_default_target: true }
    }

    pub fn never_default_target(self) -> Self {
        Self { can_be_default_target: false, ..self }
    }
}

/// Where a row is in its file, in whatever unit is cheap for its reader: a byte, a line or a row's index.
pub type RowPosition = u64;

/// The part of a table that each format implements.
pub trait TableReader {
    /// Returns a cursor at the first row. Each pass over the table calls this again.
    fn rows(&self) -> Result<Box<dyn RowCursor + '_>, Error>;

    /// Describes a position for a message, as in "line 7". This may read the file again.
    fn locate(&self, position: RowPosition) -> String {
        format!("row {}", position + 1)
    }
}

/// Reads a table's rows once, in order.
pub trait RowCursor {
    /// Replaces `row` with the next row, which has at least a cell for each field, and returns its position.
    /// Returns `None` at the end.
    fn next(&mut self, row: &mut ByteRecord) -> Result<Option<RowPosition>, Error>;

    /// Returns what has been skipped so far.
    fn skipped(&self) -> SkippedRows {
        SkippedRows::default()
    }
}

/// The rows that a cursor skipped, which the user is warned about.
#[derive(Clone, Default)]
pub struct SkippedRows {
    pub empty_rows: u64,
    /// The warnings about rows that were skipped for other reasons.
    pub warnings: Vec<String>,
}

/// A user's file that has been opened, whatever its format.
pub struct InputTable<'a> {
    pub source: Source,
    pub fields: Vec<Field>,
    /// The request's options, with what the format inferred filled in.
    pub reading: ReadingOptions,
    /// The splits of a folder or a zip that have targets and were not read.
    pub other_splits: Vec<DatasetSplit>,
    pub warnings: Vec<String>,
    pub reader: Box<dyn TableReader + 'a>,
}

impl<'a> InputTable<'a> {
    pub fn new(
        source: Source,
        fields: Vec<Field>,
        reading: ReadingOptions,
        reader: impl TableReader + 'a,
    ) -> Self {
        Self {
            source,
            fields,
            reading,
            other_splits: Vec::new(),
            warnings: Vec::new(),
            reader: Box::new(reader),
        }
    }
}
