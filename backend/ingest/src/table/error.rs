//! The ways in which converting an open table can fail, and the message for each.

use std::io;

use jiff::tz::Offset;

use super::{InputTable, RowPosition, SkipReason, cell_stats::ExampleCell, names::NameError};
use crate::{
    Error,
    cell::{date, quoted},
    limits::{
        MAX_CATEGORIES, MAX_CATEGORY_BYTES, MAX_CELL_BYTES, MAX_CLASSES, MAX_COLUMNS, MAX_DICTIONARY_BYTES,
    },
    text::MalformedText,
};

/// A failed conversion, before the names of the file, the row and the column are added to its message.
#[derive(Debug, thiserror::Error)]
pub enum ConvertError {
    #[error(transparent)]
    Role(#[from] RoleError),
    #[error(transparent)]
    Cell(#[from] LocatedCellError),
    #[error(transparent)]
    Content(#[from] ContentError),
    /// Reading or writing failed, and the message is already complete.
    #[error(transparent)]
    Other(#[from] Error),
}

impl From<io::Error> for ConvertError {
    fn from(error: io::Error) -> Self {
        Self::Other(Error::Write(error))
    }
}

impl ConvertError {
    /// Returns whether the message suggests choosing another `target`.
    pub fn concerns_target(&self) -> bool {
        match self {
            Self::Role(error) => matches!(
                error,
                RoleError::Name(NameError::Unknown { option: "target", .. })
                    | RoleError::NoTarget
                    | RoleError::TargetAndLabels(_)
                    | RoleError::TargetSkipped { .. }
                    | RoleError::TargetHasManyValues(_)
            ),
            Self::Cell(error) => matches!(
                error.problem,
                CellError::TooManyClasses
                    | CellError::DateTarget
                    | CellError::WrongKind { origin: ColumnOrigin::FixedTarget, .. }
            ),
            Self::Content(ContentError::NoRows | ContentError::NoUsefulColumn { .. }) | Self::Other(_) => {
                false
            }
            Self::Content(_) => true,
        }
    }

    /// Completes the message. This runs on the reader's thread, since only the reader can locate a row.
    pub fn into_error(self, table: &InputTable) -> Error {
        match self {
            Self::Role(error) => table.source.error(error),
            Self::Content(error) => table.source.error(error),
            Self::Cell(LocatedCellError { position, field, problem }) => {
                let row = table.reader.locate(position);
                let name = quoted(&table.fields[field].name);
                table.source.error(format!("{row}: column {name}: {problem}"))
            }
            Self::Other(error) => error,
        }
    }
}

/// The options contradict each other, the table's fields or the training file.
#[derive(Debug, thiserror::Error)]
pub enum RoleError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("there are {0} columns, and the limit is {MAX_COLUMNS}")]
    TooManyColumns(usize),
    #[error(
        "two columns are named {}; rename one, `ignore` column {number}, or check `header` and `skip_rows`",
        quoted(.name)
    )]
    DuplicateName { name: String, number: usize },
    /// The training file has fixed `ignore`, so the message does not offer it.
    #[error("two columns are named {}; rename one, or check `header` and `skip_rows`", quoted(.0))]
    DuplicateNameAfterTraining(String),
    #[error("`{option}` and another option both name {}", quoted(.name))]
    NamedTwice { option: &'static str, name: String },
    #[error("`{option}` cannot apply to {}: {}", quoted(.name), .reason.text())]
    OptionOnSkipped { option: &'static str, name: String, reason: SkipReason },
    #[error("`{option}` cannot apply to {}, whose kind the format fixes", quoted(.name))]
    OptionOnFixed { option: &'static str, name: String },
    #[error("it has no column that could be the target; give `target` or `labels`")]
    NoTarget,
    #[error("`target` is {}, and `labels` gives the targets too; leave one out", quoted(.0))]
    TargetAndLabels(String),
    #[error("{} cannot be the `target`: {}", quoted(.name), .reason.text())]
    TargetSkipped { name: String, reason: SkipReason },
    #[error("{} cannot be the `target`: it holds many values a row", quoted(.0))]
    TargetHasManyValues(String),
    #[error("`task` cannot be regression, as the folders' names are classes")]
    RegressionOnFolders,
    #[error("`task` contradicts `categorical` or `numeric`, which names {}", quoted(.0))]
    TaskContradictsKind(String),
    #[error(
        "it has no column to learn from besides the target {}{}",
        quoted(.target),
        if *.is_delimited { "; check `delimiter` and `ignore`" } else { "" }
    )]
    NoInputs { target: String, is_delimited: bool },
    #[error(
        "`shape` needs {values} columns of numbers besides the target, and there are {columns} columns; \
         `ignore` those that are not part of the image"
    )]
    ShapeMismatch { values: usize, columns: usize },
    #[error("`{0}` was settled by the training file, and cannot differ here")]
    ContradictsTraining(&'static str),
    #[error("it has no column {}, which the model {usage}; {hint}", quoted(.name))]
    MissingColumn { name: String, usage: ColumnUse, hint: MissingColumnHint },
    #[error("the model {usage} {}, but {}", quoted(.name), .reason.text())]
    UnusableColumn { name: String, usage: ColumnUse, reason: SkipReason },
    #[error("{} holds many values a row, and cannot be the target", quoted(.0))]
    TrainedTargetHasManyValues(String),
    #[error("`keep` has {}, which holds many values a row", quoted(.0))]
    KeptHasManyValues(String),
}

