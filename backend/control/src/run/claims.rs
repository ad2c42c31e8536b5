//! Works out what a run asks of the scheduler, from its plan and the workers that it wants.

use shoal_protocol::{Run, SHARED_PROVIDER};
use shoal_store::PoolSize;

use super::provider::ProviderRegistry;
use crate::{
    plan::RunPlan,
    resources::{Claim, PoolClaim, Resource, Scheduler, Shortage},
};

/// `by_hand` is the number of the run's workers that no provider has started. They count towards its minimum.
pub fn claim(
    run: &Run,
    plan: &RunPlan,
    providers: &ProviderRegistry,
    pools: &[PoolSize],
    by_hand: u32,
) -> Claim {
    let spec = &run.spec;
    let [none, one, two] = [0, 1, 2].map(|workers| plan.demand_bytes(spec, workers));
    let worker_bytes = two - one;
    let pool_claim = |PoolSize { provider, device, count }: &PoolSize| {
        let mut costs = Vec::new();
        if provider == SHARED_PROVIDER {
            costs.push((Resource::Lent(*device), 1));
        } else if providers.slots(provider).is_some() {
            costs.push((Resource::Provider(provider.clone()), 1));
        }
        if providers.is_local(provider) {
            costs
                .extend([(Resource::Threads, spec.workers.threads.into()), (Resource::Memory, worker_bytes)]);
        }
        ((provider.clone(), *device), PoolClaim { wanted: *count, costs })
    };
    let has_local_workers = pools.iter().any(|pool| pool.count > 0 && providers.is_local(&pool.provider));
    Claim {
        owner: run.owner.clone(),
        priority: run.priority,
        is_paused: false,
        min: spec.workers.min.max(1).saturating_sub(by_hand).min(pools.iter().map(|pool| pool.count).sum()),
        model_bytes: if has_local_workers { one.saturating_sub(worker_bytes) } else { none },
        pools: pools.iter().map(pool_claim).collect(),
    }
}

/// Fails if the workers that a claim wants would never fit on the server's machine, or its minimum in its provider's slots.
pub fn check_can_fit(scheduler: &Scheduler, claim: &Claim) -> Result<(), Shortage> {
    let whole = claim.whole();
    let mut needed = claim.amounts_of(&whole);
    let optional_workers = u64::from(whole.total() - claim.min);
    for (resource, amount) in &mut needed {
        if let Resource::Provider(_) = resource {
            *amount = amount.saturating_sub(optional_workers);
        }
    }
    scheduler.check_alone(needed)
}
