//! Works out what each change of a run's group has cost, from the steps around it.

use std::time::Duration;

use shoal_protocol::{Event, GroupSnapshot, LogEntry, MembershipCost, RunState, Step, StepReport};
use shoal_store::{History, LogQuery, Page, Paging, RunKey};

use crate::Error;

/// A typical step is the median of this many before the change.
const TYPICAL_STEPS: u64 = 15;

/// Returns a page of the changes, by the `seq` of their snapshots.
pub async fn membership_costs(
    history: History<'_>,
    run: RunKey,
    paging: Paging,
) -> Result<Page<MembershipCost>, Error> {
    let Page { items, next } = history.list(run, LogQuery::Snapshots, paging).await?;
    let mut costs = Vec::new();
    for entry in items {
        if let Event::Snapshot(snapshot) = entry.event {
            costs.push(cost_of(history, run, snapshot).await?);
        }
    }
    Ok(Page { items: costs, next })
}

async fn cost_of(
    history: History<'_>,
    run: RunKey,
    snapshot: GroupSnapshot,
) -> Result<MembershipCost, Error> {
    let GroupSnapshot { version, step, cause, worker_id, .. } = snapshot;
    let first = step.0.saturating_sub(TYPICAL_STEPS);
    let paging = Paging { after: Some(first), limit: (step.0 - first + 1) as u32, ..Paging::ALL };
    let entries = history.list(run, LogQuery::Steps, paging).await?.items;
    let mut cost = MembershipCost { version, step, cause, worker_id, typical_step_ms: None, cost_ms: None };
    if let [earlier @ .., after] = &entries[..]
        && let Some(before) = earlier.last()
        && report(after).is_some_and(|report| report.step == Step(step.0 + 1))
    {
        let mut times: Vec<f64> = earlier.iter().map(step_seconds).collect();
        times.sort_by(f64::total_cmp);
        let typical = times[times.len() / 2];
        let taken = step_seconds(after) + time_waiting(history, run, before, after).await?.as_secs_f64();
        cost.typical_step_ms = Some(1e3 * typical);
        cost.cost_ms = Some(1e3 * (taken - typical).max(0.0));
    }
    Ok(cost)
}

fn report(entry: &LogEntry) -> Option<&StepReport> {
    if let Event::Step(report) = &entry.event { Some(report) } else { None }
}

/// This leaves out the time before the run last began to run.
fn step_seconds(entry: &LogEntry) -> f64 {
    report(entry).map_or(0.0, |report| report.rows as f64 / report.samples_per_second)
}

/// Returns the time between two steps in which the run was `waiting`. A pause is no cost of a change.
async fn time_waiting(
    history: History<'_>,
    run: RunKey,
    before: &LogEntry,
    after: &LogEntry,
) -> Result<Duration, Error> {
    let paging = Paging {
        after: Some(before.seq.0),
        limit: (after.seq.0 - before.seq.0).min(1000) as u32,
        ..Paging::ALL
    };
    let changes = history.log(run, &["state"], paging).await?.items;
    let waits = changes.windows(2).filter(|pair| {
        pair[1].seq < after.seq
            && matches!(&pair[0].event, Event::State(change) if change.state == RunState::Waiting)
    });
    Ok(waits.map(|pair| pair[1].time.since(pair[0].time)).sum())
}