/// What a trained model needs a column for.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum ColumnUse {
    #[error("reads")]
    Input,
    #[error("predicts")]
    Target,
}

/// The remedy for a column that the training file had and this file lacks.
#[derive(Debug, thiserror::Error)]
pub enum MissingColumnHint {
    #[error("did you mean {}?", quoted(.0))]
    Misspelt(String),
    #[error("a file without the answers is for `predict`")]
    UsePredict,
    #[error("add it, with empty cells where it is not known")]
    AddColumn,
}

/// Every cell could be stored, but the table as a whole is unfit for its purpose.
#[derive(Debug, thiserror::Error)]
pub enum ContentError {
    #[error("the file has no rows")]
    NoRows,
    #[error("no row has a value for the target {}; check `target` and `na`", quoted(.target))]
    NoLabelledRows { target: String },
    #[error("column {number} has values but no name; name it, or give `target`")]
    UnnamedColumn { number: usize },
    #[error("column {}: {}", quoted(.target), CellError::TooManyClasses)]
    TooManyClasses { target: String },
    #[error(
        "every row of {} has the class {}; a classifier needs two or more, so check `target`",
        quoted(.target),
        quoted(.class)
    )]
    SingleClass { target: String, class: String },
    #[error(
        "every row of {} has the same value, so there is nothing to learn; check `target`",
        quoted(.target)
    )]
    ConstantTarget { target: String },
    #[error("no column is left to learn from: {}", .warnings.join("; "))]
    NoUsefulColumn { warnings: Vec<String> },
}

/// A [`CellError`] with the row and the field in which it was found.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct LocatedCellError {
    pub position: RowPosition,
    pub field: usize,
    pub problem: CellError,
}

/// A cell from a column's statistics, and what is wrong with it.
pub type BadCell<'a> = (&'a ExampleCell, CellError);

