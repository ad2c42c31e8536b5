//! The values of the spec's `parallel` section. Those that it omits come from the machine and the server's configuration.

use std::time::Duration;

use shoal_coordinator::Timers;
use shoal_hardware::Hardware;
use shoal_protocol::{Choice, Invalid, ParallelSpec, Pinning};

use crate::Settings;

const DETECTED: &str = "detected on the server's machine";
const CONFIGURED: &str = "from the server's configuration";
/// The size that is assumed on a machine that does not report its caches.
const DEFAULT_CACHE_BYTES: u64 = 8 << 20;

#[derive(Clone)]
pub struct Tuning {
    pub cores: u32,
    pub cache_bytes: u64,
    pub numa_nodes: Vec<Vec<u32>>,
    pub memory_limit: u64,
    pub buffer_pool_bytes: u64,
    pub checkpoint_interval: Duration,
    pub timers: Timers,
    pub choices: Vec<Choice>,
}

impl Tuning {
    pub fn new(spec: &ParallelSpec, machine: &Hardware, settings: &Settings) -> Self {
        let ParallelSpec { hardware, memory, fault_tolerance, .. } = spec;
        let mut choices = Vec::new();
        // Takes the spec's value, or else records the default as a choice. A closure could not take several types.
        macro_rules! choose {
            ($section:ident.$key:ident, $default:expr, $reason:expr) => {
                $section.$key.clone().unwrap_or_else(|| {
                    let key = concat!("parallel.", stringify!($section), ".", stringify!($key));
                    let value = $default;
                    choices.push(Choice::new(key, &value, $reason));
                    value
                })
            };
        }
        let cores = choose!(hardware.cores, machine.cores, DETECTED);
        let memory_bytes = choose!(hardware.memory_bytes, machine.memory_bytes, DETECTED);
        let cache_bytes = match machine.caches.iter().map(|cache| cache.bytes).max() {
            Some(largest) => choose!(hardware.cache_bytes, largest, DETECTED),
            None => {
                choose!(hardware.cache_bytes, DEFAULT_CACHE_BYTES, "assumed, since the machine does not tell")
            }
        };
        let numa_nodes = choose!(hardware.numa_nodes, machine.usable_nodes(), DETECTED);
        let memory_limit = choose!(memory.limit_bytes, memory_bytes, "all of parallel.hardware.memory_bytes");
        let buffer_pool_bytes =
            choose!(memory.buffer_pool_bytes, memory_limit / 8, "an eighth of the memory limit");
        let mut timers = settings.timeouts.timers();
        let interval = settings.checkpoints.interval.as_secs_f64();
        let interval = choose!(fault_tolerance.checkpoint_interval_seconds, interval, CONFIGURED);
        let heartbeat = choose!(
            fault_tolerance.health_check_interval_seconds,
            timers.heartbeat.as_secs_f64(),
            CONFIGURED
        );
        if fault_tolerance.health_check_interval_seconds.is_some() {
            timers.eviction = timers.eviction.mul_f64(heartbeat / timers.heartbeat.as_secs_f64());
            timers.heartbeat = Duration::from_secs_f64(heartbeat);
            // Otherwise the workers that wait for a frozen parameter server would be evicted before it is.
            timers.answer = timers.answer.max(2 * timers.eviction);
        }
        let checkpoint_interval = Duration::from_secs_f64(interval);
        Self {
            cores,
            cache_bytes,
            numa_nodes,
            memory_limit,
            buffer_pool_bytes,
            checkpoint_interval,
            timers,
            choices,
        }
    }

    /// Returns the sets of CPUs that a worker may be pinned to, and how many of those sets it takes.
    pub fn pinning_candidates(&self, pinning: Pinning, threads: u32) -> (Vec<Vec<u32>>, usize) {
        match pinning {
            Pinning::None => (Vec::new(), 0),
            Pinning::Cores => {
                (self.numa_nodes.iter().flatten().map(|cpu| vec![*cpu]).collect(), threads as usize)
            }
            Pinning::Numa => (self.numa_nodes.clone(), 1),
        }
    }

    pub fn check_pinning(&self, pinning: Pinning) -> Result<(), Invalid> {
        if pinning == Pinning::None {
            return Ok(());
        }
        let allowed = shoal_hardware::allowed_cpus();
        let problem = if allowed.is_empty() {
            "needs Linux".to_owned()
        } else if let Some(cpu) = self.numa_nodes.iter().flatten().find(|cpu| !allowed.contains(cpu)) {
            format!("cannot use parallel.hardware.numa_nodes, since the server may not run on the CPU {cpu}")
        } else {
            return Ok(());
        };
        Err(Invalid::new("parallel.optimization.pinning", problem))
    }
}
