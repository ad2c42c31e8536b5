//! What runs ask of the things that they share, and why one gets less.

use std::{collections::BTreeMap, fmt};

use bytesize::ByteSize;
use shoal_protocol::{Device, TokenName};

/// Something of which there is a limited amount.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Threads,
    /// The bytes of the server's memory.
    Memory,
    /// The `slots` of the provider with this name.
    Provider(String),
    Lent(Device),
}

/// An amount of each resource. In a capacity, one that is missing has no limit.
pub type Amounts = BTreeMap<Resource, u64>;

/// A provider's name and a device.
pub type PoolId = (String, Device);

/// The workers that a run wants from one provider, on one kind of device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PoolClaim {
    pub wanted: u32,
    /// What each worker takes. Owners are treated evenly in the first of these.
    pub costs: Vec<(Resource, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub owner: TokenName,
    pub priority: i32,
    pub is_paused: bool,
    /// The fewest workers from its pools with which the run can train. It is at most what they want together.
    pub min: u32,
    /// The memory of the model, which the run needs however many workers it has.
    pub model_bytes: u64,
    pub pools: BTreeMap<PoolId, PoolClaim>,
}

impl Claim {
    /// Returns the share that leaves nothing to want.
    pub fn whole(&self) -> Share {
        Share {
            has_model: true,
            workers: self.pools.iter().map(|(id, pool)| (id.clone(), pool.wanted)).collect(),
        }
    }

    pub fn amounts_of(&self, share: &Share) -> Amounts {
        let mut amounts =
            Amounts::from([(Resource::Memory, if share.has_model { self.model_bytes } else { 0 })]);
        for (id, pool) in &self.pools {
            for (resource, cost) in &pool.costs {
                let amount = amounts.entry(resource.clone()).or_default();
                *amount = amount.saturating_add(cost.saturating_mul(share.of(id).into()));
            }
        }
        amounts
    }
}

/// A part of a claim.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Share {
    pub has_model: bool,
    pub workers: BTreeMap<PoolId, u32>,
}

impl Share {
    pub fn of(&self, pool: &PoolId) -> u32 {
        self.workers.get(pool).copied().unwrap_or_default()
    }

    pub fn total(&self) -> u32 {
        self.workers.values().sum()
    }

    pub fn add_worker(&mut self, pool: &PoolId) {
        *self.workers.entry(pool.clone()).or_default() += 1;
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.has_model >= other.has_model && other.workers.iter().all(|(pool, count)| self.of(pool) >= *count)
    }
}

/// Why a run does not get all that it asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortage {
    pub resource: Resource,
    pub needed: u64,
    /// What the runs ahead of it have left.
    pub free: u64,
    pub limit: u64,
}

impl Shortage {
    /// Returns the first resource of which `needed` has more than `free`.
    pub fn find(needed: &Amounts, free: &Amounts, capacity: &Amounts) -> Option<Self> {
        needed.iter().find_map(|(resource, &needed)| {
            let free = *free.get(resource).filter(|free| **free < needed)?;
            Some(Self { resource: resource.clone(), needed, free, limit: capacity[resource] })
        })
    }

    pub fn remedy(&self) -> &'static str {
        match (&self.resource, self.needed > self.limit) {
            (Resource::Lent(Device::Cpu), true) => "lend more with `shoal worker --join URL`",
            (Resource::Lent(Device::Gpu), true) => "lend more with `shoal worker --join URL --device gpu`",
            (_, true) => "raise the limit, or scale the run down",
            (_, false) => "it gets them when other runs end, shrink or pause",
        }
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { needed, free, limit, .. } = *self;
        let plural = if needed == 1 { "" } else { "s" };
        match &self.resource {
            Resource::Threads => write!(
                f,
                "the run needs {needed} thread{plural}, and can have {free} of the server's {limit} (limits.threads)"
            ),
            Resource::Memory => {
                let [needed, free, limit] = [needed, free, limit].map(ByteSize);
                write!(
                    f,
                    "the run needs {needed} of memory, and can have {free} of the server's {limit} (limits.memory)"
                )
            }
            Resource::Provider(name) => write!(
                f,
                "the run needs {needed} slot{plural}, and can have {free} of the {limit} of {name} (providers.{name}.slots)"
            ),
            Resource::Lent(device) => {
                let kind = if *device == Device::Gpu { "shared GPU" } else { "shared" };
                write!(
                    f,
                    "the run needs {needed} {kind} worker{plural}, and can have {free} of the {limit} that are lent"
                )
            }
        }
    }
}
