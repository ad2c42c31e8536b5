//! Describes who has which slots, and who waits.

use shoal_protocol::{Queue, QueuedRun, RunState, SHARED_PROVIDER, SlotHolder, SlotPool, SlotUnit};

use super::LentWorkers;
use crate::{
    registry::RunRegistry,
    resources::{Resource, Scheduler, Standing},
};

pub fn describe_queue(scheduler: &Scheduler, registry: &RunRegistry, lent: &LentWorkers) -> Queue {
    let (capacity, standings) = scheduler.standings();
    let held: Vec<_> = standings.iter().map(|each| (&each.run, each.claim.amounts_of(&each.held))).collect();
    let pool = |(resource, capacity): (Resource, u64)| {
        let holders = held.iter().filter_map(|(run, amounts)| {
            Some(SlotHolder {
                run: (*run).clone(),
                amount: *amounts.get(&resource).filter(|amount| **amount > 0)?,
            })
        });
        let holders = holders.collect();
        let (name, unit, device) = match resource {
            Resource::Threads => ("threads".to_owned(), SlotUnit::Threads, None),
            Resource::Memory => ("memory".to_owned(), SlotUnit::Bytes, None),
            Resource::Provider(name) => (name, SlotUnit::Workers, None),
            Resource::Lent(device) => (SHARED_PROVIDER.to_owned(), SlotUnit::Workers, Some(device)),
        };
        SlotPool { name, unit, device, capacity, holders }
    };
    Queue {
        pools: capacity.into_iter().filter(|(_, capacity)| *capacity > 0).map(pool).collect(),
        runs: standings.iter().filter_map(|standing| describe_run(registry, standing)).collect(),
        lent: lent.list(),
    }
}

fn describe_run(
    registry: &RunRegistry,
    Standing { run, claim, grant, held }: &Standing,
) -> Option<QueuedRun> {
    let view = registry.handle(run)?.view();
    let reason = grant.shortage.as_ref().map(|shortage| match (claim.is_paused, grant.share.has_model) {
        (true, _) => "it is paused, and has given its slots to other runs".to_owned(),
        (false, true) => format!("to have all its workers, {shortage}"),
        (false, false) => format!("{shortage}; {}", shortage.remedy()),
    });
    let reason = reason.or(view.reason.filter(|_| view.state == RunState::Waiting));
    Some(QueuedRun {
        run: run.clone(),
        name: view.name,
        owner: view.owner,
        priority: claim.priority,
        state: view.state,
        min: claim.min,
        wanted: claim.whole().total(),
        granted: grant.share.total(),
        held: held.total(),
        reason,
    })
}
