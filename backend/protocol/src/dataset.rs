//! A data set, as the API shows it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{DatasetId, DatasetSplit, DatasetTask, ReadingOptions, Time, TokenName};

/// An uploaded file that has been converted for training.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Dataset {
    pub id: DatasetId,
    /// The name of the uploaded file.
    pub name: String,
    /// What its owner calls it, in place of `name`.
    #[schema(required)]
    pub label: Option<String>,
    /// The size of the uploaded files, which are kept beside the `bytes` that were made from them.
    #[serde(default)]
    #[schema(required)]
    pub upload_bytes: u64,
    pub created_at: Time,
    /// The token that made the data set.
    pub owner: TokenName,
    /// The text by which its owner can find it again, if the upload had one.
    #[schema(required)]
    pub key: Option<String>,
    #[serde(flatten)]
    pub description: Description,
}

/// What a file was found to hold, with every guess that was made about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Description {
    /// The size of the data set as stored.
    pub bytes: u64,
    /// The SHA-256 of the stored data set, by which workers cache it.
    pub sha256: String,
    pub rows: u64,
    /// The number of values in a row that a model reads, before categories and dates are encoded. It is null for
    /// sparse vectors.
    #[schema(required)]
    pub features: Option<u64>,
    pub task: DatasetTask,
    /// The column to predict.
    pub target: String,
    /// The classes, in the order of a classifier's outputs. The list is empty for a regression.
    pub classes: Vec<String>,
    /// The columns in the file's order, including the target and those that are ignored.
    pub columns: Vec<Column>,
    /// The options that would read the file this way, whether they were given or guessed.
    pub reading: ReadingOptions,
    #[serde(default)]
    pub reading_version: ReadingVersion,
    /// The file's other splits, except any that holds images with no classes. Their rows are not in this data set.
    #[serde(default)]
    pub other_splits: Vec<DatasetSplit>,
    /// The problems that were noticed while the file was read.
    pub warnings: Vec<String>,
}

/// The version of the rules by which cells were read. A file that is given to a trained model is read by the rules
/// of the model's training file.
///
/// In version 1, all spellings of a number are one category, and a time with no offset is always in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ReadingVersion(pub u32);

impl ReadingVersion {
    pub const FIRST: Self = Self(1);
    pub const CURRENT: Self = Self(2);
}

/// A data set that was stored without a version has the first one.
impl Default for ReadingVersion {
    fn default() -> Self {
        Self::FIRST
    }
}

/// One column of a data set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Column {
    pub name: String,
    pub kind: ColumnKind,
    /// The number of rows that have no value in this column.
    pub missing: u64,
    /// Why the column is ignored, or what else was noticed about it.
    #[schema(required)]
    pub note: Option<String>,
    /// The offsets from UTC that the column's times have: none, the only one, or the first two.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub utc_offsets: Vec<String>,
    /// The numbers, such as -999, that were taken to stand for a missing target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sentinels: Vec<String>,
}

/// How a column's values are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ColumnKind {
    /// A number. An image's pixels, a list of numbers and a sparse vector also have this kind.
    Number,
    /// One of a set of values. A boolean also has this kind.
    Category,
    Date,
    Ignored,
}

/// A file's first rows, as they are written in the file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Preview {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

/// One of a data set's images, of at most 160 pixels a side.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Thumbnail {
    /// A PNG file, in base64.
    pub png: String,
    /// Its class or quantity.
    #[schema(required)]
    pub label: Option<String>,
}

/// An upload that is still being converted into a data set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Conversion {
    /// The id that the data set will have.
    pub id: DatasetId,
    pub name: String,
    pub state: ConversionState,
    /// The fraction of the file that has been read, from 0 to 1.
    pub progress: f64,
}

/// Whether an upload is waiting for its turn or is being converted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ConversionState {
    Queued,
    Converting,
}
