//! `shoal worker`: joins a run as a worker on this machine, or lends the machine to a server.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use shoal_protocol::{Device, Preference, WorkersSpec};
use shoal_worker::{DataCache, DataSource, Lender, WorkerProcess, Workload, compute::DeviceOptions};
use tokio_util::sync::CancellationToken;

use crate::{joining, signals::StopSignals};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  shoal worker --join http://10.0.0.5:7420 --run first\n  shoal worker --join http://10.0.0.5:7420\n\nSHOAL_TOKEN must hold a worker's or an admin's token, or with --run that run's ticket. SIGTERM, SIGHUP or Ctrl-C makes the worker finish its step and leave."
)]
pub struct WorkerArgs {
    #[command(flatten)]
    joining: joining::JoinArgs,
    /// What to compute on
    #[arg(long, default_value = "cpu", env = "SHOAL_DEVICE", value_parser = ["cpu", "gpu"])]
    device: String,
    /// Which GPU: its index, or a part of its name [default: the spec's preferred_device, or else the best]
    #[arg(long, value_name = "GPU")]
    gpu: Option<String>,
    /// How many threads to compute on [default: the spec's workers.threads, up to this machine's cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(WorkersSpec::MAX_THREADS)))]
    threads: Option<u32>,
    /// Where data sets are cached [default: `shoal` in the user's cache folder]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Past this size, the data sets used least recently leave the cache
    #[arg(long, value_name = "SIZE", default_value = "20GiB")]
    cache_limit: ByteSize,
    /// The server's state folder, from which data sets are read in place.
    #[arg(long, hide = true)]
    shared_data: Option<PathBuf>,
}

pub async fn run(args: WorkerArgs) -> anyhow::Result<()> {
    let mut signals = StopSignals::catch()?;
    let device = if args.device == "gpu" { Device::Gpu } else { Device::Cpu };
    let gpu = args.gpu.map(|text| text.parse().map_or(Preference::Name(text), Preference::Index));
    if device == Device::Gpu {
        ensure!(args.threads.is_none(), "--threads is for --device cpu");
        // This is checked before joining, so that a machine without a usable GPU never disturbs the run.
        shoal_gpu::usable_adapters(gpu.as_ref()).map_err(shoal_gpu::Error::Unavailable)?;
    } else {
        ensure!(gpu.is_none(), "--gpu needs --device gpu");
    }
    let data = match args.shared_data {
        Some(folder) => DataSource::StateDir(folder),
        None => {
            let folder = args.cache_dir.or_else(|| Some(dirs::cache_dir()?.join("shoal")));
            let folder = folder.context("this user has no cache folder; give --cache-dir")?;
            DataSource::Download(DataCache::open(folder, args.cache_limit)?)
        }
    };
    let options = DeviceOptions { threads: args.threads, gpu };
    let worker = WorkerProcess { device, workload: Workload::Builtin(data, options) };
    if let Some((server, reconnect_for)) = args.joining.lending()? {
        let lender = Lender { server, worker, reconnect_for, drain: CancellationToken::new() };
        return tokio::select! {
            outcome = lender.run() => Ok(outcome?),
            () = joining::drain_then_interrupt(signals, &lender.drain) => bail!("interrupted"),
        };
    }
    let session = args.joining.session(&mut signals).await?;
    joining::run_until_exit(&args.joining, &session, &worker, signals).await
}
