//! The address on which a worker listens for its peers, and the one that they are told to dial.

use std::{
    io,
    net::{IpAddr, SocketAddr, TcpListener, ToSocketAddrs},
};

use parking_lot::Mutex;
use url::Url;

use crate::dial::Endpoint;

/// The workers of one machine share their settings, so each takes the first free port from the one that is given.
const PORTS_TRIED: u16 = 64;

#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    #[error("{name} is {text:?}, and must be a host or HOST:PORT, with an IPv6 address in brackets")]
    Malformed { name: &'static str, text: String },
    #[error(
        "SHOAL_ADVERTISE (--advertise) has a port, so SHOAL_LISTEN (--listen) must give the port that it leads to"
    )]
    PortWithoutTarget,
    #[error(
        "cannot listen for peers on {address}: {cause}; set SHOAL_LISTEN (--listen) to an address of this machine"
    )]
    Bind { address: String, cause: io::Error },
    #[error("this machine has no route to the server: {0}")]
    NoRoute(io::Error),
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct HostAndPort {
    /// An IPv6 address has its brackets.
    host: String,
    port: Option<u16>,
}

impl HostAndPort {
    fn parse(name: &'static str, text: &str) -> Result<Self, AddressError> {
        // A parameter server's --advertise takes a URL, so one is accepted here too.
        let authority = text.split_once("://").map_or(text, |(_, rest)| rest).trim_end_matches('/');
        let url = Url::parse(&format!("peer://{authority}")).ok();
        let is_plain = |url: &Url| {
            url[url::Position::BeforeHost..url::Position::AfterPort].eq_ignore_ascii_case(authority)
        };
        let parsed = url.filter(is_plain).and_then(|url| {
            Some(Self { host: url.host_str()?.to_owned(), port: url.port().filter(|port| *port != 0) })
        });
        parsed.ok_or_else(|| AddressError::Malformed { name, text: text.to_owned() })
    }
}

/// What the user has set. Without either, a worker uses a free port on the interface through which it reaches the server.
#[derive(Debug)]
pub struct AddressOptions {
    listen: Option<HostAndPort>,
    advertise: Option<HostAndPort>,
    /// A port that the user has chosen is bound once. The script's child processes inherit it, so it could not be bound again.
    kept: Mutex<Option<(TcpListener, String)>>,
}

impl AddressOptions {
    /// An empty text counts as none.
    pub fn parse(listen: &str, advertise: &str) -> Result<Self, AddressError> {
        let parse = |name, text: &str| (!text.is_empty()).then(|| HostAndPort::parse(name, text)).transpose();
        let listen = parse("SHOAL_LISTEN (--listen)", listen)?;
        let advertise = parse("SHOAL_ADVERTISE (--advertise)", advertise)?;
        let port = |option: &Option<HostAndPort>| option.as_ref().and_then(|address| address.port);
        if port(&advertise).is_some() && port(&listen).is_none() {
            return Err(AddressError::PortWithoutTarget);
        }
        Ok(Self { listen, advertise, kept: Mutex::default() })
    }

    /// Returns the port, and the `HOST:PORT` at which peers should dial it.
    pub fn bind(&self, server: &Endpoint) -> Result<(TcpListener, String), AddressError> {
        let own_host = || server.local_ip().map(host_of).map_err(AddressError::NoRoute);
        let host = self.listen.as_ref().map_or_else(own_host, |listen| Ok(listen.host.clone()))?;
        let first_port = self.listen.as_ref().and_then(|listen| listen.port).unwrap_or_default();
        let failure = |cause| AddressError::Bind { address: format!("{host}:{first_port}"), cause };
        let mut kept = self.kept.lock();
        if let Some((listener, advertised)) = &*kept {
            return Ok((listener.try_clone().map_err(failure)?, advertised.clone()));
        }
        let listener = bind_from(&host, first_port).map_err(failure)?;
        let bound = listener.local_addr().map_err(failure)?;
        let advertised = match &self.advertise {
            Some(HostAndPort { host, port: Some(port) }) => {
                format!("{host}:{}", port.saturating_add(bound.port() - first_port))
            }
            Some(HostAndPort { host, port: None }) => format!("{host}:{}", bound.port()),
            None if bound.ip().is_unspecified() => format!("{}:{}", own_host()?, bound.port()),
            None => bound.to_string(),
        };
        if first_port != 0 {
            *kept = Some((listener.try_clone().map_err(failure)?, advertised.clone()));
        }
        Ok((listener, advertised))
    }

