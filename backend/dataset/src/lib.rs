//! Stored data sets, and their encoding into batches.

mod encoder;
mod file;
mod order;
#[cfg(test)]
mod tests;

pub use encoder::{Batches, Encoder, Mismatch};
pub use file::{Column, Kind, OpenError, Schema, Stored, Table, Writer};
pub use order::RowOrder;
