//! Stored data sets, and their encoding into the batches that a model reads.
//!
//! `shoal-ingest` writes a [`StoredTable`] of raw typed cells. An [`Encoder`] is fitted on its training rows,
//! and is saved with the model. Binding the encoder to a table gives an [`EncodedTable`], which fills
//! batches.
//!
//! Read `schema.rs` and `table.rs` for the stored format, `encoder.rs` and `fit.rs` for how columns become
//! features, and `encoded_table.rs` for batches. `shuffle.rs` and `split.rs` choose the rows.

mod bins;
mod cell_encoder;
mod drift;
mod encoded_table;
mod encoder;
mod fit;
mod guarded_map;
mod leakage;
mod pictures;
mod sample;
mod scaling;
mod schema;
mod shuffle;
mod split;
mod table;
#[cfg(test)]
mod tests;

pub use cell_encoder::SchemaMismatch;
pub use drift::drift_warnings;
pub use encoded_table::{EncodedTable, UnknownClassPolicy, UnknownClasses};
pub use encoder::{Encoder, Encoding, InputColumn, Target};
pub use leakage::{leakage_warnings, time_order_warning};
pub use pictures::{Picture, pictures};
pub use scaling::{RobustScale, StandardScale, TargetScale};
pub use schema::{CellKind, MISSING_CODE, Schema, StoredColumn};
pub use shuffle::{RowOrder, splitmix64};
pub use split::{RowSubset, SplitMethod};
pub use table::{OpenError, StoredTable, TableWriter, WrittenTable};
