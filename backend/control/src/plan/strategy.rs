//! Chooses the workers' provider, count and threads where the spec omits them, and says why.

use bytesize::ByteSize;
use shoal_protocol::{
    Choice, Device, MANUAL_PROVIDER, OmittedWorkerKeys, SHARED_PROVIDER, ScalingSpec, Spec, Strategy,
    THREAD_PROVIDER, WorkersSpec,
};

use super::{external::first_topology, run_plan::RunPlan};

/// With less arithmetic than this in a step, one more core costs more in waking and copying than it saves.
const FLOPS_PER_CORE: u64 = 20_000_000;

/// The strategy that is in force, and the cores and GPUs that it is to use.
#[derive(Clone, Copy)]
struct Allocation {
    strategy: Strategy,
    cores: u32,
    gpus: u32,
}

/// Fills in the spec's `workers`, for a run that is to have a worker on each of `gpus`.
pub fn choose_workers(spec: &mut Spec, plan: &RunPlan, gpus: u32) -> Vec<Choice> {
    let omitted = std::mem::take(&mut spec.workers.omitted);
    if spec.is_external() {
        return vec![first_topology(spec)];
    }
    let mut choices = Vec::new();
    let mut allocation = Allocation { strategy: spec.parallel.strategy, cores: plan.tuning.cores, gpus };
    if spec.workers.device == Device::Gpu {
        allocation.strategy = Strategy::GpuPrimary;
    } else if allocation.strategy == Strategy::Adaptive && (omitted.count || omitted.threads) {
        allocation.cores = (plan.flops() / FLOPS_PER_CORE).clamp(1, plan.tuning.cores.into()) as u32;
        let (strategy, reason) = adaptive_strategy(spec, omitted, plan, allocation.cores);
        allocation.strategy = strategy;
        choices.push(Choice::new("parallel.strategy", strategy, reason));
    }

    if omitted.provider {
        let (provider, reason) = match allocation.strategy {
            Strategy::Distributed => ("process", "`distributed` takes its workers from a provider"),
            _ if gpus > 0 => ("process", "a GPU's driver that crashes must not take the server with it"),
            _ => (THREAD_PROVIDER, "threads share the weights without a socket"),
        };
        spec.workers.provider = provider.to_owned();
        choices.push(Choice::new("workers.provider", provider, reason));
    }
    if omitted.count {
        let (ideal, mut reason) = ideal_count(spec, omitted, plan, allocation);
        spec.workers.count = ideal.max(spec.workers.min.max(1)).min(spec.workers.max);
        if spec.workers.count != ideal {
            reason = "the nearest within workers.min and workers.max".to_owned();
        }
        choices.push(Choice::new("workers.count", spec.workers.count, reason));
    }
    if omitted.threads {
        let workers = &mut spec.workers;
        let reason = if allocation.strategy == Strategy::CpuOptimal {
            workers.threads = (allocation.cores / workers.count.max(1)).clamp(1, WorkersSpec::MAX_THREADS);
            format!("the cores ({}), shared among the workers ({})", allocation.cores, workers.count)
        } else {
            "this strategy gives each worker one".to_owned()
        };
        choices.push(Choice::new("workers.threads", workers.threads, reason));
    }
    choices
}

/// Returns the best number of workers, whatever `workers.min` and `workers.max` allow, and the reason.
fn ideal_count(
    spec: &Spec,
    omitted: OmittedWorkerKeys,
    plan: &RunPlan,
    allocation: Allocation,
) -> (u32, String) {
    let Allocation { strategy, cores, gpus } = allocation;
    let Spec { workers, shards, .. } = spec;
    if let ScalingSpec::Linear { reference_workers, .. } = spec.scaling {
        (reference_workers, "scaling.reference_workers, which makes the batch `batch_size`".to_owned())
    } else if workers.provider == MANUAL_PROVIDER {
        (1, "the fewest that the run can start with".to_owned())
    } else if workers.provider == SHARED_PROVIDER {
        (*shards, "one for each shard, as far as lent workers are free".to_owned())
    } else if workers.device == Device::Gpu {
        (gpus.min(*shards), "one for each GPU".to_owned())
    } else if gpus > 0 {
        let cpu_workers = (cores.saturating_sub(gpus) / workers.threads).max(1);
        let reason = format!("one for each GPU ({gpus}), and others on the cores that those leave");
        ((gpus + cpu_workers).min(spec.shards.max(2)), reason)
    } else if strategy == Strategy::CpuOptimal && omitted.threads {
        ((plan.tuning.numa_nodes.len() as u32).min(cores).min(*shards), "one for each NUMA node".to_owned())
    } else {
        (
            (cores / workers.threads).min(*shards),
            format!("as many as the cores in use ({cores}) and `shards` allow"),
        )
    }
}

/// Chooses between a worker on each of `cores` and fewer workers with several threads each. Also returns the reason.
fn adaptive_strategy(
    spec: &Spec,
    omitted: OmittedWorkerKeys,
    plan: &RunPlan,
    cores: u32,
) -> (Strategy, String) {
    let has_choice =
        cores > 1 && omitted.count && omitted.threads && spec.workers.provider != MANUAL_PROVIDER;
    let objection = if has_choice { objection_to_worker_per_core(spec, plan, cores) } else { None };
    let megaflops = plan.flops().div_ceil(1_000_000);
    let reason =
        format!("a step is {megaflops} MFLOP, enough for {cores} of the {} cores", plan.tuning.cores);
    match objection {
        Some(objection) => (Strategy::CpuOptimal, format!("{reason}, {objection}")),
        None => (Strategy::CpuSimd, reason),
    }
}

fn objection_to_worker_per_core(spec: &Spec, plan: &RunPlan, cores: u32) -> Option<String> {
    // Each worker keeps its own weights and its own gradient.
    let copies = ByteSize(u64::from(cores) * 8 * plan.model.parameters() as u64);
    let cache = ByteSize(plan.tuning.cache_bytes);
    if cores > spec.shards {
        Some("which is more than `shards`".to_owned())
    } else if plan.demand_bytes(spec, cores) > plan.tuning.memory_limit {
        Some("but a worker on each would pass the memory limit".to_owned())
    } else if copies > cache {
        Some(format!("but a worker on each would keep {copies} of copies, and the cache holds {cache}"))
    } else {
        None
    }
}
