//! What the server keeps of a script's training state. It stores and serves the tensors, and never computes with them.
//!
//! `origin.rs` reads the file that the first script uploads. `state.rs` is the state at one step, which `checkpoint.rs`
//! writes and reads. `format_1.rs` converts the files of runs whose optimizer ran on the server.

mod checkpoint;
mod format_1;
mod origin;
mod state;

pub use origin::{Manifest, Origin, check_params};
pub use state::{Location, ScriptState, check_index};
