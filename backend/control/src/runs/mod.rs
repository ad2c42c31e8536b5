//! The requests about runs.
//!
//! `requests.rs` lists, stops and deletes runs, and finds the `RunHandle` through which a live one takes other commands.
//! `history.rs`, `models.rs` and `shares.rs` read what a run has made. A new run goes through `creation.rs`, and a stored
//! one through `recovery.rs`. A fork goes through both, with what `fork.rs` reads of its parent. Each gets its plan from
//! `planning.rs`, and its thread from `starter.rs`.

mod costs;
mod creation;
mod fork;
mod history;
mod migration;
mod models;
mod planning;
mod recovery;
mod report;
mod requests;
mod shares;
mod starter;
mod validation_data;

pub use creation::Created;
pub use history::History;
pub use migration::write_missing_cards;
pub use models::Models;
pub use planning::Planner;
pub use recovery::recover_runs;
pub use requests::Runs;
pub use shares::{ShareGrant, Shares, is_share_token};
pub use starter::RunStarter;
