//! A server's port: binding it, tuning its connections, and TLS.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use axum::{
    Router,
    serve::{Listener, ListenerExt},
};
use rustix::{
    net::sockopt,
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use shoal_wire::tls::{self, ServerConfig};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";
/// How long a connection is idle before it is probed.
const DEAD_PEER: Duration = Duration::from_secs(30);
const HANDSHAKE: Duration = Duration::from_secs(10);

/// What to do when no address was given and the default one is taken.
#[derive(PartialEq)]
pub enum IfTaken {
    Fail,
    PickAnother,
}

#[derive(Default, clap::Args)]
pub struct Tls {
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl Tls {
    pub fn files(&self) -> Option<(&PathBuf, &PathBuf)> {
        self.tls_cert.as_ref().zip(self.tls_key.as_ref())
    }
}

pub struct Port {
    pub address: SocketAddr,
    listener: TcpListener,
    tls: Option<ServerConfig>,
}

pub async fn listen(address: Option<&str>, if_taken: IfTaken, tls: &Tls) -> anyhow::Result<Port> {
    let tls = tls.files().map(|(chain, key)| tls::server(chain, key)).transpose()?;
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
    let listener = listener.with_context(|| format!("cannot listen on {wanted} (--listen)"))?;
    let address = listener.local_addr()?;
    if tls.is_none() && !address.ip().is_loopback() {
        tracing::warn!(
            "{address} is served without TLS, so the token and the data cross the network unencrypted; give --tls-cert and --tls-key"
        );
    }
    // Each worker process takes several descriptors, and the usual soft limit is 1,024.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();
    Ok(Port { address, listener, tls })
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
pub fn dialable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}

impl Port {
    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// Serves in the background. A peer that takes no data has at least `patience` before it is dropped.
    pub fn serve(self, patience: Duration, router: Router) {
        let plain =
            self.listener.tap_io(move |socket| tune(socket, DEAD_PEER + patience).unwrap_or_default());
        match self.tls.map(|config| TlsAcceptor::from(Arc::new(config))) {
            None => tokio::spawn(axum::serve(plain, router).into_future()),
            Some(acceptor) => tokio::spawn(
                axum::serve(Secured { plain, acceptor, handshakes: JoinSet::new() }, router).into_future(),
            ),
        };
    }
}

struct Secured<Plain> {
    plain: Plain,
    acceptor: TlsAcceptor,
    /// Each has a task of its own, so that a slow client holds up no other.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl<Plain: Listener<Io = TcpStream, Addr = SocketAddr>> Listener for Secured<Plain> {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (socket, peer) = self.plain.accept() => {
                    let handshake = timeout(HANDSHAKE, self.acceptor.accept(socket));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(done) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = done {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.plain.local_addr()
    }
}
