//! Divides the shared resources among the runs, as a pure function of their claims.
//!
//! 1. In the order of priority and then of age, each run gets its model's memory and its minimum of workers, or nothing.
//!    A run that does not fit holds up no later one, since that one is drained as soon as it does.
//! 2. What is left goes to the highest priority first. Within a priority, the next worker goes to the owner who has the
//!    least, and to that owner's run with the fewest workers.
//! 3. Paused runs keep what they hold of the rest, and then share what remains.

use std::{cmp::Reverse, collections::BTreeMap};

use super::claim::{Amounts, Claim, PoolId, Resource, Share, Shortage};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    /// It has the model only if it has the minimum too, unless the run is paused.
    pub share: Share,
    /// What keeps the run from its minimum or, if it has that, from all that it wants.
    pub shortage: Option<Shortage>,
}

/// Returns the indices of `claims`, which are in the order of age, in the order in which they get their minimum.
pub fn queue_order<'a>(claims: impl Iterator<Item = &'a Claim>) -> Vec<usize> {
    let mut keys: Vec<_> =
        claims.zip(0..).map(|(claim, age)| (claim.is_paused, Reverse(claim.priority), age)).collect();
    keys.sort_unstable();
    keys.into_iter().map(|(.., index)| index).collect()
}

/// `runs` has each run's claim and what it holds, oldest first. Only a paused run's grant depends on what it holds.
pub fn allocate(capacity: &Amounts, runs: &[(&Claim, &Share)]) -> Vec<Grant> {
    let claims: Vec<&Claim> = runs.iter().map(|(claim, _)| *claim).collect();
    let order = queue_order(claims.iter().copied());
    let (active, paused) = order.split_at(order.partition_point(|run| !claims[*run].is_paused));
    let grants = vec![Grant::default(); runs.len()];
    let mut allocation = Allocation { capacity, free: capacity.clone(), claims: &claims, grants };

    active.iter().for_each(|run| allocation.give_minimum(*run));
    for level in active.chunk_by(|a, b| claims[*a].priority == claims[*b].priority) {
        allocation.share_evenly(level);
    }
    paused.iter().for_each(|run| allocation.give_up_to(*run, runs[*run].1));
    paused.iter().for_each(|run| allocation.give_up_to(*run, &claims[*run].whole()));
    (0..runs.len()).for_each(|run| allocation.explain(run));
    allocation.grants
}

/// Takes `costs` from `free`, or returns false and takes nothing.
pub fn try_take(free: &mut Amounts, costs: &[(Resource, u64)]) -> bool {
    let fits = costs.iter().all(|(resource, cost)| free.get(resource).is_none_or(|free| free >= cost));
    for (resource, cost) in costs.iter().filter(|_| fits) {
        free.get_mut(resource).into_iter().for_each(|free| *free -= cost);
    }
    fits
}

/// Adds to `share` as much of `goal` as fits in `free`. It adds no worker unless the share has the model.
pub fn grow_share(claim: &Claim, share: &mut Share, goal: &Share, free: &mut Amounts) {
    if goal.has_model && !share.has_model {
        share.has_model = try_take(free, &[(Resource::Memory, claim.model_bytes)]);
    }
    for (id, pool) in &claim.pools {
        while share.has_model && share.of(id) < goal.of(id) && try_take(free, &pool.costs) {
            share.add_worker(id);
        }
    }
}

struct Allocation<'a> {
    capacity: &'a Amounts,
    free: Amounts,
    claims: &'a [&'a Claim],
    grants: Vec<Grant>,
}

