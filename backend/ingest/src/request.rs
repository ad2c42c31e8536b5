//! What a conversion is asked to do, and what it returns.

use std::{collections::HashMap, path::PathBuf};

use shoal_protocol::{Column, ColumnKind, Description, Preview, ReadingOptions, ReadingVersion};

use crate::Source;

/// The files to convert, and how to read them.
#[derive(Clone)]
pub struct Request {
    /// A file, or a folder of images or of a table's parts. A zip is read as a folder.
    pub file: Source,
    /// A second file that holds the targets.
    pub labels: Option<Source>,
    pub options: ReadingOptions,
    pub purpose: Purpose,
}

/// What the data set is for, which decides whether its columns are inferred or follow a training file.
#[derive(Clone)]
pub enum Purpose {
    /// A training set. Whatever the options leave open is inferred.
    Training,
    /// An upload, which may turn out to be for validation. It is read as for training, but a single class is
    /// only a warning.
    Upload,
    /// A test set, which is read as the training file was. It must have the target.
    Evaluation(TrainingSchema),
    /// The same as `Evaluation`, except that a folder's validation split is preferred to its test split.
    Validation(TrainingSchema),
    /// Rows to predict, which are read as the training file was. A target is not needed, and is not stored.
    Prediction {
        training: TrainingSchema,
        /// The columns whose cells are copied to `kept_path`.
        keep: Vec<String>,
        /// A CSV file to write, with no header and a record for each stored row.
        kept_path: PathBuf,
    },
}

impl Purpose {
    /// Returns the purpose of an upload. A single class most often means the wrong `target`, so it is allowed
    /// only if `task` is given.
    pub fn of_upload(options: &ReadingOptions) -> Self {
        if options.task.is_some() { Self::Upload } else { Self::Training }
    }

    pub(crate) fn training_schema(&self) -> Option<&TrainingSchema> {
        match self {
            Self::Training | Self::Upload => None,
            Self::Evaluation(training) | Self::Validation(training) | Self::Prediction { training, .. } => {
                Some(training)
            }
        }
    }

    pub(crate) fn needs_target(&self) -> bool {
        !matches!(self, Self::Prediction { .. })
    }
}

/// How a model's training file was read. Files for validation, evaluation and prediction are read the same way.
#[derive(Clone)]
pub struct TrainingSchema {
    /// The training file's columns, including the target and those that were ignored.
    pub columns: Vec<Column>,
    /// The options that it was read with, in which `target` and `task` are always filled in.
    pub reading: ReadingOptions,
    /// The version of the reading rules that it was read by.
    pub version: ReadingVersion,
}

impl TrainingSchema {
    /// Returns the schema of a converted training set.
    pub fn of(training: &Description) -> Self {
        Self {
            columns: training.columns.clone(),
            reading: training.reading.clone(),
            version: training.reading_version,
        }
    }

    /// Returns whether a data set that was converted on its own already holds what converting it with this
    /// schema would store.
    pub fn is_compatible_with(&self, other: &Description) -> bool {
        let own_columns: HashMap<&str, &Column> =
            other.columns.iter().map(|column| (column.name.as_str(), column)).collect();
        let is_alike = |column: &Column| {
            own_columns.get(column.name.as_str()).is_some_and(|own| {
                (own.kind, &own.utc_offsets, &own.sentinels)
                    == (column.kind, &column.utc_offsets, &column.sentinels)
            })
        };
        let rules = |reading: &ReadingOptions| {
            let ReadingOptions {
                target, task, decimal, date_format, na, shape, utc_offset, bit_depth, ..
            } = reading.clone();
            (target, task, decimal, date_format, na, shape, utc_offset, bit_depth.unwrap_or(8))
        };
        self.version == other.reading_version
            && rules(&self.reading) == rules(&other.reading)
            && self.columns.iter().filter(|column| column.kind != ColumnKind::Ignored).all(is_alike)
    }

    pub(crate) fn target(&self) -> &str {
        self.reading.target.as_deref().unwrap_or_default()
    }

    /// Returns the columns that the model reads.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = &Column> {
        self.columns
            .iter()
            .filter(|column| column.kind != ColumnKind::Ignored && column.name != self.target())
    }
}

/// The result of a conversion.
#[derive(Debug)]
pub struct Ingested {
    pub description: Description,
    /// The first rows, as text.
    pub preview: Preview,
}
