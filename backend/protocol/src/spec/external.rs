//! The limits on the spec of an `external` model, which a script supplies.

use super::{Codec, DataPlacement, GpuSpec, ModelSpec, OptimizerSpec, ScalingSpec, Spec, Strategy, SyncSpec};
use crate::Invalid;

impl Spec {
    /// Returns whether a script supplies the model.
    pub fn is_external(&self) -> bool {
        self.model == ModelSpec::External
    }

    /// Rejects the keys that only a built-in model supports.
    pub(super) fn check_external(&self) -> Result<(), Invalid> {
        let validation = self.validation.clone().unwrap_or_default();
        let unsupported = [
            ("dataset", self.dataset.is_some()),
            ("validation.dataset", validation.dataset.is_some()),
            ("validation.fraction", validation.fraction.is_some()),
            ("validation.split", validation.split.is_some()),
            ("validation.seed", validation.seed.is_some()),
            ("init", self.init.is_some()),
            ("bins", self.bins > 0),
            ("class_weights", self.class_weights.is_some()),
            ("optimizer", self.optimizer != OptimizerSpec::default()),
            ("scaling.type", self.scaling != ScalingSpec::Fixed),
            ("sync.type", self.sync != SyncSpec::Sync),
            ("compression.type", self.compression.codec == Codec::TwoBit),
            ("workers.threads", self.workers.threads != 1),
            ("parallel.strategy", self.parallel.strategy != Strategy::Adaptive),
            ("parallel.memory.data", self.parallel.memory.data != DataPlacement::Mapped),
            ("parallel.gpu", self.parallel.gpu != GpuSpec::default()),
        ];
        match unsupported.into_iter().find(|(_, is_given)| *is_given) {
            Some((key, _)) => Err(Invalid::new(key, "this cannot go with an `external` model")),
            None => Ok(()),
        }
    }
}
