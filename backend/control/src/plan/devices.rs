//! Decides whether a run's workers compute on GPUs, and says why.

use shoal_protocol::{Adapter, Choice, Device, GpuSpec, Invalid, NoUsableAdapter, Spec, Strategy};

/// With less arithmetic than this in a step, the transfers cost more than a GPU saves.
const MIN_GPU_FLOPS: u64 = 1_000_000_000;

#[derive(Debug, Default, PartialEq)]
pub struct DeviceChoice {
    /// The number of GPUs that the run should have a worker on.
    pub gpus: u32,
    pub choice: Option<Choice>,
    pub warning: Option<String>,
}

/// Why a worker does not compute on a GPU.
#[derive(Debug, thiserror::Error)]
pub enum NoGpu {
    #[error("parallel.gpu.enabled is false")]
    Disabled,
    #[error("a step is {flops} FLOP, and parallel.gpu.min_flops is {min_flops}")]
    BelowMinFlops { flops: u64, min_flops: u64 },
    #[error("a step of {0} FLOP is too small to gain from a GPU")]
    StepTooSmall(u64),
    #[error("{0} is slower than the CPU")]
    Software(Box<Adapter>),
    #[error(transparent)]
    NoAdapter(#[from] NoUsableAdapter),
}

/// Returns an error if the spec keeps a step of `flops` off every GPU.
pub fn check_gpu_allowed(gpu: &GpuSpec, flops: u64) -> Result<(), NoGpu> {
    match (gpu.enabled, gpu.min_flops) {
        (Some(false), _) => Err(NoGpu::Disabled),
        (_, Some(min_flops)) if flops < min_flops => Err(NoGpu::BelowMinFlops { flops, min_flops }),
        _ => Ok(()),
    }
}

/// Returns the adapters of the server's machine that the spec may use.
pub fn usable_adapters(gpu: &GpuSpec) -> Result<Vec<&'static Adapter>, NoUsableAdapter> {
    shoal_gpu::usable_adapters(gpu.preferred_device.as_ref())
}

/// Returns the warning for a run that computes on a software driver, unless its spec has chosen the adapter.
pub fn software_warning(gpu: &GpuSpec) -> Option<String> {
    let warning = "a GPU worker has found only a software driver, which is far slower than a CPU worker; install the \
                   card's Vulkan driver or, in an NVIDIA container, add `graphics` to NVIDIA_DRIVER_CAPABILITIES";
    gpu.preferred_device.is_none().then(|| warning.to_owned())
}

/// Fills in `workers.device`. `find_adapters` returns the usable adapters, or `None` if the workers run on other machines.
/// It is called only if its answer matters, since it loads the drivers.
pub fn choose<'a>(
    spec: &mut Spec,
    flops: u64,
    find_adapters: impl FnOnce(&GpuSpec) -> Option<Result<Vec<&'a Adapter>, NoUsableAdapter>>,
) -> Result<DeviceChoice, Invalid> {
    let gpu = &spec.parallel.gpu;
    let strategy = spec.parallel.strategy;
    let workers = &mut spec.workers;
    let is_omitted = workers.omitted.device;
    let is_requested = workers.device == Device::Gpu
        || strategy == Strategy::HybridCpuGpu
        || (strategy == Strategy::GpuPrimary && is_omitted);
    let is_optional = strategy == Strategy::Adaptive && gpu.enabled == Some(true) && is_omitted;
    let choice = |device, reason: String| is_omitted.then(|| Choice::new("workers.device", device, reason));

    match worthwhile_adapters(gpu, flops, is_requested, find_adapters) {
        Err(reason) if workers.device == Device::Gpu => Err(Invalid::new("workers.device", reason)),
        Err(reason) if is_requested => Ok(DeviceChoice {
            gpus: 0,
            choice: choice(Device::Cpu, reason.to_string()),
            warning: Some(format!("the strategy asks for a GPU, but the run starts on the CPU: {reason}")),
        }),
        Err(reason) if is_optional => {
            Ok(DeviceChoice { choice: choice(Device::Cpu, reason.to_string()), ..DeviceChoice::default() })
        }
        Err(_) => Ok(DeviceChoice::default()),
        Ok(adapters) if is_requested || is_optional => {
            let reason = match strategy {
                Strategy::HybridCpuGpu => "the device of the workers beside those on GPUs",
                Strategy::Adaptive => "parallel.gpu.enabled allows it, and a step is large enough",
                _ => "the strategy asks for it",
            };
            let mut warning = None;
            if strategy != Strategy::HybridCpuGpu {
                workers.device = Device::Gpu;
                warning =
                    software_warning(gpu).filter(|_| adapters.first().is_some_and(|best| best.software));
            }
            let gpus = adapters.len().max(1) as u32;
            Ok(DeviceChoice { gpus, choice: choice(workers.device, reason.to_owned()), warning })
        }
        Ok(adapters) => {
            let gigaflops = flops as f64 / 1e9;
            let warning = adapters.first().filter(|adapter| !adapter.software).map(|adapter| {
                format!(
                    "a step is {gigaflops:.1} GFLOP, so the run may be faster on {adapter}; ask for it with the strategy `gpu_primary`"
                )
            });
            Ok(DeviceChoice { warning, ..DeviceChoice::default() })
        }
    }
}

