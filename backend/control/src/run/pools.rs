//! How many workers a run wants from each provider, and when a lost one may be replaced.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use shoal_protocol::Device;
use shoal_store::PoolSize;

/// The wait after a first failure. It doubles with each further one, this many times at most.
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const DOUBLINGS: u32 = 6;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PoolKey {
    pub provider: String,
    pub device: Device,
}

#[derive(Debug, Default)]
struct Pool {
    desired: u32,
    /// Generations of workers in a row that failed before they did any good.
    failures: u32,
    retry_at: Option<Instant>,
    last_failure: String,
}

#[derive(Debug)]
pub struct Pools {
    all: BTreeMap<PoolKey, Pool>,
    /// With more failures in a row than this, a pool starts nothing more until a user steps in.
    retries: u32,
}

impl Pools {
    pub fn new(sizes: &[PoolSize], retries: u32) -> Self {
        let mut pools = Self { all: BTreeMap::new(), retries };
        for PoolSize { provider, device, count } in sizes {
            pools.grow(&PoolKey { provider: provider.clone(), device: *device }, *count);
        }
        pools
    }

    pub fn sizes(&self) -> Vec<PoolSize> {
        let size = |(key, count): (&PoolKey, u32)| PoolSize {
            provider: key.provider.clone(),
            device: key.device,
            count,
        };
        self.desired().map(size).collect()
    }

    pub fn desired(&self) -> impl Iterator<Item = (&PoolKey, u32)> {
        self.all.iter().map(|(key, pool)| (key, pool.desired))
    }

    pub fn grow(&mut self, key: &PoolKey, by: u32) {
        self.all.entry(key.clone()).or_default().desired += by;
    }

    /// A worker started by hand is in no pool.
    pub fn shrink(&mut self, key: &PoolKey) {
        if let Some(pool) = self.all.get_mut(key) {
            pool.desired = pool.desired.saturating_sub(1);
        }
    }

    pub fn may_launch(&self, key: &PoolKey, now: Instant) -> bool {
        self.all
            .get(key)
            .is_some_and(|pool| pool.failures <= self.retries && pool.retry_at.is_none_or(|at| at <= now))
    }

    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        self.all.values().filter_map(|pool| pool.retry_at).filter(|at| *at > now).min()
    }

    /// What a worker that starts now must give to `failed`.
    pub fn generation(&self, key: &PoolKey) -> u32 {
        self.all.get(key).map_or(0, |pool| pool.failures)
    }

    /// Workers that started together and fail together count once. True if the pool now gives up.
    pub fn failed(&mut self, key: &PoolKey, generation: u32, now: Instant) -> bool {
        let Some(pool) = self.all.get_mut(key).filter(|pool| pool.failures <= generation) else {
            return false;
        };
        pool.retry_at = Some(now + FIRST_BACKOFF * (1 << pool.failures.min(DOUBLINGS)));
        pool.failures += 1;
        pool.failures == self.retries + 1
    }

    pub fn explain_failure(&mut self, key: &PoolKey, reason: &str) {
        if let Some(pool) = self.all.get_mut(key) {
            reason.clone_into(&mut pool.last_failure);
        }
    }

    /// Of a pool that has not been proved since.
    pub fn last_failure(&self) -> Option<&str> {
        self.all.values().find(|pool| pool.failures > 0).map(|pool| pool.last_failure.as_str())
    }

    pub fn proved(&mut self, key: &PoolKey) {
        if let Some(pool) = self.all.get_mut(key) {
            (pool.failures, pool.retry_at) = (0, None);
        }
    }

    /// A user has stepped in, so every pool may try again at once.
    pub fn forgive(&mut self) {
        self.all.values_mut().for_each(|pool| (pool.failures, pool.retry_at) = (0, None));
    }

    /// Why a pool has stopped starting `what`, if one has.
    pub fn given_up(&self, what: &str) -> Option<String> {
        let (key, pool) =
            self.all.iter().find(|(_, pool)| pool.failures > self.retries && pool.desired > 0)?;
        Some(format!(
            "{} {what} failed {} times in a row, so no more are started until you resume, scale or add a worker; the \
             last: {}",
            key.provider, pool.failures, pool.last_failure
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pools() -> (Pools, PoolKey) {
        let (mut pools, key) =
            (Pools::new(&[], 5), PoolKey { provider: "process".to_owned(), device: Device::Cpu });
        pools.grow(&key, 8);
        (pools, key)
    }

    #[test]
    fn failures_back_off_by_doubling_and_then_give_up_until_forgiven() {
        let ((mut pools, key), mut now) = (pools(), Instant::now());
        for failure in 1..=5 {
            assert!(!pools.failed(&key, pools.generation(&key), now) && !pools.may_launch(&key, now));
            now += FIRST_BACKOFF * (1 << (failure - 1));
            assert!(pools.may_launch(&key, now));
        }
        assert!(pools.failed(&key, pools.generation(&key), now));
        assert!(
            !pools.may_launch(&key, now + Duration::from_secs(3600)) && pools.given_up("workers").is_some()
        );
        pools.forgive();
        assert!(pools.may_launch(&key, now) && pools.given_up("workers").is_none());
    }

    #[test]
    fn workers_that_fail_together_count_once() {
        let ((mut pools, key), now) = (pools(), Instant::now());
        assert!((0..8).all(|_| !pools.failed(&key, 0, now)));
        assert_eq!(pools.generation(&key), 1);
        pools.proved(&key);
        assert!(pools.may_launch(&key, now));
    }
}
