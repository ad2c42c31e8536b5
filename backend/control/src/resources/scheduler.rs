//! Keeps every live run's claim, its grant and what it holds, and wakes a run when it should grow or shrink.
//!
//! A grant changes at once. What a run holds follows: one run drains its workers, and another may then start its own.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use shoal_hardware::Hardware;
use shoal_protocol::{Device, RunId};
use shoal_store::RunKey;

use super::{
    allocation::{Grant, allocate, grow_share, queue_order},
    claim::{Amounts, Claim, Resource, Share, Shortage},
};
use crate::settings::Limits;

pub struct Scheduler {
    state: Mutex<State>,
}

struct State {
    capacity: Amounts,
    /// Nothing is granted until every run that the server resumes has made its claim.
    is_open: bool,
    runs: BTreeMap<LeaseId, Entry>,
    leases_made: u64,
    /// How often a worker has been lent, or a run has ended, paused, shrunk or lost priority. Each may free a machine that
    /// another run has not failed on.
    openings: u64,
}

/// Leases are in the order of their runs' ages, which a restart keeps.
type LeaseId = (RunKey, u64);

struct Entry {
    standing: Standing,
    /// This is `None` once the run has ended. What it still holds is then not for others to have.
    wake: Option<Box<dyn Fn() + Send>>,
}

/// What a run asks for, is granted and holds.
#[derive(Clone)]
pub struct Standing {
    pub run: RunId,
    pub claim: Claim,
    pub grant: Grant,
    pub held: Share,
}

impl Scheduler {
    /// By default the limits are all of the memory, and 256 threads or four for each core, whichever is more. If the
    /// process's own memory is limited, two fifths of that limit are left for the rest of the server.
    pub fn new(limits: &Limits, machine: &Hardware, provider_slots: Amounts) -> Self {
        let threads = limits.threads.unwrap_or(u64::from(4 * machine.cores).max(256));
        let bytes = limits.memory.map_or(machine.memory_bytes, |memory| memory.as_u64());
        let bytes = shoal_hardware::process_memory_limit().map_or(bytes, |limit| bytes.min(limit / 5 * 3));
        let mut capacity = provider_slots;
        capacity.extend([(Resource::Threads, threads), (Resource::Memory, bytes)]);
        capacity.extend([Device::Cpu, Device::Gpu].map(|device| (Resource::Lent(device), 0)));
        Self {
            state: Mutex::new(State {
                capacity,
                is_open: false,
                runs: BTreeMap::new(),
                leases_made: 0,
                openings: 0,
            }),
        }
    }

    pub fn open(&self) {
        let mut state = self.state.lock();
        state.is_open = true;
        state.reallocate();
    }

    pub fn set_capacity(&self, resource: Resource, capacity: u64) {
        let mut state = self.state.lock();
        if state.capacity.insert(resource, capacity) != Some(capacity) {
            state.reallocate();
            state.wake_runs_that_can_grow();
        }
    }

    pub fn announce_opening(&self) {
        self.state.lock().announce_opening();
    }

    /// Fails if these amounts would not fit even with no other run. More workers may be lent at any time.
    pub fn check_alone(&self, mut needed: Amounts) -> Result<(), Shortage> {
        needed.retain(|resource, _| !matches!(resource, Resource::Lent(_)));
        let capacity = &self.state.lock().capacity;
        Shortage::find(&needed, capacity, capacity).map_or(Ok(()), Err)
    }

    /// Returns the memory that runs hold, and would give up for a run that is ahead of them.
    pub fn held_bytes(&self) -> u64 {
        let state = self.state.lock();
        state.capacity[&Resource::Memory] - state.free_beside(state.runs.values())[&Resource::Memory]
    }

    /// Returns the capacity, and the live runs in the order in which they get their minimum.
    pub fn standings(&self) -> (Amounts, Vec<Standing>) {
        let state = self.state.lock();
        let live: Vec<_> =
            state.runs.values().filter(|entry| entry.wake.is_some()).map(|entry| &entry.standing).collect();
        let order = queue_order(live.iter().map(|standing| &standing.claim));
        (state.capacity.clone(), order.into_iter().map(|index| live[index].clone()).collect())
    }
}

