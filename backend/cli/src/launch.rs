//! `shoal launch`: its flags. The Python package does the work, since the script needs that package anyway.

use std::{env, ffi::OsString, os::unix::process::CommandExt, path::PathBuf, process::Command};

use anyhow::{Context, ensure};
use clap::{Args, value_parser};
use serde_json::json;
use shoal_wire::peer::AddressOptions;

use crate::environment;

/// Runs the launcher, or says what is missing without a traceback.
const BOOTSTRAP: &str = "import importlib.util, sys
if not importlib.util.find_spec('shoal'):
    sys.exit(f'error: {sys.executable} lacks the package shoal; install it there, or activate the environment that has it')
from shoal._launch import main
main()";

#[derive(Args)]
pub struct LaunchArgs {
    /// How many workers to run [default: one for each GPU, or else 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    workers: Option<u32>,
    /// The server whose run they join. Without it, a server is started for them
    #[arg(long, value_name = "URL", env = "SHOAL_URL", hide_env_values = true)]
    join: Option<String>,
    /// The address of the server that is started [default: a free port on loopback]. With --join, the address on which
    /// the workers listen for each other, each on the next free port [default: SHOAL_LISTEN, or else a free port on the
    /// interface that reaches the server]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// The HOST or HOST:PORT at which other machines' workers reach these, as behind NAT [default: SHOAL_ADVERTISE, or
    /// else the address that they listen on]
    #[arg(long, value_name = "ADDRESS")]
    advertise: Option<String>,
    /// The script, which calls `shoal.join` or `shoal.fit`, and its own arguments
    #[arg(value_name = "SCRIPT [ARG]", required = true, trailing_var_arg = true)]
    script: Vec<OsString>,
}

/// Replaces this process with the launcher, so it returns only an error.
pub fn run(LaunchArgs { workers, join, listen, advertise, script }: LaunchArgs) -> anyhow::Result<()> {
    let path = PathBuf::from(&script[0]);
    ensure!(path.exists(), "there is no script {}", path.display());
    let (server_listen, peer_listen) =
        if join.as_deref().is_some_and(|url| !url.is_empty()) { (None, listen) } else { (listen, None) };
    let or_variable = |flag: Option<String>, name| flag.or_else(|| env::var(name).ok()).unwrap_or_default();
    let peer_listen = or_variable(peer_listen, "SHOAL_LISTEN");
    let advertise = or_variable(advertise, "SHOAL_ADVERTISE");
    AddressOptions::parse(&peer_listen, &advertise)?;

    let python = environment::python();
    let mut command = Command::new(python);
    let flags = json!({"workers": workers, "listen": server_listen.as_deref().unwrap_or("127.0.0.1:0")});
    command.args(["-P", "-c", BOOTSTRAP]).arg(flags.to_string()).args(script);
    command.env("SHOAL_LISTEN", peer_listen).env("SHOAL_ADVERTISE", advertise);
    // The address goes in the environment, since a pasted link may have the token in it.
    command.env("SHOAL_URL", join.unwrap_or_default());
    Err(command.exec()).with_context(|| format!("cannot run {python}"))
}