    /// Call this when the worker will not connect again.
    pub fn release_port(&self) {
        self.kept.lock().take();
    }
}

fn host_of(ip: IpAddr) -> String {
    if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() }
}

fn bind_from(host: &str, first_port: u16) -> io::Result<TcpListener> {
    let resolved = format!("{host}:0").to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    let ip = resolved.ok_or(io::ErrorKind::AddrNotAvailable)?.ip();
    let mut attempts =
        (first_port..=first_port.saturating_add(PORTS_TRIED - 1)).map(|port| TcpListener::bind((ip, port)));
    let is_taken =
        |attempt: &io::Result<_>| matches!(attempt, Err(error) if error.kind() == io::ErrorKind::AddrInUse);
    attempts.find(|attempt| !is_taken(attempt)).unwrap_or_else(|| Err(io::ErrorKind::AddrInUse.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn server() -> Endpoint {
        Endpoint::new("http://127.0.0.1:9".parse().unwrap(), String::new(), None).unwrap()
    }

    fn bind(listen: &str, advertise: &str) -> Result<(TcpListener, String), AddressError> {
        AddressOptions::parse(listen, advertise)?.bind(&server())
    }

    #[test]
    fn a_chosen_port_stays_the_same_while_a_child_process_holds_it() {
        let (_, free) = bind("", "").unwrap();
        let options = AddressOptions::parse(&free, "").unwrap();
        let (_inherited, first) = options.bind(&server()).unwrap();
        assert_eq!(options.bind(&server()).unwrap().1, first);
    }

    #[test]
    fn peers_are_told_the_address_towards_the_server_unless_the_user_gives_another() {
        for (listen, advertise, host) in [
            ("", "", "127.0.0.1"),
            ("127.0.0.2:0", "", "127.0.0.2"),
            ("127.0.0.1", "https://Node.example/", "Node.example"),
        ] {
            let (listener, advertised) = bind(listen, advertise).unwrap();
            assert_eq!(advertised, format!("{host}:{}", listener.local_addr().unwrap().port()));
        }
    }

    #[test]
    fn a_taken_port_moves_the_advertised_one_by_as_much() {
        let (_taken, address) = bind("", "").unwrap();
        let first: SocketAddr = address.parse().unwrap();
        let (listener, advertised) = bind(&address, "[2001:db8::1]:5000").unwrap();
        let shift = listener.local_addr().unwrap().port() - first.port();
        assert!(shift > 0 && advertised == format!("[2001:db8::1]:{}", 5000 + shift));
    }

    #[test]
    fn a_setting_that_cannot_work_is_refused_by_its_name() {
        for (listen, advertise, named) in [
            ("::1", "", "SHOAL_LISTEN (--listen) is"),
            (":80", "", "SHOAL_LISTEN (--listen) is"),
            ("a:99999", "", "SHOAL_LISTEN (--listen) is"),
            ("", "user@node", "SHOAL_ADVERTISE (--advertise) is"),
            ("", "node/path", "SHOAL_ADVERTISE (--advertise) is"),
            ("", "node:80", "must give the port"),
            ("192.0.2.1", "", "cannot listen for peers on 192.0.2.1"),
        ] {
            let error = bind(listen, advertise).unwrap_err().to_string();
            assert!(error.contains(named), "{error}");
        }
    }
}