impl State {
    /// Returns what is left of the capacity beside what these runs hold.
    fn free_beside<'a>(&self, runs: impl Iterator<Item = &'a Entry>) -> Amounts {
        let mut free = self.capacity.clone();
        for (resource, held) in runs.flat_map(|entry| entry.standing.claim.amounts_of(&entry.standing.held)) {
            free.entry(resource).and_modify(|free| *free = free.saturating_sub(held));
        }
        free
    }

    fn reallocate(&mut self) {
        if !self.is_open {
            return;
        }
        let capacity = self.free_beside(self.runs.values().filter(|entry| entry.wake.is_none()));
        let live = self.runs.values().filter(|entry| entry.wake.is_some());
        let runs: Vec<_> = live.map(|entry| (&entry.standing.claim, &entry.standing.held)).collect();
        let grants = allocate(&capacity, &runs);
        let live =
            self.runs.values_mut().filter_map(|entry| Some((&mut entry.standing, entry.wake.as_ref()?)));
        for ((standing, wake), grant) in live.zip(grants) {
            if standing.grant != grant {
                standing.grant = grant;
                wake();
            }
        }
    }

    fn announce_opening(&mut self) {
        self.openings += 1;
        self.runs.values().filter_map(|entry| entry.wake.as_ref()).for_each(|wake| wake());
    }

    /// Call this when a run holds less than before.
    fn wake_runs_that_can_grow(&self) {
        for Entry { standing, wake } in self.runs.values() {
            if !standing.held.contains(&standing.grant.share) {
                wake.iter().for_each(|wake| wake());
            }
        }
    }
}

/// One run's place with the scheduler. Dropping it gives back all that the run holds.
pub struct Lease {
    scheduler: Arc<Scheduler>,
    id: LeaseId,
}

/// What a run may do now.
#[derive(Clone, Default)]
pub struct Allowance {
    pub grant: Grant,
    /// What the run has in use, with as much more of its grant as other runs have left free.
    pub held: Share,
    /// When this has changed, a run that has given up on lent workers should try them again.
    pub openings: u64,
}

impl Lease {
    /// `wake` is called, under a lock, whenever the run should call `renew`.
    pub fn new(
        scheduler: Arc<Scheduler>,
        key: RunKey,
        run: RunId,
        claim: Claim,
        wake: Box<dyn Fn() + Send>,
    ) -> Self {
        let mut state = scheduler.state.lock();
        state.leases_made += 1;
        let id = (key, state.leases_made);
        let standing = Standing { run, claim, grant: Grant::default(), held: Share::default() };
        state.runs.insert(id, Entry { standing, wake: Some(wake) });
        state.reallocate();
        drop(state);
        Self { scheduler, id }
    }

    /// `leaving` has those of the workers `in_use` that are draining. Their replacements may start beside them.
    pub fn renew(&self, claim: Claim, in_use: Share, leaving: &Share) -> Allowance {
        let mut state = self.scheduler.state.lock();
        if state.runs[&self.id].standing.claim != claim {
            let before = &state.runs[&self.id].standing.claim;
            let gives_way = (claim.is_paused && !before.is_paused) || claim.priority < before.priority;
            self.entry(&mut state).standing.claim = claim;
            state.reallocate();
            if gives_way {
                state.announce_opening();
            }
        }
        let Standing { claim, grant, held: held_before, .. } = state.runs[&self.id].standing.clone();
        self.entry(&mut state).standing.held.clone_from(&in_use);
        let mut goal = grant.share.clone();
        goal.workers.iter_mut().for_each(|(pool, count)| *count += leaving.of(pool));
        let mut held = in_use;
        if !held.contains(&goal) {
            grow_share(&claim, &mut held, &goal, &mut state.free_beside(state.runs.values()));
            self.entry(&mut state).standing.held.clone_from(&held);
        }
        if !held.contains(&held_before) {
            state.wake_runs_that_can_grow();
        }
        Allowance { grant, held, openings: state.openings }
    }

    /// Gives back all but the model's memory, for a run that has ended and whose weights cannot be stored yet.
    pub fn keep_only_model(&self) {
        let mut state = self.scheduler.state.lock();
        let entry = self.entry(&mut state);
        entry.wake = None;
        entry.standing.held.workers.clear();
        state.reallocate();
        state.wake_runs_that_can_grow();
    }

    fn entry<'a>(&self, state: &'a mut State) -> &'a mut Entry {
        state.runs.get_mut(&self.id).expect("a lease has its entry until it is dropped")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.scheduler.state.lock();
        state.runs.remove(&self.id);
        state.reallocate();
        state.announce_opening();
    }
}
