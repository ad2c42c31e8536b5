//! The second stage of a conversion: infers what a table's columns hold, and stores them.
//!
//! `reader` defines the table that a format provides, and `convert` drives the rest.

mod categories;
mod cell_stats;
mod column;
mod column_warnings;
mod convert;
mod describe;
mod dictionary;
mod error;
mod infer;
mod locale;
pub mod names;
mod number_stats;
mod offsets;
mod pass;
mod pipeline;
mod reader;
mod roles;
mod sentinels;
mod sums;
mod totals;

pub use convert::convert;
pub use reader::{
    Field, FieldType, InputTable, NESTED, NOT_A_VECTOR, PANDAS_INDEX, RowCursor, RowPosition, SkipReason,
    SkippedRows, TableReader, UNNAMED, has_text_cells,
};
