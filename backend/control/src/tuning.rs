//! The `parallel` section's settings, with the machine's and the server's where the spec gives none.

use std::time::Duration;

use shoal_coordinator::Timers;
use shoal_hardware::Hardware;
use shoal_protocol::{Choice, Invalid, ParallelSpec, Pinning};

use crate::Settings;

const DETECTED: &str = "detected on the server's machine";
const CONFIGURED: &str = "from the server's configuration";
/// For a machine that does not tell.
const USUAL_CACHE: u64 = 8 << 20;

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
        let (ParallelSpec { hardware, memory, fault_tolerance, .. }, mut choices) = (spec, Vec::new());
        // A macro, since a closure cannot take values of several types.
        macro_rules! choose {
            ($section:ident.$key:ident, $default:expr, $why:expr) => {
                $section.$key.clone().unwrap_or_else(|| {
                    let (key, value) =
                        (concat!("parallel.", stringify!($section), ".", stringify!($key)), $default);
                    choices.push(Choice::new(key, &value, $why));
                    value
                })
            };
        }
        let cores = choose!(hardware.cores, machine.cores, DETECTED);
        let memory_bytes = choose!(hardware.memory_bytes, machine.memory_bytes, DETECTED);
        let cache_bytes = match machine.caches.iter().map(|cache| cache.bytes).max() {
            Some(largest) => choose!(hardware.cache_bytes, largest, DETECTED),
            None => choose!(hardware.cache_bytes, USUAL_CACHE, "assumed, since the machine does not tell"),
        };
        let numa_nodes = choose!(hardware.numa_nodes, machine.usable_nodes(), DETECTED);
        let memory_limit = choose!(memory.limit_bytes, memory_bytes, "all of parallel.hardware.memory_bytes");
        let buffer_pool_bytes =
            choose!(memory.buffer_pool_bytes, memory_limit / 8, "an eighth of the memory limit");
        let (mut timers, interval) =
            (settings.timeouts.timers(), settings.checkpoints.interval.as_secs_f64());
        let interval = choose!(fault_tolerance.checkpoint_interval_seconds, interval, CONFIGURED);
        let heartbeat = choose!(
            fault_tolerance.health_check_interval_seconds,
            timers.heartbeat.as_secs_f64(),
            CONFIGURED
        );
        if fault_tolerance.health_check_interval_seconds.is_some() {
            timers.eviction = timers.eviction.mul_f64(heartbeat / timers.heartbeat.as_secs_f64());
            timers.heartbeat = Duration::from_secs_f64(heartbeat);
            // Or a frozen parameter server would get the workers that wait for it evicted first.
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

    /// The places that a worker may be pinned to, and how many of them it takes.
    pub fn places(&self, pinning: Pinning, threads: u32) -> (Vec<Vec<u32>>, usize) {
        match pinning {
            Pinning::None => (Vec::new(), 0),
            Pinning::Cores => {
                (self.numa_nodes.iter().flatten().map(|cpu| vec![*cpu]).collect(), threads as usize)
            }
            Pinning::Numa => (self.numa_nodes.clone(), 1),
        }
    }

    pub fn check_pinning(&self, pinning: Pinning) -> Result<(), Invalid> {
        let allowed = shoal_hardware::allowed_cpus();
        let problem = match self.numa_nodes.iter().flatten().find(|cpu| !allowed.contains(cpu)) {
            _ if pinning == Pinning::None => return Ok(()),
            _ if allowed.is_empty() => "needs Linux".to_owned(),
            Some(cpu) => format!(
                "cannot use parallel.hardware.numa_nodes, since the server may not run on the CPU {cpu}"
            ),
            None => return Ok(()),
        };
        Err(Invalid::new("parallel.optimization.pinning", problem))
    }
}
