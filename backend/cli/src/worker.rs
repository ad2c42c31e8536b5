//! `shoal worker`: joins a run from this machine.

use std::path::PathBuf;

use anyhow::Context;
use bytesize::ByteSize;
use shoal_protocol::{WorkerId, WorkersSpec};
use shoal_worker::{Cache, Data, Remote};

use crate::{joining, signals::StopSignals};

#[derive(clap::Args)]
#[command(
    after_help = "SHOAL_TOKEN must hold the server's token. SIGTERM or Ctrl-C makes the worker finish its step and leave."
)]
pub struct Options {
    #[command(flatten)]
    joining: joining::Options,
    /// What to compute on
    #[arg(long, default_value = "cpu", value_parser = ["cpu"])]
    device: String,
    /// How many threads to compute on [default: the spec's workers.threads, up to this machine's cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(WorkersSpec::MOST_THREADS)))]
    threads: Option<u32>,
    /// Where data sets are cached [default: `shoal` in the user's cache folder]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Past this size, the data sets used least recently leave the cache
    #[arg(long, value_name = "SIZE", default_value = "20GiB")]
    cache_limit: ByteSize,
    /// The server's folder of data sets, which is read in place.
    #[arg(long, hide = true)]
    shared_data: Option<PathBuf>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let (signals, membership) = (StopSignals::catch()?, options.joining.membership()?);
    let data = match options.shared_data {
        Some(folder) => Data::Shared(folder),
        None => {
            let folder = options.cache_dir.or_else(|| Some(dirs::cache_dir()?.join("shoal")));
            let folder = folder.context("this user has no cache folder; give --cache-dir")?;
            Data::Fetched(Cache { folder, limit: options.cache_limit })
        }
    };
    let worker = Remote {
        membership,
        worker: options.joining.launched_as.map(WorkerId),
        data,
        threads: options.threads,
    };
    joining::see_through(&worker.membership, signals, worker.run()).await
}
