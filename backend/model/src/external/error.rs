//! Lists what can be wrong with the file that a script uploads.

use safetensors::Dtype;
use shoal_protocol::Invalid;

use crate::WeightsFileError;

/// Why a script's file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ExternalModelError {
    #[error(transparent)]
    File(#[from] WeightsFileError),
    #[error("it has no manifest")]
    NoManifest,
    #[error("its manifest is unreadable: {0}")]
    UnreadableManifest(Invalid),
    #[error("it has format {found}, and this Shoal reads format {supported}")]
    Version { found: u32, supported: u32 },
    #[error("it lists {0:?} twice")]
    DuplicateTensor(String),
    #[error("it has no {dtype:?} tensor {name:?}")]
    MissingTensor { name: String, dtype: Dtype },
    #[error("it has no tensor {0:?}")]
    MissingAliasTarget(String),
    #[error("it has more than {limit} rates, over all its steps and groups")]
    TooManyRates { limit: usize },
    #[error("it has no rows, or too many")]
    RowCount,
    #[error("its groups must be of one type of optimizer")]
    MixedOptimizers,
    #[error("a group of parameters is empty")]
    EmptyGroup,
    #[error("a parameter is not finite")]
    NonFiniteParameter,
    #[error("it lacks a rate for a group")]
    MissingRate,
    #[error("a rate is negative or not finite")]
    InvalidRate,
    #[error(transparent)]
    InvalidOptimizer(Invalid),
    #[error("it has changed since the run began")]
    Changed,
}

impl ExternalModelError {
    /// Returns whether the file itself is at fault, so that no other version of Shoal could read it either.
    pub fn is_permanent(&self) -> bool {
        !matches!(self, Self::Version { .. })
    }
}
