//! What providers need to know about the server that they launch processes for.

use std::{net::IpAddr, path::PathBuf};

pub struct ServerInfo {
    /// The program and arguments that start the `shoal` command.
    pub program: Vec<String>,
    /// The URL that processes on the server's machine join.
    pub local_url: String,
    /// The URL that processes on other machines join.
    pub external_url: String,
    /// The address that the server listens on. The parameter servers on its machine listen on it too.
    pub listen_ip: IpAddr,
    /// The server's certificate and key, if it serves HTTPS.
    pub tls: Option<TlsFiles>,
    /// The server's own token. Only child processes that run `shoal` itself are given it.
    pub token: String,
    /// The state folder, from which local workers read data sets in place.
    pub state_dir: PathBuf,
    /// The folder of data sets within the state folder.
    pub datasets_dir: PathBuf,
    /// A random name of the state folder. It stays the same after a restart, unless the folder has been moved.
    pub identity: String,
}

/// The PEM files that a port serves HTTPS with.
pub struct TlsFiles {
    pub certificate_chain: PathBuf,
    pub private_key: PathBuf,
}
