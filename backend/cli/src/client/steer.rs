//! `shoal scale`, `pause`, `resume`, `stop` and `priority`, which change a run, and `shoal fork`.

use reqwest::Method;
use serde_json::{Map, json};
use shoal_protocol::Run;

use super::{Client, printable, runs::RunArgs};
use crate::setting::Setting;

/// Says in one line what state a run is in, and why.
pub fn state_line(run: &Run) -> String {
    let reason = run.reason.as_ref().map(|reason| format!(": {}", printable(reason)));
    format!("{} {} at step {}{}", run.id, run.state, run.step, reason.unwrap_or_default())
}

/// Sends one of the commands that have no body, by the name of its route.
pub async fn send(RunArgs { run, server }: RunArgs, command: &str) -> anyhow::Result<()> {
    let client = Client::new(server)?;
    client
        .print(&client.ask(client.request(Method::POST, &format!("runs/{run}/{command}"))).await?, state_line)
}

#[derive(clap::Args)]
pub struct ScaleArgs {
    #[command(flatten)]
    run: RunArgs,
    /// How many workers it should have
    #[arg(value_name = "N")]
    workers: u32,
}

pub async fn scale(ScaleArgs { run: RunArgs { run, server }, workers }: ScaleArgs) -> anyhow::Result<()> {
    let client = Client::new(server)?;
    let request =
        client.request(Method::PUT, &format!("runs/{run}/scale")).json(&json!({"workers": workers}));
    client
        .print(&client.ask(request).await?, |run: &Run| format!("{} now wants a group of {workers}", run.id))
}

#[derive(clap::Args)]
pub struct PriorityArgs {
    #[command(flatten)]
    run: RunArgs,
    /// A higher number goes first. Only an admin may raise it above 0
    #[arg(value_name = "N", allow_negative_numbers = true)]
    priority: i32,
}

pub async fn set_priority(
    PriorityArgs { run: RunArgs { run, server }, priority }: PriorityArgs,
) -> anyhow::Result<()> {
    let client = Client::new(server)?;
    let request = client.request(Method::PATCH, &format!("runs/{run}")).json(&json!({"priority": priority}));
    client.print(&client.ask(request).await?, |run: &Run| {
        format!("{} has the priority {}", run.id, run.priority)
    })
}

#[derive(clap::Args)]
pub struct ForkArgs {
    #[command(flatten)]
    run: RunArgs,
    /// The step of the checkpoint to go on from [default: the newest]
    #[arg(long)]
    step: Option<u64>,
    /// Change a key of the spec, as in epochs=20. The value null removes the key
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<Setting>,
}

pub async fn fork(ForkArgs { run: RunArgs { run, server }, step, settings }: ForkArgs) -> anyhow::Result<()> {
    let client = Client::new(server)?;
    let mut body = Map::from_iter(step.map(|step| ("step".to_owned(), step.into())));
    // The server takes a section with a `type` for the whole of it, which would reset its other keys.
    for section in ["model", "optimizer"] {
        if settings.iter().any(|setting| setting.path == format!("{section}.type")) {
            let parent: Run = client.get(&format!("runs/{run}")).await?;
            body.insert(section.to_owned(), json!(parent.spec)[section].take());
        }
    }
    settings.iter().try_for_each(|setting| setting.apply(&mut body))?;
    let request = client.request(Method::POST, &format!("runs/{run}/fork")).json(&body);
    client.print(&client.ask(request).await?, |fork: &Run| fork.id.to_string())
}