/// Returns the adapters that the run would gain from, or any usable ones if a GPU `is_requested`. The list is empty if the
/// workers run on other machines.
fn worthwhile_adapters<'a>(
    gpu: &GpuSpec,
    flops: u64,
    is_requested: bool,
    find_adapters: impl FnOnce(&GpuSpec) -> Option<Result<Vec<&'a Adapter>, NoUsableAdapter>>,
) -> Result<Vec<&'a Adapter>, NoGpu> {
    check_gpu_allowed(gpu, flops)?;
    if !is_requested && flops < gpu.min_flops.unwrap_or(MIN_GPU_FLOPS) {
        return Err(NoGpu::StepTooSmall(flops));
    }
    let adapters = find_adapters(gpu).transpose()?.unwrap_or_default();
    match adapters.first() {
        Some(&best) if !is_requested && best.software && gpu.preferred_device.is_none() => {
            Err(NoGpu::Software(Box::new(best.clone())))
        }
        _ => Ok(adapters),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use shoal_protocol::AdapterKind;

    use super::*;

    /// Returns what is chosen on a machine with adapters of these kinds.
    fn outcome(kinds: &[AdapterKind], flops: u64, parallel: Value) -> (Device, DeviceChoice) {
        let adapter = |(index, &kind)| {
            let name = format!("{kind:?} card");
            let software = kind == AdapterKind::Software;
            Adapter { index, name, kind, software, api: String::new(), driver: String::new() }
        };
        let all: Vec<_> = (0..).zip(kinds).map(adapter).collect();
        let mut spec =
            Spec::parse(json!({"dataset": "d", "parallel": parallel}).to_string().as_bytes()).unwrap();
        let devices =
            choose(&mut spec, flops, |gpu| Some(Adapter::usable(&all, gpu.preferred_device.as_ref())));
        (spec.workers.device, devices.unwrap())
    }

    #[test]
    fn a_gpu_is_used_only_when_asked_for_and_a_run_that_would_gain_says_so() {
        let real = [AdapterKind::Software, AdapterKind::Discrete];
        let large = MIN_GPU_FLOPS;
        let (device, DeviceChoice { warning, gpus, .. }) = outcome(&real, large, json!({}));
        assert!(
            (device, gpus) == (Device::Cpu, 0) && warning.unwrap().contains("faster on GPU 1, Discrete card")
        );
        for (kinds, flops, gpu) in [
            (&real[..], large - 1, json!({})),
            (&real[..1], large, json!({})),
            (&[], large, json!({})),
            (&real, large, json!({"enabled": false})),
        ] {
            assert_eq!(outcome(kinds, flops, json!({"gpu": gpu})), (Device::Cpu, DeviceChoice::default()));
        }
        let enabled = |kinds, flops| outcome(kinds, flops, json!({"gpu": {"enabled": true}})).0;
        let devices = [enabled(&real, large), enabled(&real, large - 1), enabled(&real[..1], large)];
        assert_eq!(devices, [Device::Gpu, Device::Cpu, Device::Cpu]);
    }

    #[test]
    fn only_the_best_kind_of_adapter_is_used_unless_another_is_preferred() {
        let kinds =
            [AdapterKind::Integrated, AdapterKind::Discrete, AdapterKind::Discrete, AdapterKind::Software];
        let gpus = |gpu| {
            outcome(&kinds, 1, json!({"strategy": "gpu_primary", "gpu": {"preferred_device": gpu}})).1.gpus
        };
        assert_eq!(
            [json!(null), json!("integ"), json!("CARD"), json!(3), json!(4)].map(gpus),
            [2, 1, 4, 1, 0]
        );
    }
}
