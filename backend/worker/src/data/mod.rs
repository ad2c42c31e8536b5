//! The data that Shoal's own models train on: the files (`files.rs`), their download to another machine (`cache/`), and
//! the rows that a task stands for (`rows.rs`).

mod cache;
mod files;
mod rows;

pub use cache::DataCache;
pub use files::DataFiles;
pub use rows::RunData;
