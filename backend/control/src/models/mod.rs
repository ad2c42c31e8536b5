//! A run's model and its weights: what the model is (`model.rs`), its state at one step (`state.rs`, which is either
//! `builtin_state.rs` or `script/`), the files that it is stored in (`trained.rs`) or exported to (`exports.rs`), and
//! predictions with it (`scoring.rs`). `unstored.rs` looks after models that could not be stored when their run ended.

mod builtin_state;
mod exports;
mod model;
mod scoring;
mod script;
mod state;
mod trained;
mod unstored;

pub use builtin_state::{BuiltinState, WeightsSource, checkpoint_shape, unusable_checkpoint};
pub use exports::Exports;
pub use model::Model;
pub use scoring::{Scorer, training_schema};
pub use script::{Location, Manifest, Origin, ScriptState, check_index, check_params};
pub use state::{ModelState, StateContents};
pub use trained::{TrainedModel, WEIGHTS_FILE, open_weights, read_run_card};
pub use unstored::UnstoredModels;
