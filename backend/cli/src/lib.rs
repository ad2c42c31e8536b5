//! The `shoal` command: its flags, and the wiring that joins the other crates into a server, a worker or a one-off job.
//!
//! Start with `Command` in this file, which lists the subcommands. Each has a module of its own. Read `serve.rs` to see
//! how a server is put together, `worker.rs` and `joining.rs` for how a process joins a run, `train/mod.rs` for
//! `shoal train`, and `client/` for the commands that steer a running server. The binary calls [`main`], and the Python package calls [`main_within`].

// These macros panic when the reader has gone, so commands print through `console`.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod client;
mod console;
mod demo;
mod environment;
mod inspect;
mod join_file;
mod joining;
mod launch;
mod listener;
mod logging;
mod param_server;
mod predict;
mod reading;
mod scratch;
mod serve;
mod setting;
mod signals;
mod train;
mod worker;

use std::{ffi::OsString, process::ExitCode, time::Duration};

use clap::{
    CommandFactory, Parser, Subcommand,
    error::{ContextKind, ContextValue},
};
use client::{
    ServerArgs,
    backup::{BackupArgs, RestoreArgs},
    follow::{LogsArgs, WaitArgs},
    runs::{RunArgs, RunsArgs},
    steer::{ForkArgs, PriorityArgs, ScaleArgs},
    team::{AuditArgs, TokenCommand},
};
pub use logging::{DefaultLog, InvalidLogFilter, init_logging};

const EXAMPLES: &str = "Examples:
  shoal demo
  shoal train sales.csv --target churn --out model
  shoal predict model new.csv

SHOAL_TOKEN sets the token for every command. SHOAL_LOG sets how much is logged, as in SHOAL_LOG=debug.";

/// Elastic distributed training: workers come and go, and the model comes out the same.
#[derive(Parser)]
#[command(name = "shoal", version, after_help = EXAMPLES)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Train a model on a file, to its end. Run again, it resumes
    Train(Box<train::TrainArgs>),
    /// Show what a file holds, with every guess that is made about it
    #[command(after_help = "Example: shoal inspect sales.csv --target churn")]
    Inspect(inspect::InspectArgs),
    /// Write a model's predictions for a file, as CSV
    #[command(after_help = "Example: shoal predict model new.csv --keep id > answers.csv")]
    Predict(predict::PredictArgs),
    /// Measure a model on a file that has the right answers, as JSON
    #[command(after_help = "Example: shoal evaluate model test.csv")]
    Evaluate(predict::EvaluateArgs),
    /// Serve, start a run on built-in handwritten digits, and print the dashboard's link
    #[command(after_help = "Example: shoal demo --listen 127.0.0.1:8000")]
    Demo(serve::ServeArgs),
    /// Run the server: the API, the dashboard, and the runs that it has not finished
    #[command(after_help = "Example: shoal serve --listen 0.0.0.0:7420 --config shoal.toml")]
    Serve(serve::ServeArgs),
    /// Run a PyTorch script's workers on this machine, and replace those that die
    #[command(after_help = "Example: shoal launch --workers 4 train.py --lr 0.01")]
    Launch(launch::LaunchArgs),
    /// Join a run as a worker from any machine, or lend the machine to a server's runs
    Worker(worker::WorkerArgs),
    /// Hold a slice of a run's parameters, on any machine
    ParamServer(param_server::ParamServerArgs),
    /// List a server's runs
    #[command(after_help = "Example: shoal runs --tag sweep --sort accuracy")]
    Runs(RunsArgs),
    /// Show a run and its workers
    Status(RunArgs),
    /// Print a run's progress until it ends
    Watch(RunArgs),
    /// Print the last lines that a run's workers have written
    Logs(LogsArgs),
    /// Set a run's number of workers
    Scale(ScaleArgs),
    /// Set a run's priority
    Priority(PriorityArgs),
    /// Pause a run, which lets other runs have its slots
    Pause(RunArgs),
    /// Resume a paused run, or a script's run that has failed
    Resume(RunArgs),
    /// End a run for good, and store its model
    Stop(RunArgs),
    /// Start a run that goes on from another's checkpoint, and print its id
    #[command(after_help = "Example: shoal fork first --set epochs=20 --set optimizer.lr=0.0001")]
    Fork(ForkArgs),
    /// Wait until runs have ended. The exit status is 1 if one has failed
    #[command(after_help = "Example: shoal wait $(shoal train sales.csv --target churn --detach)")]
    Wait(WaitArgs),
    /// Show who has a server's slots, and who waits
    Queue(ServerArgs),
    /// Make, list and revoke a server's tokens
    #[command(subcommand)]
    Token(TokenCommand),
    /// Show who has changed what on a server
    Audit(AuditArgs),
    /// Copy a running server's state to a file, without pausing its runs
    #[command(after_help = "Example: shoal backup monday.tar --server http://127.0.0.1:7420")]
    Backup(BackupArgs),
    /// Make a state folder from a backup
    #[command(after_help = "Example: shoal restore monday.tar --state-dir /var/lib/shoal")]
    Restore(RestoreArgs),
    /// Print a shell's completions
    #[command(
        after_help = "Example: shoal completions bash > ~/.local/share/bash-completion/completions/shoal"
    )]
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that this process was started with.
pub fn main() -> ExitCode {
    run_and_report(parse(std::env::args_os())).into()
}

