//! The threads and the memory that all runs share. A run gets all that it needs or nothing, in the order of asking.

use std::{fmt, sync::Arc};

use bytesize::ByteSize;
use parking_lot::Mutex;
use shoal_hardware::Hardware;

use crate::settings::Limits;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    pub threads: u64,
    pub bytes: u64,
}

impl Demand {
    fn plus(self, other: Self) -> Self {
        Self { threads: self.threads + other.threads, bytes: self.bytes + other.bytes }
    }

    fn minus(self, other: Self) -> Self {
        Self { threads: self.threads - other.threads, bytes: self.bytes - other.bytes }
    }
}

/// Why a run does not get what it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Threads {
        needed: u64,
        free: u64,
        limit: u64,
    },
    Memory {
        needed: ByteSize,
        free: ByteSize,
        limit: ByteSize,
    },
    /// There is enough, but another run asked first.
    Queued,
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Threads { needed, free, limit } => write!(
                f,
                "the run needs {needed} threads, and {free} of the server's {limit} are free for it (limits.threads)"
            ),
            Self::Memory { needed, free, limit } => write!(
                f,
                "the run needs {needed} of memory, and {free} of the server's {limit} is free for it (limits.memory)"
            ),
            Self::Queued => {
                write!(f, "an earlier run is waiting for threads or memory (limits.threads, limits.memory)")
            }
        }
    }
}

impl Shortage {
    pub fn remedy(self) -> &'static str {
        let can_never_fit = match self {
            Self::Threads { needed, limit, .. } => needed > limit,
            Self::Memory { needed, limit, .. } => needed > limit,
            Self::Queued => false,
        };
        if can_never_fit {
            "raise the limit, or scale the run down"
        } else {
            "it starts when other runs end or shrink"
        }
    }
}

pub struct Budget {
    limit: Demand,
    state: Mutex<BudgetState>,
}

#[derive(Default)]
struct BudgetState {
    granted: Demand,
    /// The leases that hold nothing yet, in the order in which they asked.
    queue: Vec<LeaseId>,
    leases_made: u64,
}

#[derive(Clone, Copy, PartialEq)]
struct LeaseId(u64);

impl Budget {
    /// By default the budget is all of the memory, and 256 threads or four for each core, whichever is more. If the
    /// process's own memory is limited, two fifths of that limit are left for the rest of the server.
    pub fn new(limits: &Limits, machine: &Hardware) -> Self {
        let threads = limits.threads.unwrap_or(u64::from(4 * machine.cores).max(256));
        let bytes = limits.memory.map_or(machine.memory_bytes, |memory| memory.as_u64());
        let bytes = shoal_hardware::process_memory_limit().map_or(bytes, |limit| bytes.min(limit / 5 * 3));
        Self { limit: Demand { threads, bytes }, state: Mutex::default() }
    }

    /// Returns an error if `demand` would not fit even with no other run.
    pub fn check_alone(&self, demand: Demand) -> Result<(), Shortage> {
        self.check_beside(demand, Demand::default())
    }

    fn check_beside(&self, demand: Demand, others: Demand) -> Result<(), Shortage> {
        let free = self.limit.minus(others);
        if demand.threads > free.threads {
            return Err(Shortage::Threads {
                needed: demand.threads,
                free: free.threads,
                limit: self.limit.threads,
            });
        }
        if demand.bytes > free.bytes {
            let [needed, free, limit] = [demand.bytes, free.bytes, self.limit.bytes].map(ByteSize);
            return Err(Shortage::Memory { needed, free, limit });
        }
        Ok(())
    }
}

/// One run's part of the budget. Dropping the lease gives that back.
pub struct Lease {
    budget: Arc<Budget>,
    id: LeaseId,
    held: Option<Demand>,
}

impl Lease {
    pub fn new(budget: Arc<Budget>) -> Self {
        let mut state = budget.state.lock();
        state.leases_made += 1;
        let id = LeaseId(state.leases_made);
        drop(state);
        Self { budget, id, held: None }
    }

    pub fn is_granted(&self) -> bool {
        self.held.is_some()
    }

    /// Asks for `demand` in all. If that is refused, a lease keeps what it holds, or else its place in the queue.
    pub fn resize(&mut self, demand: Demand) -> Result<(), Shortage> {
        if self.held == Some(demand) {
            return Ok(());
        }
        let BudgetState { granted, queue, .. } = &mut *self.budget.state.lock();
        if self.held.is_none() {
            // A run that can never fit must not hold up the queue.
            self.budget.check_alone(demand).inspect_err(|_| queue.retain(|lease| *lease != self.id))?;
            if !queue.contains(&self.id) {
                queue.push(self.id);
            }
        }
        let others = granted.minus(self.held.unwrap_or_default());
        self.budget.check_beside(demand, others)?;
        if self.held.is_none() {
            if queue[0] != self.id {
                return Err(Shortage::Queued);
            }
            queue.remove(0);
        }
        *granted = others.plus(demand);
        self.held = Some(demand);
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let BudgetState { granted, queue, .. } = &mut *self.budget.state.lock();
        *granted = granted.minus(self.held.unwrap_or_default());
        queue.retain(|lease| *lease != self.id);
    }
}
