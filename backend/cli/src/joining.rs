//! What `shoal worker` and `shoal param-server` have in common: finding the run to join, and exiting on a signal.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, bail, ensure};
use humantime_serde::re::humantime;
use shoal_protocol::RunId;
use shoal_wire::{
    dial::Endpoint,
    session::{Participant, Session},
};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::{
    environment::required_token,
    join_file::JoinFile,
    signals::{StopSignals, stdin_closed},
};

const DEFAULT_RECONNECT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct JoinArgs {
    /// The server's address, such as http://10.0.0.5:7420
    #[arg(
        long,
        value_name = "URL",
        env = "SHOAL_URL",
        hide_env_values = true,
        required_unless_present = "join_file"
    )]
    join: Option<Url>,
    /// The run's id. Without one, a worker is lent to the server, and works for one run after another
    #[arg(long, value_name = "ID", env = "SHOAL_RUN")]
    run: Option<RunId>,
    /// Wait for the file that `shoal train --join-file` writes, in place of --join, --run and SHOAL_TOKEN
    #[arg(long, value_name = "FILE", conflicts_with_all = ["join", "run"])]
    join_file: Option<PathBuf>,
    /// PEM certificates to trust for https://, in place of the system's: an authority's, or the server's own
    #[arg(long, value_name = "FILE", env = "SHOAL_CA")]
    ca: Option<PathBuf>,
    /// How long to keep trying to join again after losing the server, or to wait for --join-file [default: 5m, and
    /// no limit for a lent worker]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    reconnect: Option<Duration>,
    /// The id under which the server launched this process. If it is given, the process exits when its standard input
    /// closes.
    #[arg(long, hide = true)]
    launched_as: Option<u32>,
}

impl JoinArgs {
    /// Finds the run and the credentials to join it with, unless a signal comes first.
    pub async fn session(&self, signals: &mut StopSignals) -> anyhow::Result<Session> {
        tokio::select! {
            session = self.find_run() => session,
            () = signals.any() => bail!("interrupted"),
        }
    }

    /// Returns the server to be lent to and how long to try it again, if no run is named.
    pub fn lending(&self) -> anyhow::Result<Option<(Endpoint, Duration)>> {
        let (Some(url), None) = (&self.join, &self.run) else { return Ok(None) };
        Ok(Some((self.endpoint(url.clone(), required_token()?)?, self.reconnect.unwrap_or(Duration::MAX))))
    }

    fn endpoint(&self, url: Url, token: String) -> anyhow::Result<Endpoint> {
        ensure!(["http", "https"].contains(&url.scheme()), "--join must start with http:// or https://");
        ensure!(self.ca.is_none() || url.scheme() == "https", "--ca needs an https:// address for --join");
        Ok(Endpoint::new(url, token, self.ca.clone())?)
    }

    async fn find_run(&self) -> anyhow::Result<Session> {
        let reconnect_for = self.reconnect.unwrap_or(DEFAULT_RECONNECT);
        let (url, run, token) = match (&self.join_file, self.join.clone().zip(self.run.clone())) {
            (Some(path), _) => {
                let JoinFile { url, run, ticket, .. } = JoinFile::wait_for(path, reconnect_for).await?;
                (url.parse()?, run, ticket)
            }
            (None, from_flags) => from_flags
                .context("give --join and --run")
                .and_then(|(url, run)| Ok((url, run, required_token()?)))?,
        };
        let mut session = Session {
            server: self.endpoint(url, token)?,
            run,
            launched_as: self.launched_as,
            reconnect_for,
            drain: CancellationToken::new(),
        };
        session.redeem_launch_ticket().await?;
        Ok(session)
    }
}

/// Cancels `drain` at the first signal, and returns at a Ctrl-C after that.
pub async fn drain_then_interrupt(mut signals: StopSignals, drain: &CancellationToken) {
    signals.any().await;
    drain.cancel();
    signals.interrupt().await;
}

/// Takes part in the run until the worker or parameter server is no longer wanted. A signal makes it drain, and Ctrl-C
/// after that ends it at once.
pub async fn run_until_exit(
    args: &JoinArgs,
    session: &Session,
    participant: &impl Participant<Error: Into<anyhow::Error>>,
    signals: StopSignals,
) -> anyhow::Result<()> {
    tokio::select! {
        outcome = session.run(participant) => tracing::info!("leaving: {}", outcome.map_err(Into::into)?),
        () = drain_then_interrupt(signals, &session.drain) => bail!("interrupted"),
        () = stdin_closed(), if args.launched_as.is_some() => bail!("the server is gone"),
    }
    Ok(())
}
