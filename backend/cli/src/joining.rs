//! What `shoal worker` and `shoal param-server` share: the run that they join, and how they end.

use std::{io, path::PathBuf, thread, time::Duration};

use anyhow::{Context, bail, ensure};
use humantime_serde::re::humantime;
use shoal_protocol::RunId;
use shoal_wire::dial::{Endpoint, Membership};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::{signals::StopSignals, token_from_environment};

#[derive(clap::Args)]
#[group(id = "joining")]
pub struct Options {
    /// The server's address, such as http://10.0.0.5:7420
    #[arg(long, value_name = "URL")]
    pub join: Url,
    /// The run's id
    #[arg(long, value_name = "ID")]
    run: RunId,
    /// PEM certificates to trust for https://, in place of the system's: an authority's, or the server's own
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// How long to keep trying to join again after losing the server
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration)]
    reconnect: Duration,
    /// The id that the server started this process under. It exits when its standard input closes.
    #[arg(long, hide = true)]
    pub launched_as: Option<u32>,
}

pub fn token() -> anyhow::Result<String> {
    token_from_environment()?.context("set SHOAL_TOKEN to the server's token")
}

impl Options {
    pub fn membership(&self) -> anyhow::Result<Membership> {
        ensure!(
            ["http", "https"].contains(&self.join.scheme()),
            "--join must start with http:// or https://"
        );
        ensure!(
            self.ca.is_none() || self.join.scheme() == "https",
            "--ca needs an https:// address for --join"
        );
        Ok(Membership {
            server: Endpoint::new(self.join.clone(), token()?, self.ca.clone())?,
            run: self.run.clone(),
            reconnect_for: self.launched_as.is_none().then_some(self.reconnect),
            drain: CancellationToken::new(),
        })
    }
}

/// Waits for `part` to end. A signal drains it, and Ctrl-C after that ends it at once.
pub async fn see_through<Error: Into<anyhow::Error>>(
    membership: &Membership,
    mut signals: StopSignals,
    part: impl Future<Output = Result<String, Error>>,
) -> anyhow::Result<()> {
    let signalled = async {
        signals.any().await;
        membership.drain.cancel();
        signals.interrupt().await;
    };
    tokio::select! {
        outcome = part => tracing::info!("leaving: {}", outcome.map_err(Into::into)?),
        () = signalled => bail!("interrupted"),
        () = standard_input_closed(), if membership.reconnect_for.is_none() => bail!("the server is gone"),
    }
    Ok(())
}

async fn standard_input_closed() {
    let (open, closed) = oneshot::channel::<()>();
    thread::spawn(move || {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        drop(open);
    });
    closed.await.ok();
}
