//! `shoal runs`, `shoal status` and `shoal queue`, which show runs as they are now.

use std::cmp::Reverse;

use bytesize::ByteSize;
use shoal_protocol::{Queue, QueuedRun, Run, RunId, SlotPool, SlotUnit, Worker};

use super::{
    Client, ServerArgs, printable,
    table::{age, columns, or_dash, table, to_second},
};

#[derive(clap::Args)]
pub struct RunsArgs {
    /// List only the runs in this state
    #[arg(long, value_parser = ["waiting", "running", "paused", "completed", "stopped", "failed"])]
    state: Option<String>,
    /// List only the runs that have this tag
    #[arg(long)]
    tag: Option<String>,
    /// List only the runs that match each of these words, by name, owner, tag, id, model or data file
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// The order. The newest, the highest priority or the best score comes first
    #[arg(long, value_name = "KEY", default_value = "created")]
    sort: SortKey,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SortKey {
    Created,
    Name,
    Owner,
    State,
    Priority,
    /// The latest training loss
    Loss,
    /// The loss of the best validation
    ValidationLoss,
    /// The accuracy of the best validation
    Accuracy,
}

fn validation_loss(run: &Run) -> Option<f64> {
    Some(run.best_validation.as_ref()?.figures.loss)
}

fn accuracy(run: &Run) -> Option<f64> {
    run.best_validation.as_ref()?.figures.accuracy
}

fn sort(runs: &mut [Run], key: SortKey) {
    let lowest_first = |runs: &mut [Run], score: fn(&Run) -> Option<f64>| {
        runs.sort_by(|a, b| score(a).unwrap_or(f64::INFINITY).total_cmp(&score(b).unwrap_or(f64::INFINITY)))
    };
    runs.sort_by_key(|run| Reverse(run.created_at));
    match key {
        SortKey::Created => {}
        SortKey::Name => runs.sort_by_key(|run| run.name.clone()),
        SortKey::Owner => runs.sort_by_key(|run| run.owner.clone()),
        SortKey::State => runs.sort_by_key(|run| run.state as u8),
        SortKey::Priority => runs.sort_by_key(|run| Reverse(run.priority)),
        SortKey::Loss => lowest_first(runs, |run| run.loss),
        SortKey::ValidationLoss => lowest_first(runs, validation_loss),
        SortKey::Accuracy => lowest_first(runs, |run| Some(-accuracy(run)?)),
    }
}

pub fn figure(value: Option<f64>) -> String {
    or_dash(value.map(|value| format!("{value:.4}")))
}

pub fn progress(run: &Run) -> String {
    run.total_steps.map_or(run.step.to_string(), |total| format!("{}/{total}", run.step))
}

pub async fn list(args: RunsArgs) -> anyhow::Result<()> {
    let client = Client::new(args.server)?;
    let filter = [("state", args.state), ("tag", args.tag), ("search", args.search)];
    let mut runs: Vec<Run> = client.list("runs", &filter).await?;
    sort(&mut runs, args.sort);
    let header = [
        "ID", "OWNER", "STATE", "PRIORITY", "WORKERS", "STEP", "LOSS", "VAL LOSS", "ACCURACY", "AGE", "NAME",
    ];
    let row = |run: &Run| {
        [
            run.id.to_string(),
            run.owner.to_string(),
            run.state.to_string(),
            run.priority.to_string(),
            run.world_size.to_string(),
            progress(run),
            figure(run.loss),
            figure(validation_loss(run)),
            figure(accuracy(run)),
            age(run.created_at),
            or_dash(run.name.as_ref()),
        ]
    };
    client.print_list(&runs, || table(header, runs.iter().map(row)))
}

#[derive(clap::Args)]
pub struct RunArgs {
    /// The run's id
    pub run: RunId,
    #[command(flatten)]
    pub server: ServerArgs,
}

pub async fn status(RunArgs { run: id, server }: RunArgs) -> anyhow::Result<()> {
    let client = Client::new(server)?;
    let run: Run = client.get(&format!("runs/{id}")).await?;
    let mut workers: Vec<Worker> = Vec::new();
    if !client.prints_json && !run.state.has_ended() {
        workers = client.list(&format!("runs/{id}/workers"), &()).await?;
        workers.retain(|worker| !worker.state.has_ended());
    }
    client.print(&run, |run| {
        if workers.is_empty() {
            describe_run(run)
        } else {
            format!("{}\n\n{}", describe_run(run), worker_table(&workers))
        }
    })
}

fn describe_run(run: &Run) -> String {
    let facts = [
        ("Run", Some(run.id.to_string())),
        ("Name", run.name.clone()),
        ("Tags", (!run.tags.is_empty()).then(|| run.tags.join(", "))),
        (
            "Forked from",
            run.forked_from.as_ref().map(|point| format!("{} at step {}", point.run, point.position.step)),
        ),
        ("Owner", Some(run.owner.to_string())),
        ("Priority", Some(run.priority.to_string())),
        ("State", Some(run.state.to_string())),
        ("Reason", run.reason.clone()),
        ("Stopped by", run.stopped_by.as_ref().map(ToString::to_string)),
        ("Step", Some(progress(run))),
        ("Loss", run.loss.map(|loss| figure(Some(loss)))),
        ("Validation loss", validation_loss(run).map(|loss| figure(Some(loss)))),
        ("Accuracy", accuracy(run).map(|accuracy| figure(Some(accuracy)))),
        ("Created", Some(to_second(run.created_at))),
        ("Ended", run.finished_at.map(to_second)),
        ("Weights", run.weights_sha256.clone()),
    ];
    let warnings = run.warnings.iter().map(|warning| ("Warning", Some(warning.clone())));
    columns(
        facts.into_iter().chain(warnings).filter_map(|(label, value)| Some([format!("{label}:"), value?])),
    )
}

fn worker_table(workers: &[Worker]) -> String {
    let row = |worker: &Worker| {
        [
            worker.id.to_string(),
            format!("{:?}", worker.state).to_lowercase(),
            worker.provider.clone(),
            or_dash(worker.host.as_ref()),
            worker.stats.samples_processed.to_string(),
            worker.reason.clone().unwrap_or_default(),
        ]
    };
    table(["WORKER", "STATE", "PROVIDER", "HOST", "SAMPLES", ""], workers.iter().map(row))
}

pub async fn queue(server: ServerArgs) -> anyhow::Result<()> {
    let client = Client::new(server)?;
    client.print(&client.get("queue").await?, |queue: &Queue| {
        let pools = table(["POOL", "HELD", "OF", "BY"], queue.pools.iter().map(pool_row));
        let header = ["RUN", "OWNER", "PRIORITY", "STATE", "WORKERS", "WANTED", "MIN", "REASON"];
        let failures = queue.lent.iter().filter_map(|lent| {
            let failure = format!(
                "the lent worker of {} on {} has failed: {}",
                lent.owner,
                lent.host,
                lent.failure.as_ref()?
            );
            Some(format!("\nwarning: {}", printable(&failure)))
        });
        format!(
            "{pools}\n\n{}{}",
            table(header, queue.runs.iter().map(queued_row)),
            failures.collect::<String>()
        )
    })
}

fn pool_row(pool: &SlotPool) -> [String; 4] {
    let amount = |amount: u64| {
        if pool.unit == SlotUnit::Bytes { ByteSize(amount).to_string() } else { amount.to_string() }
    };
    let holders = pool.holders.iter().map(|holder| format!("{} ({})", holder.run, amount(holder.amount)));
    let device = pool.device.map(|device| format!(" ({device:?})").to_uppercase());
    [
        format!("{}{}", pool.name, device.unwrap_or_default()),
        amount(pool.holders.iter().map(|holder| holder.amount).sum()),
        amount(pool.capacity),
        holders.collect::<Vec<_>>().join(", "),
    ]
}

fn queued_row(run: &QueuedRun) -> [String; 8] {
    [
        run.run.to_string(),
        run.owner.to_string(),
        run.priority.to_string(),
        run.state.to_string(),
        run.held.to_string(),
        run.wanted.to_string(),
        run.min.to_string(),
        run.reason.clone().unwrap_or_default(),
    ]
}
