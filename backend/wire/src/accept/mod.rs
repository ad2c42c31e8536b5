//! The listening side: a port that serves HTTP, and the upgrade of a request to a link.

mod connections;
mod upgrade;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{Router, serve::Listener};
pub use connections::ConnectionLimits;
use rustix::{
    net::sockopt,
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use tokio::net::{TcpListener, TcpStream, ToSocketAddrs};
use tokio_rustls::TlsAcceptor;
pub use upgrade::{NotAnUpgrade, PendingUpgrade, refusal};

use crate::tls::ServerConfig;

/// How long a connection may be idle before TCP probes its peer.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(30);

/// Each worker takes descriptors in the processes that it links with, and the usual soft limit is 1,024.
pub fn raise_file_limit() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();
}

/// A port that is bound, and accepts no connection until `serve` is called.
pub struct BoundPort {
    pub address: SocketAddr,
    listener: TcpListener,
    tls: Option<ServerConfig>,
}

impl BoundPort {
    /// Binds `address`, and raises the process's limit on open files.
    pub async fn bind(address: impl ToSocketAddrs, tls: Option<ServerConfig>) -> io::Result<Self> {
        let listener = TcpListener::bind(address).await?;
        raise_file_limit();
        Ok(Self { address: listener.local_addr()?, listener, tls })
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// Serves in the background. A peer that reads nothing has at least `stall_timeout` before it is dropped.
    pub fn serve(self, limits: ConnectionLimits, stall_timeout: Duration, router: Router) {
        let Self { mut listener, tls, .. } = self;
        let tls = tls.map(|config| TlsAcceptor::from(Arc::new(config)));
        let limits = Arc::new(limits);
        tokio::spawn(async move {
            loop {
                let permits = limits.reserve().await;
                // Unlike tokio's `accept`, axum's waits and tries again after an error.
                let (socket, _) = Listener::accept(&mut listener).await;
                configure_socket(&socket, KEEPALIVE_IDLE + stall_timeout).ok();
                tokio::spawn(limits.clone().serve(socket, permits, tls.clone(), router.clone()));
            }
        });
    }
}

/// Makes the kernel drop a connection whose peer has vanished, or has read nothing for `stall_timeout`.
fn configure_socket(socket: &TcpStream, stall_timeout: Duration) -> io::Result<()> {
    socket.set_nodelay(true)?;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, KEEPALIVE_IDLE)?;
    sockopt::set_tcp_keepintvl(socket, KEEPALIVE_IDLE / 3)?;
    sockopt::set_tcp_keepcnt(socket, stall_timeout.div_duration_f32(KEEPALIVE_IDLE / 3).min(127.0) as u32)?;
    #[cfg(target_os = "linux")]
    sockopt::set_tcp_user_timeout(socket, stall_timeout.as_millis().min(i32::MAX as u128) as u32)?;
    Ok(())
}
