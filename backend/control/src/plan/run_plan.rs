//! What a run trains and for how long, and the threads and memory that it needs on the server's machine.

use bytesize::ByteSize;
use shoal_coordinator::Schedule;
use shoal_dataset::UnknownClasses;
use shoal_model::{CpuWorkspace, FusedWorkspace, Optimizer};
use shoal_protocol::{DataPlacement, Invalid, Spec, THREAD_PROVIDER};

use super::tuning::Tuning;
use crate::models::Model;

#[derive(Clone)]
pub struct RunPlan {
    pub model: Model,
    pub schedule: Schedule,
    pub tuning: Tuning,
    /// The number of rows in the largest batch. It is 0 for a script's model.
    pub largest_batch: u64,
    /// The validation rows whose class the training data lacks.
    pub unknown_classes: UnknownClasses,
}

impl RunPlan {
    /// Returns the plan of a run whose model is a script's, or is `Model::Awaited`.
    pub fn external(spec: &Spec, model: Model, tuning: Tuning) -> Self {
        let rows = if let Model::Script(origin) = &model { origin.manifest.rows } else { 1 };
        let schedule = Schedule::new(spec, rows, 0);
        Self { model, schedule, tuning, largest_batch: 0, unknown_classes: UnknownClasses::default() }
    }

    /// Returns the arithmetic of one step, or 0 if that is not known.
    pub fn flops(&self) -> u64 {
        let Model::Builtin { network, .. } = &self.model else { return 0 };
        network.flops().saturating_mul(self.largest_batch)
    }

    /// Returns the memory that the run needs with this many workers on the server's machine. Their buffers are all allocated
    /// before the first step.
    pub fn demand_bytes(&self, spec: &Spec, local_workers: u32) -> u64 {
        let vector_bytes = 4 * self.model.parameters() as u64;
        let vectors = match self.model {
            // There are the old, new, forecast and best weights. The weights and the optimizer's state are also held
            // three times: on the servers, as last saved, and as being saved.
            Model::Builtin { .. } => 4 + 3 * (1 + Optimizer::server_vectors(spec) as u64),
            // The slices hold pieces on their way in, and sums on their way out.
            Model::Script(_) | Model::Awaited => 4,
        };
        let data_bytes = match spec.parallel.memory.data {
            DataPlacement::Resident => self.model.data().iter().map(|file| file.bytes).sum(),
            DataPlacement::Mapped => 0,
        };
        let worker_bytes = match &self.model {
            Model::Builtin { network, .. } => {
                CpuWorkspace::worker_bytes(network, self.largest_batch as usize, spec.workers.threads)
            }
            // This covers the weights, the optimizer's state and the gradients. A script's activations are not known.
            Model::Script(_) | Model::Awaited => 8 * vector_bytes,
        };
        let may_fuse =
            spec.allows_fused_steps() && spec.workers.provider == THREAD_PROVIDER && local_workers > 0;
        let fused_bytes = match &self.model {
            Model::Builtin { network, .. } if may_fuse => {
                let threads = local_workers.saturating_mul(spec.workers.threads);
                FusedWorkspace::added_bytes(network, &spec.optimizer, self.largest_batch as usize, threads)
            }
            _ => 0,
        };
        worker_bytes
            .saturating_mul(local_workers.into())
            .saturating_add(vectors * vector_bytes + data_bytes + fused_bytes)
    }

    /// Returns an error about `field` if this many workers would pass the run's own memory limit, or would not fit in the
    /// memory that is free plus the `held_bytes` that runs hold, and could give up for it.
    pub fn check_memory(
        &self,
        field: &str,
        spec: &Spec,
        local_workers: u32,
        held_bytes: u64,
    ) -> Result<(), Invalid> {
        let needed = ByteSize(self.demand_bytes(spec, local_workers));
        let available = ByteSize(shoal_hardware::allocatable_memory().saturating_add(held_bytes));
        let limit = ByteSize(self.tuning.memory_limit);
        let bound = if needed > limit && limit < available {
            let has_own_limit = spec.parallel.memory.limit_bytes.is_some();
            let key = if has_own_limit { "memory.limit_bytes" } else { "hardware.memory_bytes" };
            format!("parallel.{key} allows {limit}")
        } else if needed > available {
            format!("{available} is available")
        } else {
            return Ok(());
        };
        let parameters = self.model.parameters();
        if spec.is_external() {
            let problem = format!(
                "{parameters} parameters on {local_workers} workers need about {needed} of memory on the server's machine, and {bound}"
            );
            return Err(Invalid::new(field, problem));
        }
        let data_remedy = match spec.parallel.memory.data {
            DataPlacement::Resident => ", `mapped` for parallel.memory.data",
            DataPlacement::Mapped => "",
        };
        Err(Invalid::new(
            field,
            format!(
                "{parameters} parameters on {local_workers} workers need about {needed} of memory, and {bound}; use \
                 narrower layers (model.hidden), a smaller batch_size{data_remedy} or fewer workers"
            ),
        ))
    }
}
