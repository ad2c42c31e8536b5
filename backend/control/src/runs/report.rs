//! Works out where a run's time has gone.

use shoal_protocol::{Run, RunReport, Time, TimeReport};
use shoal_store::{History, Paging, RunKey, TimeSpent};

use super::costs::membership_costs;
use crate::Error;

pub async fn report(
    history: History<'_>,
    key: RunKey,
    run: &Run,
    spent: Option<TimeSpent>,
) -> Result<RunReport, Error> {
    let mut changes = membership_costs(history, key, Paging::ALL).await?.items;
    changes.retain(|change| change.step > run.inherited_step() && change.step < run.step);
    let between_same_steps = changes.chunk_by(|a, b| a.step == b.step);
    Ok(RunReport {
        time: spent.map(|spent| divide_time(run, spent)),
        changes: changes.len() as u64,
        unmeasured_changes: changes.iter().filter(|change| change.cost_ms.is_none()).count() as u64,
        churn_seconds: between_same_steps
            .filter_map(|same| same[0].cost_ms)
            .fold(0.0, |sum, cost| sum + cost / 1e3),
    })
}

fn divide_time(
    run: &Run,
    TimeSpent { queued, stalled, paused, of_members, computing, transferring }: TimeSpent,
) -> TimeReport {
    let running = run.training_seconds;
    // A worker that has two tasks under way can count more time than has passed.
    let share =
        |seconds: f64| running * seconds / of_members.max(computing + transferring).max(f64::MIN_POSITIVE);
    let life = run.finished_at.unwrap_or_else(Time::now).since(run.created_at).as_secs_f64();
    TimeReport {
        computing_seconds: share(computing),
        transferring_seconds: share(transferring),
        idle_seconds: (running - share(computing + transferring)).max(0.0),
        queued_seconds: queued,
        stalled_seconds: stalled,
        paused_seconds: paused,
        offline_seconds: (life - running - queued - stalled - paused).max(0.0),
    }
}
