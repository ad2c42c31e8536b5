//! `shoal worker`: joins a run from this machine.

use std::{io, path::PathBuf, thread, time::Duration};

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use humantime_serde::re::humantime;
use shoal_protocol::{RunId, WorkerId};
use shoal_worker::{Cache, Data, Remote, Server};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::{signals::StopSignals, token_from_environment};

#[derive(clap::Args)]
#[command(
    after_help = "SHOAL_TOKEN must hold the server's token. SIGTERM or Ctrl-C makes the worker finish its step and leave."
)]
pub struct Options {
    /// The server's address, such as http://10.0.0.5:7420
    #[arg(long, value_name = "URL")]
    join: Url,
    /// The run's id
    #[arg(long, value_name = "ID")]
    run: RunId,
    /// What to compute on
    #[arg(long, default_value = "cpu", value_parser = ["cpu"])]
    device: String,
    /// PEM certificates to trust for https://, in place of the system's: an authority's, or the server's own
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Where data sets are cached [default: `shoal` in the user's cache folder]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Past this size, the data sets used least recently leave the cache
    #[arg(long, value_name = "SIZE", default_value = "20GiB")]
    cache_limit: ByteSize,
    /// How long to keep trying to join again after losing the server
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration)]
    reconnect: Duration,
    /// The id that the server started this process under. It exits when its standard input closes.
    #[arg(long, hide = true)]
    launched_as: Option<u32>,
    /// The server's folder of data sets, which is read in place.
    #[arg(long, hide = true)]
    shared_data: Option<PathBuf>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut signals = StopSignals::catch()?;
    ensure!(["http", "https"].contains(&options.join.scheme()), "--join must start with http:// or https://");
    ensure!(
        options.ca.is_none() || options.join.scheme() == "https",
        "--ca needs an https:// address for --join"
    );
    let token = token_from_environment()?.context("set SHOAL_TOKEN to the server's token")?;
    let data = match options.shared_data {
        Some(folder) => Data::Shared(folder),
        None => {
            let folder = options.cache_dir.or_else(|| Some(dirs::cache_dir()?.join("shoal")));
            let folder = folder.context("this user has no cache folder; give --cache-dir")?;
            Data::Fetched(Cache { folder, limit: options.cache_limit })
        }
    };
    let worker = Remote {
        server: Server::new(options.join, token, options.ca.as_deref())?,
        run: options.run,
        worker: options.launched_as.map(WorkerId),
        data,
        reconnect_for: options.reconnect,
        drain: CancellationToken::new(),
    };
    let signalled = async {
        signals.any().await;
        worker.drain.cancel();
        signals.interrupt().await;
    };
    tokio::select! {
        outcome = worker.run() => tracing::info!("leaving: {}", outcome?),
        () = signalled => bail!("interrupted"),
        () = standard_input_closed(), if worker.worker.is_some() => bail!("the server is gone"),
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
