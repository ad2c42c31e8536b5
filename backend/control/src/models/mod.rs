//! A run's model and its weights: what the model is (`model.rs`), its state at one step (`state.rs`), the files that it is
//! stored in (`trained.rs`) or exported to (`exports.rs`), and predictions with it (`scoring.rs`). `unstored.rs` looks after
//! models that could not be stored when their run ended.

mod exports;
mod model;
mod scoring;
mod state;
mod trained;
mod unstored;

pub use exports::Exports;
pub use model::Model;
pub use scoring::{Scorer, training_schema};
pub use state::{ModelState, WeightsSource, checkpoint_shape, unusable_checkpoint};
pub use trained::{TrainedModel, WEIGHTS_FILE, open_weights, read_run_card};
pub use unstored::{NOT_STORED_WARNING, UnstoredModels};