/// Why one cell cannot be stored.
#[derive(Debug, thiserror::Error)]
pub enum CellError {
    #[error(transparent)]
    Malformed(#[from] MalformedText),
    #[error("the cell is longer than the limit of {MAX_CELL_BYTES} bytes; `ignore` the column")]
    TooLong,
    #[error("the class runs over several lines; is a quote left open?")]
    MultilineClass,
    #[error(
        "it is past the limit of {MAX_CLASSES} classes, {}; check `target` and `task`",
        dictionary_limits()
    )]
    TooManyClasses,
    #[error(
        "it is past the limit of {MAX_CATEGORIES} categories, {}; `ignore` the column",
        dictionary_limits()
    )]
    TooManyCategories,
    #[error("this is not a list of {0} numbers, as the first rows have; `ignore` the column")]
    WrongListLength(usize),
    #[error("the list has a number that is not finite and within ±3.4e38")]
    InfiniteListItem,
    #[error(
        "{} is not {expected}; correct it, or list it in `na` if it means \"missing\"{}{}",
        quoted(.text),
        .origin.remedy(),
        if *.may_be_header { "; if this row names the columns, set `header`" } else { "" }
    )]
    WrongKind { text: String, expected: Expected, origin: ColumnOrigin, may_be_header: bool },
    #[error("the target holds dates; name another `target`, or set `task` to classification")]
    DateTarget,
    #[error("{} and {} are in different units; write them alike", quoted(.0), quoted(.1))]
    MixedUnits(String, String),
    #[error("{} is a percentage, and other cells are not; write them alike", quoted(.0))]
    MixedPercentages(String),
    #[error(
        "{} {conflict} in `utc_offset`, as in `--utc-offset {}`",
        quoted(.text), date::format_offset(*.suggestion)
    )]
    UnknownOffset { text: String, conflict: OffsetConflict, suggestion: Offset },
    #[error(
        "{} cannot be read with {}, as `{}` asks",
        quoted(.text),
        .notation.conventions()[*.convention],
        .notation.option()
    )]
    ContradictsOption { text: String, notation: Notation, convention: usize },
    #[error(
        "{} has {} and {} has {}; write them alike, or name the column in `categorical` or `ignore`",
        quoted(&.texts[0]),
        .notation.conventions()[0],
        quoted(&.texts[1]),
        .notation.conventions()[1]
    )]
    MixedConventions { texts: [String; 2], notation: Notation },
    #[error(
        "{} could have {}; set `{}` to {}",
        quoted(.text),
        .notation.conventions().join(" or "),
        .notation.option(),
        .notation.option_values()
    )]
    AmbiguousConvention { text: String, notation: Notation },
}

fn dictionary_limits() -> String {
    let mebibytes = MAX_DICTIONARY_BYTES >> 20;
    format!("each of up to {MAX_CATEGORY_BYTES} bytes, or of {mebibytes} MiB for those of all columns")
}

/// What a cell should have been.
#[derive(Debug, thiserror::Error)]
pub enum Expected {
    #[error("a number")]
    Number,
    #[error("a finite number within ±3.4e38")]
    FiniteNumber,
    #[error("a date in a usual form or that of `date_format`")]
    Date,
}

/// Whether a column is the target, and whether its kind was inferred, which decide the options that can help.
#[derive(Debug)]
pub enum ColumnOrigin {
    InferredTarget,
    FixedTarget,
    InferredInput,
    FixedInput,
}

impl ColumnOrigin {
    fn remedy(&self) -> &'static str {
        match self {
            Self::InferredTarget => ", or set `task` to classification",
            Self::FixedTarget => ", or check `target` and `task`",
            Self::InferredInput => ", or name the column in `categorical` or `ignore`",
            Self::FixedInput => "",
        }
    }
}

/// Why a time cannot be compared with the others unless `utc_offset` is given.
#[derive(Debug, thiserror::Error)]
pub enum OffsetConflict {
    #[error("has no offset from UTC, and other cells have one; give its offset")]
    OthersHaveOne,
    #[error("has an offset from UTC, and the training file's times had none; give theirs")]
    TrainingHadNone,
    #[error("has no offset from UTC, and the training file's times had several; give its offset")]
    TrainingHadSeveral,
}

/// An aspect of how cells are written that has two conventions.
#[derive(Clone, Copy, Debug)]
pub enum Notation {
    Decimal,
    DateOrder,
}

impl Notation {
    /// Describes the two conventions, in the order of a cell's candidates.
    fn conventions(self) -> [&'static str; 2] {
        match self {
            Self::Decimal => ["a decimal point", "a decimal comma"],
            Self::DateOrder => ["the day first", "the month first"],
        }
    }

    fn option(self) -> &'static str {
        match self {
            Self::Decimal => "decimal",
            Self::DateOrder => "date_format",
        }
    }

    fn option_values(self) -> &'static str {
        match self {
            Self::Decimal => "`.` or `,`",
            Self::DateOrder => "`%d/%m/%Y` or `%m/%d/%Y`",
        }
    }
}