impl Allocation<'_> {
    fn give_minimum(&mut self, run: usize) {
        let claim = self.claims[run];
        let mut free = self.free.clone();
        let mut share = Share { has_model: true, ..Share::default() };
        let model_fits = try_take(&mut free, &[(Resource::Memory, claim.model_bytes)]);
        for (id, pool) in &claim.pools {
            while share.total() < claim.min && share.of(id) < pool.wanted && try_take(&mut free, &pool.costs)
            {
                share.add_worker(id);
            }
        }
        if model_fits && share.total() == claim.min {
            self.free = free;
            self.grants[run].share = share;
            return;
        }
        // The workers that did not fit are added, so that the shortage has the whole need.
        for (id, pool) in &claim.pools {
            while share.total() < claim.min && share.of(id) < pool.wanted {
                share.add_worker(id);
            }
        }
        self.grants[run].shortage = Shortage::find(&claim.amounts_of(&share), &self.free, self.capacity);
    }

    /// `level` has the runs of one priority, oldest first.
    fn share_evenly(&mut self, level: &[usize]) {
        let claims = self.claims;
        let mut by_owner = BTreeMap::new();
        let mut unfilled: Vec<(usize, &PoolId)> = Vec::new();
        for &run in level.iter().filter(|run| self.grants[**run].share.has_model) {
            for (id, pool) in &claims[run].pools {
                if let Some((resource, cost)) = pool.costs.first() {
                    let workers = u64::from(self.grants[run].share.of(id));
                    *by_owner.entry((&claims[run].owner, resource)).or_insert(0) += workers * cost;
                }
                unfilled.push((run, id));
            }
        }
        loop {
            let owner_key = |(run, id): (usize, &PoolId)| {
                claims[run].pools[id]
                    .costs
                    .first()
                    .map(|(resource, cost)| ((&claims[run].owner, resource), *cost))
            };
            let rank = |index: &usize| {
                let (run, id) = unfilled[*index];
                (owner_key((run, id)).map(|(key, _)| by_owner[&key]), self.grants[run].share.of(id), run)
            };
            let Some(next) = (0..unfilled.len()).min_by_key(rank) else { return };
            let (run, id) = unfilled[next];
            let pool = &claims[run].pools[id];
            let share = &mut self.grants[run].share;
            if share.of(id) < pool.wanted && try_take(&mut self.free, &pool.costs) {
                share.add_worker(id);
                if let Some((key, cost)) = owner_key((run, id)) {
                    *by_owner.entry(key).or_default() += cost;
                }
            } else {
                unfilled.swap_remove(next);
            }
        }
    }

    fn give_up_to(&mut self, run: usize, goal: &Share) {
        let claim = self.claims[run];
        let workers =
            claim.pools.iter().map(|(id, pool)| (id.clone(), pool.wanted.min(goal.of(id)))).collect();
        let goal = Share { has_model: goal.has_model, workers };
        grow_share(claim, &mut self.grants[run].share, &goal, &mut self.free);
    }

    /// Finds the shortage of a run that has less than it wants, unless it has one already.
    fn explain(&mut self, run: usize) {
        let claim = self.claims[run];
        let Grant { share, shortage } = &mut self.grants[run];
        let whole = claim.whole();
        if shortage.is_none() && !share.contains(&whole) {
            let own = claim.amounts_of(share);
            let with_own = |(resource, free): (&Resource, &u64)| {
                (resource.clone(), free + own.get(resource).unwrap_or(&0))
            };
            *shortage = Shortage::find(
                &claim.amounts_of(&whole),
                &self.free.iter().map(with_own).collect(),
                self.capacity,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use shoal_protocol::Device;

    use super::{super::claim::PoolClaim, *};

    const SLOTS: Resource = Resource::Lent(Device::Cpu);

    fn pool(name: &str, wanted: u32, costs: &[(Resource, u64)]) -> (PoolId, PoolClaim) {
        ((name.to_owned(), Device::Cpu), PoolClaim { wanted, costs: costs.to_vec() })
    }

    fn claim(owner: &str, priority: i32, min: u32, wanted: u32) -> Claim {
        let pools = [pool("shared", wanted, &[(SLOTS, 1)])].into();
        Claim {
            owner: owner.to_owned().try_into().unwrap(),
            priority,
            is_paused: false,
            min,
            model_bytes: 0,
            pools,
        }
    }

    fn grants(capacity: &Amounts, claims: &[Claim], held: &[Share]) -> Vec<Grant> {
        let nothing = Share::default();
        let runs: Vec<_> = claims.iter().zip(held.iter().chain(std::iter::repeat(&nothing))).collect();
        allocate(capacity, &runs)
    }

    fn workers(slots: u64, claims: &[Claim]) -> Vec<u32> {
        grants(&[(SLOTS, slots)].into(), claims, &[]).iter().map(|grant| grant.share.total()).collect()
    }

    /// Returns runs that have one pool of slots.
    fn simple_claims(rng: &mut Rng) -> Vec<Claim> {
        let one = |rng: &mut Rng| {
            let wanted = rng.u32(1..9);
            claim(["a", "b", "c"][rng.usize(..3)], rng.i32(-1..2), rng.u32(1..=wanted.min(3)), wanted)
        };
        (0..rng.usize(1..9)).map(|_| one(rng)).collect()
    }

    /// Returns a capacity, and runs that need several resources, of which some are paused.
    fn mixed_case(rng: &mut Rng) -> (Amounts, Vec<Claim>) {
        let mut claims = simple_claims(rng);
        for claim in &mut claims {
            claim.is_paused = rng.u8(..4) == 0;
            claim.model_bytes = rng.u64(..30);
            let local = [(Resource::Threads, rng.u64(1..4)), (Resource::Memory, rng.u64(..10))];
            claim.pools.extend([pool("thread", rng.u32(..4), &local), pool("ray", rng.u32(..2), &[])]);
        }
        (
            [(SLOTS, rng.u64(..20)), (Resource::Threads, rng.u64(..20)), (Resource::Memory, rng.u64(..200))]
                .into(),
            claims,
        )
    }

    fn for_many_seeds(check: impl Fn(&mut Rng)) {
        (0..3000).for_each(|seed| check(&mut Rng::with_seed(seed)));
    }

    #[test]
    fn minimums_come_first_and_the_rest_goes_by_priority_and_then_evenly_by_owner() {
        assert_eq!(workers(4, &[claim("a", 0, 1, 4), claim("b", 0, 1, 4)]), [2, 2]);
        assert_eq!(workers(4, &[claim("a", 0, 1, 4), claim("b", 0, 1, 4), claim("c", 1, 1, 4)]), [1, 1, 2]);
        assert_eq!(workers(4, &[claim("a", 0, 1, 4), claim("b", 0, 1, 4), claim("c", 1, 3, 4)]), [1, 0, 3]);
        assert_eq!(workers(8, &[claim("a", 0, 1, 8), claim("a", 0, 1, 8), claim("b", 0, 1, 8)]), [2, 2, 4]);
        assert_eq!(workers(4, &[claim("a", 0, 3, 3), claim("b", 0, 2, 2), claim("c", 0, 1, 1)]), [3, 0, 1]);
    }

    #[test]
    fn no_limit_is_passed_nothing_usable_is_idle_and_a_run_has_its_minimum_or_nothing() {
        for_many_seeds(|rng| {
            let (capacity, claims) = mixed_case(rng);
            let grants = grants(&capacity, &claims, &[]);
            let mut free = capacity.clone();
            for (claim, Grant { share, shortage }) in claims.iter().zip(&grants) {
                assert!(
                    try_take(&mut free, &Vec::from_iter(claim.amounts_of(share)))
                        && claim.whole().contains(share)
                );
                assert!(if share.has_model {
                    claim.is_paused || share.total() >= claim.min
                } else {
                    share.total() == 0
                });
                assert_eq!(shortage.is_none(), share.contains(&claim.whole()));
            }
            for (claim, Grant { share, .. }) in
                claims.iter().zip(&grants).filter(|(_, grant)| grant.share.has_model)
            {
                let mut grown = share.clone();
                grow_share(claim, &mut grown, &claim.whole(), &mut free.clone());
                assert_eq!(grown, *share);
            }
        });
    }

    #[test]
    fn without_a_shortage_every_run_has_all_that_it_wants() {
        for_many_seeds(|rng| {
            let (mut capacity, claims) = mixed_case(rng);
            for (resource, limit) in &mut capacity {
                *limit = claims.iter().map(|claim| claim.amounts_of(&claim.whole())[resource]).sum();
            }
            let grants = grants(&capacity, &claims, &[]);
            assert!(claims.iter().zip(grants).all(|(claim, grant)| grant.share.contains(&claim.whole())));
        });
    }

    #[test]
    fn carrying_out_an_allocation_does_not_change_it() {
        for_many_seeds(|rng| {
            let (capacity, claims) = mixed_case(rng);
            let earlier: Vec<_> = claims
                .iter()
                .map(|claim| if rng.bool() { claim.whole() } else { Share::default() })
                .collect();
            let shares = |held: &[Share]| -> Vec<_> {
                let without_zeros = |Grant { mut share, .. }| {
                    share.workers.retain(|_, count| *count > 0);
                    share
                };
                grants(&capacity, &claims, held).into_iter().map(without_zeros).collect()
            };
            let first = shares(&earlier);
            assert_eq!(shares(&first), first);
        });
    }

    #[test]
    fn a_paused_run_takes_nothing_from_one_that_trains_and_no_run_takes_the_minimum_of_one_ahead() {
        for_many_seeds(|rng| {
            let (capacity, mut claims) = mixed_case(rng);
            let before = grants(&capacity, &claims, &[]);
            claims.push(Claim { is_paused: true, ..claim("a", 9, 1, 9) });
            let held: Vec<_> = claims.iter().map(Claim::whole).collect();
            let with_paused = grants(&capacity, &claims, &held);
            claims.push(claim("b", -1, 2, 9));
            let with_last = grants(&capacity, &claims, &held);
            for (run, before) in before.iter().enumerate().filter(|(run, _)| !claims[*run].is_paused) {
                assert_eq!(with_paused[run].share, before.share);
                assert_eq!(with_last[run].share.has_model, before.share.has_model);
            }
        });
    }

    #[test]
    fn a_worker_beyond_a_minimum_would_not_be_better_placed_in_another_run() {
        for_many_seeds(|rng| {
            let claims = simple_claims(rng);
            let counts = workers(rng.u64(..25), &claims);
            let runs = || claims.iter().zip(counts.iter().copied());
            let of_owner = |of: &Claim| -> u32 {
                runs()
                    .filter(|(claim, _)| (&claim.owner, claim.priority) == (&of.owner, of.priority))
                    .map(|run| run.1)
                    .sum()
            };
            for (rich, rich_count) in runs().filter(|(claim, count)| *count > claim.min) {
                for (poor, poor_count) in
                    runs().filter(|(claim, count)| (1..claim.whole().total()).contains(count))
                {
                    assert!(rich.priority >= poor.priority);
                    if rich.priority == poor.priority {
                        assert!(of_owner(rich) <= of_owner(poor) + 1);
                        assert!(rich.owner != poor.owner || rich_count <= poor_count + 1);
                    }
                }
            }
        });
    }
}