/// Runs the command inside another program, such as Python, and returns its exit status. `program` is the command line
/// that starts `shoal` again in a child process.
pub fn main_within(program: Vec<String>, arguments: Vec<OsString>) -> u8 {
    environment::set_program(program);
    run_and_report(parse([OsString::from("shoal")].into_iter().chain(arguments)))
}

/// Parses the command line, or prints the error or the help and exits.
fn parse(arguments: impl Iterator<Item = OsString>) -> Command {
    let mut error = match CommandLine::try_parse_from(arguments) {
        Ok(CommandLine { command }) => return command,
        Err(error) => error,
    };
    // The error repeats the argument, which may be a pasted dashboard link with the token in it.
    for kind in [ContextKind::InvalidValue, ContextKind::InvalidArg, ContextKind::InvalidSubcommand] {
        if let Some(ContextValue::String(text)) = error.get(kind)
            && let Some((start, _)) = text.split_once("token=")
        {
            error.insert(kind, ContextValue::String(format!("{start}token=…")));
        }
    }
    error.exit()
}

/// Runs a command, prints its error if it fails, and returns the exit status.
fn run_and_report(command: Command) -> u8 {
    match run(command) {
        Ok(()) => 0,
        Err(error) => {
            console::print_note(format_args!("error: {error:#}"));
            1
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    init_logging(match command {
        Command::Demo(_) | Command::Serve(_) | Command::Worker(_) | Command::ParamServer(_) => {
            DefaultLog::Service
        }
        Command::Train(_) => DefaultLog::Train,
        _ => DefaultLog::Warnings,
    })?;
    // These roles use the runtime only for their sockets, and compute on other threads.
    let mut builder = match command {
        Command::Worker(_) | Command::ParamServer(_) => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Train(args) => train::run(*args).await,
            Command::Inspect(args) => inspect::run(args).await,
            Command::Predict(args) => predict::predict(args).await,
            Command::Evaluate(args) => predict::evaluate(args).await,
            Command::Demo(args) => demo::run(args).await,
            Command::Serve(args) => serve::run(args).await,
            Command::Launch(args) => launch::run(args),
            Command::Worker(args) => worker::run(args).await,
            Command::ParamServer(args) => param_server::run(args).await,
            Command::Runs(args) => client::runs::list(args).await,
            Command::Status(args) => client::runs::status(args).await,
            Command::Queue(args) => client::runs::queue(args).await,
            Command::Watch(args) => client::follow::watch(args).await,
            Command::Logs(args) => client::follow::logs(args).await,
            Command::Wait(args) => client::follow::wait(args).await,
            Command::Scale(args) => client::steer::scale(args).await,
            Command::Priority(args) => client::steer::set_priority(args).await,
            Command::Pause(args) => client::steer::send(args, "pause").await,
            Command::Resume(args) => client::steer::send(args, "resume").await,
            Command::Stop(args) => client::steer::send(args, "stop").await,
            Command::Fork(args) => client::steer::fork(args).await,
            Command::Backup(args) => client::backup::backup(args).await,
            Command::Restore(args) => client::backup::restore(args).await,
            Command::Token(command) => client::team::token(command).await,
            Command::Audit(args) => client::team::audit(args).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut CommandLine::command(), "shoal", &mut script);
                console::print_result(|out| out.write_all(&script))
            }
        }
    });
    // Any task that is left is a conversion that nobody waits for, and the next start removes its files.
    runtime.shutdown_timeout(Duration::from_millis(100));
    outcome
}
