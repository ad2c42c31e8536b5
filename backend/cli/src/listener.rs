//! The flags that say where to listen and whether to use TLS, and the binding of that port.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
};

use anyhow::Context;
use shoal_control::Settings;
use shoal_wire::{
    accept::{BoundPort, ConnectionLimits},
    tls,
};

const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";

/// What to do when no address was given and the default one is taken.
#[derive(PartialEq)]
pub enum IfPortTaken {
    Fail,
    PickAnother,
}

#[derive(Default, clap::Args)]
pub struct TlsArgs {
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl TlsArgs {
    /// Returns the certificate chain and the private key, if they were given.
    pub fn files(&self) -> Option<(&PathBuf, &PathBuf)> {
        self.tls_cert.as_ref().zip(self.tls_key.as_ref())
    }
}

/// Binds `address`, or else the default one.
pub async fn listen(
    address: Option<&str>,
    if_taken: IfPortTaken,
    tls: &TlsArgs,
) -> anyhow::Result<BoundPort> {
    let tls = tls.files().map(|(chain, key)| tls::server(chain, key)).transpose()?;
    let requested = address.unwrap_or(DEFAULT_ADDRESS);
    let may_pick_another = address.is_none() && if_taken == IfPortTaken::PickAnother;
    let port = match BoundPort::bind(requested, tls.clone()).await {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse && may_pick_another => {
            BoundPort::bind((Ipv4Addr::LOCALHOST, 0), tls.clone()).await
        }
        outcome => outcome,
    };
    let port = port.with_context(|| format!("cannot listen on {requested} (--listen)"))?;
    if tls.is_none() && !port.address.ip().is_loopback() {
        tracing::warn!(
            "{} is served without TLS, so the token and the data cross the network unencrypted; give --tls-cert and --tls-key",
            port.address
        );
    }
    Ok(port)
}

pub fn connection_limits(settings: &Settings) -> ConnectionLimits {
    ConnectionLimits::new(settings.limits.connections, settings.timeouts.headers)
}

/// Returns an address at which this machine can reach a listener that is bound to `address`.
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
