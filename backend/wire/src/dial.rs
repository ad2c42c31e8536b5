//! The dialling side: HTTP requests to `shoal serve` or to a parameter server, and their upgrade to links.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    path::PathBuf,
    time::Duration,
};

use reqwest::{Client, ClientBuilder, Method, RequestBuilder, Response, StatusCode, header};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::timeout;
use url::{Host, Url};

use crate::{UPGRADE, framing::read_message, tls};

/// How long to wait for a connection, for a response's headers, and for each part of a download.
const TIMEOUT: Duration = Duration::from_secs(15);

pub type Socket = reqwest::Upgraded;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("the server refused ({status}): {detail}")]
    Refused { status: u16, detail: String },
    #[error("gave up reconnecting after {0:?}: {1}")]
    GaveUp(Duration, Box<Error>),
    #[error("the server is gone, or has evicted this process")]
    Disconnected,
}

/// A server's address, with the token to present to it and the certificates to trust.
#[derive(Clone)]
pub struct Endpoint {
    url: Url,
    pub token: String,
    ca: Option<PathBuf>,
    client: Client,
}

pub struct PartialDownload {
    /// The byte of the file at which the response's body starts.
    pub start: u64,
    pub response: Response,
}

#[derive(Deserialize)]
struct ProblemBody {
    detail: String,
}

/// Returns the text of the innermost source of `error`.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

impl Endpoint {
    /// Over HTTPS, the endpoint trusts the certificates in the file `ca`, or else the system's.
    pub fn new(url: Url, token: String, ca: Option<PathBuf>) -> Result<Self, tls::Error> {
        Self::build(Client::builder().read_timeout(TIMEOUT), url, token, ca)
    }

    /// Makes an endpoint for requests that may take long, such as a large upload. They fail only if the peer vanishes.
    pub fn without_read_timeout(url: Url, token: String, ca: Option<PathBuf>) -> Result<Self, tls::Error> {
        Self::build(Client::builder().connect_timeout(TIMEOUT).tcp_keepalive(TIMEOUT), url, token, ca)
    }

    fn build(
        client: ClientBuilder,
        mut url: Url,
        token: String,
        ca: Option<PathBuf>,
    ) -> Result<Self, tls::Error> {
        // Errors show the address, and a user may have put the token in it.
        url.set_username("").and(url.set_password(None)).ok();
        let tls = tls::client_for(&url, ca.as_deref())?;
        let client = client.no_proxy().pool_max_idle_per_host(0).tls_backend_preconfigured(tls);
        Ok(Self {
            url,
            token,
            ca,
            client: client.build().expect("these settings need nothing from the system"),
        })
    }

    /// Makes the endpoint of a parameter server, which is trusted as this one is. The host 0.0.0.0 in `address` stands
    /// for this endpoint's host.
    pub fn param_server(&self, address: &str, ticket: String) -> Result<Self, Error> {
        let unreachable = |cause: String| Error::Unreachable { address: address.to_owned(), cause };
        let mut url = Url::parse(address).map_err(|error| unreachable(error.to_string()))?;
        if matches!(url.host(), Some(Host::Ipv4(host)) if host.is_unspecified()) {
            url.set_host(self.url.host_str()).map_err(|error| unreachable(error.to_string()))?;
        }
        Self::new(url, ticket, self.ca.clone()).map_err(|error| unreachable(error.to_string()))
    }

    /// Wraps a network error in one that names this server.
    pub fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let hint =
            if tls::is_untrusted_certificate(error) { "; give it, or its authority, as --ca" } else { "" };
        Error::Unreachable { address: self.base(), cause: root_cause(error) + hint }
    }

    pub fn is_loopback(&self) -> bool {
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
    }

    pub fn has_tls(&self) -> bool {
        self.url.scheme() == "https"
    }

    /// Returns this machine's address on the route to the server. Connecting a UDP socket sends nothing.
    pub fn local_ip(&self) -> io::Result<IpAddr> {
        let route = |server: SocketAddr| {
            let any: IpAddr =
                if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
            let socket = UdpSocket::bind((any, 0))?;
            socket.connect(server).and_then(|()| socket.local_addr())
        };
        let routes = self.url.socket_addrs(|| None)?.into_iter().filter_map(|server| route(server).ok());
        let local = routes.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NetworkUnreachable)?;
        Ok(local.ip())
    }

    /// Returns the address without its query and fragment, since the dashboard's link holds the token there.
    pub fn base(&self) -> String {
        self.url[..url::Position::AfterPath].trim_end_matches('/').to_owned()
    }

    /// Starts an authenticated request for a route under `/api/v1`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/api/v1/{path}", self.base())).bearer_auth(&self.token)
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    /// Sends a request. An error status becomes `Error::Refused`.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        let status = response.status();
        if status.is_success() || status.is_informational() {
            return Ok(response);
        }
        let detail = response.json().await.map(|problem: ProblemBody| problem.detail);
        let detail = detail.unwrap_or_else(|_| format!("{} does not answer as a Shoal server", self.base()));
        Err(Error::Refused { status: status.as_u16(), detail })
    }

    /// Opens a route as a raw socket.
    pub async fn upgrade(&self, path: &str, query: &impl Serialize) -> Result<Socket, Error> {
        let request = self.get(path).query(query);
        let request = request.header(header::CONNECTION, "upgrade").header(header::UPGRADE, UPGRADE);
        self.send(request).await?.upgrade().await.map_err(|error| self.unreachable(&error))
    }

    /// Opens a link, and reads the welcome that comes first on it.
    pub async fn join<Welcome: DeserializeOwned>(
        &self,
        path: &str,
        hello: &impl Serialize,
    ) -> Result<(Welcome, Socket), Error> {
        let mut socket = self.upgrade(path, hello).await?;
        let welcome = timeout(TIMEOUT, read_message(&mut socket)).await.map_err(io::Error::from).flatten();
        Ok((welcome.map_err(|error| self.unreachable(&error))?, socket))
    }

    /// Asks for a data set's file from the byte `start` on. The server may send the whole file instead.
    pub async fn download(&self, route: &str, start: u64) -> Result<PartialDownload, Error> {
        let mut request = self.get(route);
        if start > 0 {
            request = request.header(header::RANGE, format!("bytes={start}-"));
        }
        let response = self.send(request).await?;
        let start = if response.status() == StatusCode::PARTIAL_CONTENT { start } else { 0 };
        Ok(PartialDownload { start, response })
    }
}
