//! Whether a run's workers compute on GPUs, and why.

use shoal_protocol::{Adapter, Choice, Device, GpuSpec, Invalid, Spec, Strategy};

/// With less arithmetic than this in a step, the bus costs more than a GPU saves.
const WORTH_A_GPU: u64 = 1_000_000_000;

#[derive(Debug, Default, PartialEq)]
pub struct Devices {
    /// How many GPUs the run should have a worker on.
    pub gpus: u32,
    pub choice: Option<Choice>,
    pub warning: Option<String>,
}

/// Why the spec keeps a step of `flops` off every GPU, if it does.
pub fn ban(gpu: &GpuSpec, flops: u64) -> Option<String> {
    match (gpu.enabled, gpu.min_flops) {
        (Some(false), _) => Some("parallel.gpu.enabled is false".to_owned()),
        (_, Some(least)) if flops < least => {
            Some(format!("a step is {flops} FLOP, and parallel.gpu.min_flops is {least}"))
        }
        _ => None,
    }
}

/// Those of the server's machine that the spec may use.
pub fn usable(gpu: &GpuSpec) -> Result<Vec<&'static Adapter>, String> {
    Adapter::usable(shoal_gpu::adapters(), gpu.preferred_device.as_ref())
}

/// Fills in `workers.device`. `look` gives the usable adapters, or None if the workers run on other machines.
/// It is called only where the answer matters, since it loads the drivers.
pub fn choose<'a>(
    spec: &mut Spec,
    flops: u64,
    look: impl FnOnce(&GpuSpec) -> Option<Result<Vec<&'a Adapter>, String>>,
) -> Result<Devices, Invalid> {
    let (gpu, strategy, workers) = (&spec.parallel.gpu, spec.parallel.strategy, &mut spec.workers);
    let is_asked = workers.device == Device::Gpu
        || strategy == Strategy::HybridCpuGpu
        || (strategy == Strategy::GpuPrimary && workers.omitted.device);
    let may_choose = strategy == Strategy::Adaptive && gpu.enabled == Some(true) && workers.omitted.device;
    let is_large = flops >= gpu.min_flops.unwrap_or(WORTH_A_GPU);
    let found = match ban(gpu, flops) {
        Some(why) => Err(why),
        None if !is_asked && !is_large => {
            Err(format!("a step of {flops} FLOP is too small to gain from a GPU"))
        }
        None => look(gpu).unwrap_or(Ok(Vec::new())),
    };
    let found = found.and_then(|found| match found.first() {
        Some(first) if !is_asked && first.software && gpu.preferred_device.is_none() => {
            Err(format!("{first} is slower than the CPU"))
        }
        _ => Ok(found),
    });
    let choice = |device, why: &str| {
        Some(Choice::new("workers.device", device, why)).filter(|_| workers.omitted.device)
    };
    Ok(match found {
        Err(why) if workers.device == Device::Gpu => return Err(Invalid::new("workers.device", why)),
        Err(why) if is_asked => Devices {
            choice: choice(Device::Cpu, &why),
            warning: Some(format!("the strategy asks for a GPU, but the run starts on the CPU: {why}")),
            gpus: 0,
        },
        Err(why) => {
            Devices { choice: choice(Device::Cpu, &why).filter(|_| may_choose), ..Devices::default() }
        }
        Ok(found) if is_asked || may_choose => {
            let why = match strategy {
                Strategy::HybridCpuGpu => "the device of the workers beside those on GPUs",
                Strategy::Adaptive => "parallel.gpu.enabled allows it, and a step is large enough",
                _ => "the strategy asks for it",
            };
            let device = if strategy == Strategy::HybridCpuGpu { workers.device } else { Device::Gpu };
            let choice = choice(device, why);
            workers.device = device;
            Devices { gpus: found.len().max(1) as u32, choice, warning: None }
        }
        Ok(found) => {
            let advice = |first| {
                let work = flops as f64 / 1e9;
                format!(
                    "a step is {work:.1} GFLOP, so the run may be faster on {first}; ask for it with the strategy `gpu_primary`"
                )
            };
            Devices {
                warning: found.first().filter(|first| !first.software).map(advice),
                ..Devices::default()
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use shoal_protocol::AdapterKind;

    use super::*;

    /// On a machine with adapters of these kinds.
    fn outcome(kinds: &[AdapterKind], flops: u64, parallel: Value) -> (Device, Devices) {
        let adapter = |(index, &kind)| {
            let (name, software) = (format!("{kind:?} card"), kind == AdapterKind::Software);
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
        let (real, large) = ([AdapterKind::Software, AdapterKind::Discrete], WORTH_A_GPU);
        let (device, Devices { warning, gpus, .. }) = outcome(&real, large, json!({}));
        assert!(
            (device, gpus) == (Device::Cpu, 0) && warning.unwrap().contains("faster on GPU 1, Discrete card")
        );
        for (kinds, flops, gpu) in [
            (&real[..], large - 1, json!({})),
            (&real[..1], large, json!({})),
            (&[], large, json!({})),
            (&real, large, json!({"enabled": false})),
        ] {
            assert_eq!(outcome(kinds, flops, json!({"gpu": gpu})), (Device::Cpu, Devices::default()));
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
