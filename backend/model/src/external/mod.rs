//! The model that a PyTorch script brings to `shoal.fit`, which Shoal trains as one flat vector.
//!
//! The script uploads one safetensors file. It holds the initial `state_dict`, each parameter group's
//! learning rate at each step, and a manifest in its metadata.
//!
//! The rest of this crate uses nothing in this folder but `extra_server_vectors`.

mod error;
mod manifest;
mod model;

pub use error::ExternalModelError;
pub use manifest::ScriptManifest;
pub use model::{ExternalModel, StateDict};
use shoal_protocol::Spec;

/// Returns how many values a parameter server keeps for each weight, beyond the optimizer's state. An external
/// model has one, which holds the bits of a u32: the number of steps in which the parameter was not used.
pub(crate) fn extra_server_vectors(spec: &Spec) -> usize {
    usize::from(spec.is_external())
}
