//! `shoal serve`: opens the state folder, wires the providers, and serves until it is told to stop.

use std::{
    fs, io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use axum::serve::ListenerExt;
use rustix::{
    net::sockopt,
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use shoal_control::{Control, Provider, Providers, Settings};
use shoal_providers::{Processes, Threads};
use shoal_store::{Folder, Store, write_atomically};
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};

use crate::{signals::StopSignals, token_from_environment};

const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";
/// How long a shutdown may take to checkpoint the runs and write their history.
const SHUTDOWN: Duration = Duration::from_secs(25);
/// How long a connection is idle before it is probed.
const DEAD_PEER: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Options {
    /// The address to serve on; port 0 picks a free one [default: 127.0.0.1:7420]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Where data sets, runs and the token are kept [default: `shoal` in the user's data folder]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// A TOML file of timeouts and limits
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// What to do when no address was given and the default one is taken.
#[derive(PartialEq)]
pub enum IfTaken {
    Fail,
    PickAnother,
}

pub struct Server {
    pub control: Arc<Control>,
    pub url: String,
    token: String,
    signals: StopSignals,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let server = Server::start(options, IfTaken::Fail).await?;
    // A token that the operator supplied is not copied into their logs.
    let fragment = if token_from_environment()?.is_some() {
        String::new()
    } else {
        format!("#{}", server.token_parameter())
    };
    println!("Shoal is serving at {}/{fragment}", server.url);
    server.serve_until_stopped().await
}

impl Server {
    pub async fn start(options: Options, if_taken: IfTaken) -> anyhow::Result<Self> {
        let signals = StopSignals::catch()?;
        let settings = options.config.as_deref().map(read_settings).transpose()?.unwrap_or_default();
        let root = options.state_dir.or_else(|| Some(dirs::data_dir()?.join("shoal")));
        let folder = Folder::open(&root.context("this user has no data folder; give --state-dir")?)?;
        let token = token(&folder)?;
        let listener = listen(options.listen.as_deref(), if_taken).await?;
        let url = format!("http://{}", dialable(listener.local_addr()?));
        // Each worker process takes several descriptors, and the usual soft limit is 1,024.
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();

        let datasets = folder.datasets();
        let processes = Processes {
            program: std::env::current_exe()?,
            url: url.clone(),
            token: token.clone(),
            datasets: datasets.clone(),
        };
        let providers = Providers::from([
            ("process".to_owned(), Arc::new(processes) as Arc<dyn Provider>),
            ("thread".to_owned(), Arc::new(Threads { datasets })),
        ]);
        let patience = DEAD_PEER + settings.timeouts.eviction.max(settings.timeouts.subscriber);
        let control = Control::start(Store::open(folder).await?, settings, providers).await?;
        let listener = listener.tap_io(move |socket| tune(socket, patience).unwrap_or_default());
        tokio::spawn(axum::serve(listener, shoal_api::router(control.clone(), &token)).into_future());
        Ok(Self { control, url, token, signals })
    }

    /// For a link's fragment, which a browser sends to no server.
    pub fn token_parameter(&self) -> String {
        url::form_urlencoded::Serializer::new(String::new()).append_pair("token", &self.token).finish()
    }

    pub async fn serve_until_stopped(mut self) -> anyhow::Result<()> {
        self.signals.any().await;
        tracing::info!("shutting down; runs that have not ended go on at the next start");
        let closing = async {
            self.control.shut_down().await;
            self.control.store.close().await;
        };
        tokio::select! {
            closed = timeout(SHUTDOWN, closing) => closed.ok().with_context(|| {
                let cause = self.control.store.journal.trouble().unwrap_or_else(|| "the disk is slow".to_owned());
                format!("the last steps were not stored within {SHUTDOWN:?} ({cause}); the next start repeats them")
            }),
            () = self.signals.interrupt() => bail!("interrupted; the next start repeats the steps since the last checkpoint"),
        }
    }
}

fn read_settings(path: &Path) -> anyhow::Result<Settings> {
    let read = || -> anyhow::Result<Settings> {
        let settings: Settings = toml::from_str(&fs::read_to_string(path)?)?;
        settings.check()?;
        Ok(settings)
    };
    read().with_context(|| format!("cannot use the configuration {}", path.display()))
}

fn token(folder: &Folder) -> anyhow::Result<String> {
    if let Some(token) = token_from_environment()? {
        return Ok(token);
    }
    let path = folder.token();
    if !path.exists() {
        let fresh = hex::encode(rand::random::<[u8; 24]>());
        write_atomically(&folder.scratch(), &path, |out| writeln!(out, "{fresh}"))?;
    }
    let token = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    anyhow::ensure!(!token.trim().is_empty(), "{} is empty; delete it to get a new token", path.display());
    Ok(token.trim().to_owned())
}

async fn listen(address: Option<&str>, if_taken: IfTaken) -> anyhow::Result<TcpListener> {
    let wanted = address.unwrap_or(DEFAULT_ADDRESS);
    let listener = match TcpListener::bind(wanted).await {
        Err(error)
            if error.kind() == io::ErrorKind::AddrInUse
                && address.is_none()
                && if_taken == IfTaken::PickAnother =>
        {
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await
        }
        outcome => outcome,
    };
    listener.with_context(|| format!("cannot listen on {wanted} (--listen)"))
}

/// Has the kernel drop a connection whose peer has vanished, or has taken no data for `patience`.
fn tune(socket: &TcpStream, patience: Duration) -> io::Result<()> {
    socket.set_nodelay(true)?;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, DEAD_PEER)?;
    sockopt::set_tcp_keepintvl(socket, DEAD_PEER / 3)?;
    sockopt::set_tcp_keepcnt(socket, patience.div_duration_f32(DEAD_PEER / 3).min(127.0) as u32)?;
    #[cfg(target_os = "linux")]
    sockopt::set_tcp_user_timeout(socket, patience.as_millis().min(i32::MAX as u128) as u32)?;
    Ok(())
}

/// An address on which this machine reaches a listener.
fn dialable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}
