//! Fills in the workers' count, provider and threads where the spec omits them, and says why.

use bytesize::ByteSize;
use shoal_protocol::{Choice, Device, MANUAL, Omitted, ScalingSpec, Spec, Strategy, THREAD, WorkersSpec};

use crate::blueprint::Blueprint;

/// With less arithmetic than this in a step, one more core costs more in waking and copying than it saves.
const FLOPS_A_CORE: u64 = 20_000_000;

/// The run is to have a worker on each of `gpus`.
pub fn resolve(spec: &mut Spec, blueprint: &Blueprint, gpus: u32) -> Vec<Choice> {
    let (omitted, mut choices) = (std::mem::take(&mut spec.workers.omitted), Vec::new());
    if spec.is_external() {
        return choices;
    }
    let (strategy, cores) = match spec.parallel.strategy {
        _ if spec.workers.device == Device::Gpu => (Strategy::GpuPrimary, blueprint.tuning.cores),
        Strategy::Adaptive if omitted.count || omitted.threads => {
            let (strategy, cores, why) = adapt(spec, omitted, blueprint);
            choices.push(Choice::new("parallel.strategy", strategy, why));
            (strategy, cores)
        }
        strategy => (strategy, blueprint.tuning.cores),
    };
    let (shards, workers) = (spec.shards, &mut spec.workers);
    if omitted.provider {
        let (provider, why) = match strategy {
            Strategy::Distributed => ("process", "`distributed` takes its workers from a provider"),
            _ if gpus > 0 => ("process", "a GPU's driver that crashes must not take the server with it"),
            _ => (THREAD, "threads share the weights without a socket"),
        };
        workers.provider = provider.to_owned();
        choices.push(Choice::new("workers.provider", provider, why));
    }
    if omitted.count {
        let (count, why) = match spec.scaling {
            ScalingSpec::Linear { reference_workers, .. } => (
                reference_workers,
                "scaling.reference_workers, which makes the batch `batch_size`".to_owned(),
            ),
            _ if workers.provider == MANUAL => (1, "the fewest that the run can start with".to_owned()),
            _ if workers.device == Device::Gpu => (gpus.min(shards), "one for each GPU".to_owned()),
            _ if gpus > 0 => (
                (gpus + (cores.saturating_sub(gpus) / workers.threads).max(1)).min(shards.max(2)),
                format!("one for each GPU ({gpus}), and others on the cores that those leave"),
            ),
            _ if strategy == Strategy::CpuOptimal && omitted.threads => (
                (blueprint.tuning.numa_nodes.len() as u32).min(cores).min(shards),
                "one for each NUMA node".to_owned(),
            ),
            _ => (
                (cores / workers.threads).min(shards),
                format!("as many as the cores in use ({cores}) and `shards` allow"),
            ),
        };
        workers.count = count.max(workers.min.max(1)).min(workers.max);
        let why = if workers.count == count {
            why
        } else {
            "the nearest within workers.min and workers.max".to_owned()
        };
        choices.push(Choice::new("workers.count", workers.count, why));
    }
    if omitted.threads {
        let why = match strategy {
            Strategy::CpuOptimal => {
                workers.threads = (cores / workers.count.max(1)).clamp(1, WorkersSpec::MOST_THREADS);
                format!("the cores ({cores}), shared among the workers ({})", workers.count)
            }
            _ => "this strategy gives each worker one".to_owned(),
        };
        choices.push(Choice::new("workers.threads", workers.threads, why));
    }
    choices
}

/// The strategy, the cores that it should use, and why.
fn adapt(spec: &Spec, omitted: Omitted, blueprint: &Blueprint) -> (Strategy, u32, String) {
    let (tuning, flops) = (&blueprint.tuning, blueprint.flops());
    let cores = (flops / FLOPS_A_CORE).clamp(1, tuning.cores.into()) as u32;
    // Each worker keeps the weights and a gradient of its own.
    let copies = ByteSize(u64::from(cores) * 8 * blueprint.model.parameters() as u64);
    let (strategy, because) = match () {
        () if cores == 1 || !omitted.count || !omitted.threads || spec.workers.provider == MANUAL => {
            (Strategy::CpuSimd, String::new())
        }
        () if cores > spec.shards => (Strategy::CpuOptimal, ", which is more than `shards`".to_owned()),
        () if blueprint.demand(spec, cores).bytes > tuning.memory_limit => {
            (Strategy::CpuOptimal, ", but a worker on each would pass the memory limit".to_owned())
        }
        () if copies.as_u64() > tuning.cache_bytes => (
            Strategy::CpuOptimal,
            format!(
                ", but a worker on each would keep {copies} of copies, and the cache holds {}",
                ByteSize(tuning.cache_bytes)
            ),
        ),
        () => (Strategy::CpuSimd, String::new()),
    };
    let work = format!(
        "a step is {} MFLOP, enough for {cores} of the {} cores",
        flops.div_ceil(1_000_000),
        tuning.cores
    );
    (strategy, cores, work + &because)
}
