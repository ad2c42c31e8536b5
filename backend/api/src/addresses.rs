//! The addresses by which browsers and workers reach this server.

use std::net::{IpAddr, SocketAddr};

use axum::http::{HeaderMap, header};
use url::Url;

/// What the server knows of its own address.
pub struct PublicAddresses {
    /// The value of `--public-url`: the address that a proxy or a DNS name gives the server.
    pub public_url: Option<Url>,
    /// Either `http` or `https`.
    pub scheme: &'static str,
    /// The address that the server's socket is bound to.
    pub bound: SocketAddr,
}

/// The URL that a worker should join, and who can reach it.
pub(crate) enum JoinUrl {
    /// Other machines can reach it.
    Reachable(String),
    /// Only this machine can reach it, because the server is bound to a loopback address.
    BoundToLoopback(String),
    /// Only this machine can reach it, because the server does not know the name that others would use.
    NameUnknown(String),
}

impl PublicAddresses {
    /// Returns the path of the public URL without a trailing slash. It is empty if there is no public URL.
    pub(crate) fn path_prefix(&self) -> &str {
        self.public_url.as_ref().map_or("", |url| url.path().trim_end_matches('/'))
    }

    /// Returns the public URL without a trailing slash.
    pub fn public_base(&self) -> Option<&str> {
        self.public_url.as_ref().map(|url| url.as_str().trim_end_matches('/'))
    }

    /// Returns the start of a link to the dashboard, for the client that sent these headers.
    pub(crate) fn dashboard_base(&self, headers: &HeaderMap) -> String {
        match (self.public_base(), self.requested_url(headers)) {
            (Some(public), _) => public.to_owned(),
            (None, Some(requested)) => requested.origin().ascii_serialization(),
            (None, None) => self.bound_url(),
        }
    }

    /// Returns the URL for a command that joins a run, for the client that sent these headers.
    pub(crate) fn join_url(&self, headers: &HeaderMap) -> JoinUrl {
        if let Some(public) = self.public_base() {
            return JoinUrl::Reachable(public.to_owned());
        }
        if self.bound.ip().is_loopback() {
            return JoinUrl::BoundToLoopback(self.bound_url());
        }
        if !self.bound.ip().is_unspecified() {
            return JoinUrl::Reachable(self.bound_url());
        }
        match self.requested_url(headers) {
            Some(requested) if !is_local(&requested) => {
                JoinUrl::Reachable(requested.origin().ascii_serialization())
            }
            _ => JoinUrl::NameUnknown(format!("{}://localhost:{}", self.scheme, self.bound.port())),
        }
    }

    fn bound_url(&self) -> String {
        format!("{}://{}", self.scheme, self.bound)
    }

    /// Returns the URL by which a client reached the server, according to its `Host` header.
    fn requested_url(&self, headers: &HeaderMap) -> Option<Url> {
        let host = headers.get(header::HOST)?.to_str().ok()?;
        Url::parse(&format!("{}://{host}", self.scheme)).ok()
    }
}

/// Whether a URL leads to the machine that it is used on.
fn is_local(url: &Url) -> bool {
    let Some(host) = url.host_str() else { return true };
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}
