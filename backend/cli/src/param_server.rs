//! `shoal param-server`: holds a slice of a run's parameters on this machine.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, ensure};
use shoal_control::Settings;
use shoal_worker::slice_host::{SliceHost, WorkerAcceptor};
use url::Url;

use crate::{
    joining,
    listener::{self, IfPortTaken, TlsArgs},
    signals::StopSignals,
};

/// How long a worker may read nothing before its connection is dropped. The coordinator has heartbeats, so it evicts
/// such a worker long before this.
const STALLED_WORKER_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
#[command(
    after_help = "Example: shoal param-server --join http://10.0.0.5:7420 --run first\n\nSHOAL_TOKEN must hold the run's ticket or the server's token. SIGTERM or Ctrl-C makes it hand its slice back and leave."
)]
pub struct ParamServerArgs {
    #[command(flatten)]
    joining: joining::JoinArgs,
    /// The address that workers dial [default: a free port on the interface that reaches --join]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// The URL that workers are given, where they reach this process by another name or port than --listen's
    #[arg(long, value_name = "URL")]
    advertise: Option<Url>,
    #[command(flatten)]
    tls: TlsArgs,
    /// The process runs on the server's machine, so each worker reaches it at the host that the worker joined through.
    #[arg(long, hide = true)]
    beside_server: bool,
}

pub async fn run(args: ParamServerArgs) -> anyhow::Result<()> {
    let mut signals = StopSignals::catch()?;
    let session = args.joining.session(&mut signals).await?;
    let server = &session.server;
    let local_ip = || {
        server.local_ip().with_context(|| format!("this machine has no route to {} (--join)", server.base()))
    };
    let advertises_http = args.advertise.as_ref().is_none_or(|url| ["http", "https"].contains(&url.scheme()));
    ensure!(advertises_http, "--advertise must start with http:// or https://");
    ensure!(
        !server.has_tls() || args.tls.files().is_some() || args.advertise.is_some(),
        "the run is served over TLS, so give --tls-cert and --tls-key, or --advertise the URL that workers should dial"
    );
    let listen_address = match args.listen {
        Some(address) => address,
        None => SocketAddr::new(local_ip()?, 0).to_string(),
    };
    let port = listener::listen(Some(&listen_address), IfPortTaken::Fail, &args.tls).await?;
    let mut address = port.address;
    if args.beside_server {
        address.set_ip(Ipv4Addr::UNSPECIFIED.into());
    } else if address.ip().is_unspecified() {
        address.set_ip(local_ip()?);
    }
    // A user who joins through `localhost` or a loopback address means to stay on this machine, and needs no warning.
    if address.ip().is_loopback() && args.advertise.is_none() && !session.server.is_loopback() {
        tracing::warn!(
            "workers are told to dial {address}, a loopback address that other machines cannot reach; for those, \
             give --listen 0.0.0.0:PORT and --advertise {}://HOST:PORT, with this machine's address as HOST",
            port.scheme()
        );
    }
    let url = args.advertise.map_or_else(|| format!("{}://{address}", port.scheme()), String::from);
    let host = SliceHost { url, acceptor: WorkerAcceptor::new(&session.server.token) };
    port.serve(
        listener::connection_limits(&Settings::default()),
        STALLED_WORKER_TIMEOUT,
        host.acceptor.router(),
    );
    joining::run_until_exit(&args.joining, &session, &host, signals).await
}
