//! Shoal's own models: their layers, gradients, optimizers, predictions and files.
//!
//! A model's parameters are one flat buffer of f32s, in which each layer has a range.
//!
//! Read `network.rs` for the layers and that buffer, `batch_state.rs` and `workspace.rs` for one training
//! step on a CPU, `optimizer.rs` for the update, and `fused.rs` for both in one. `card.rs`, `export.rs` and `predictor.rs` save and use a
//! trained model.

mod batch_state;
mod card;
mod convolution_gradient;
mod export;
mod fingerprint;
mod fused;
mod holdout;
mod network;
mod optimizer;
mod predictor;
mod safetensors_file;
#[cfg(test)]
mod tests;
mod validation;
mod workspace;

pub use batch_state::{BatchState, DropoutPosition};
pub use card::{CardError, ModelCard};
pub use fingerprint::{FingerprintProbe, fingerprint};
pub use fused::{FusedWorkspace, NonFiniteStep, PackedState};
pub use holdout::{TableSubset, split_for_validation};
pub use network::{Layer, ModelDimensions, Network};
pub use optimizer::{Optimizer, optimizer_step};
pub use predictor::{Prediction, Predictor, PredictorError};
pub use safetensors_file::{TensorEntry, WeightsFileError, open_safetensors, write_safetensors_file};
pub use shoal_kernels::{GradientBlocks, ParameterBlocks, ParameterUpdate, squared_norm};
pub use validation::ValidationAccumulator;
pub use workspace::CpuWorkspace;

// The kernels read and write the protocol's blocks in place, so both must agree on their size.
const _: () = assert!(shoal_kernels::BLOCK_VALUES == shoal_protocol::BLOCK_VALUES);
