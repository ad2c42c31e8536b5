//! `shoal serve`: opens the state folder, starts the providers and the control plane, and serves until it is told to
//! stop.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use shoal_api::PublicAddresses;
use shoal_control::{Control, Keys, Settings};
use shoal_providers::{ProvidersConfig, ServerInfo, TlsFiles, start_providers};
use shoal_store::{StateDir, Store, write_atomically};
use shoal_wire::dial::Endpoint;
use tokio::time::timeout;
use url::Url;

use crate::{
    console::print_line,
    environment::{optional_token, program},
    listener::{self, IfPortTaken, TlsArgs},
    signals::{StopSignals, stdin_closed},
};

const SECRET_BYTES: usize = 24;
/// How long a shutdown may take to checkpoint the runs and write their history.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(25);

#[derive(Default, clap::Args)]
pub struct ServeArgs {
    /// The address to serve on; port 0 picks a free one [default: 127.0.0.1:7420]
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Option<String>,
    /// Where data sets, runs and the token are kept [default: `shoal` in the user's data folder]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// A TOML file of timeouts, limits and providers
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The address by which others reach the server, such as https://example.org/shoal behind a proxy
    #[arg(long, value_name = "URL", value_parser = parse_public_url)]
    pub public_url: Option<Url>,
    /// Shut down when standard input closes, as it does when the script that started the server ends.
    #[arg(long, hide = true)]
    pub lifeline: bool,
    #[command(flatten)]
    pub tls: TlsArgs,
}

/// A server that runs in this process. `shoal demo` and `shoal train` start one too.
pub struct LocalServer {
    pub control: Arc<Control>,
    /// The URL for processes on this machine.
    pub local_url: String,
    /// The URL for links that are printed: `--public-url`, or else `local_url`.
    pub public_url: String,
    /// The URL for workers on other machines.
    pub external_url: String,
    pub token: String,
    /// Whether the token came from `SHOAL_TOKEN`, and not from the state folder.
    is_token_given: bool,
    signals: StopSignals,
    lifeline: bool,
}

pub async fn run(args: ServeArgs) -> anyhow::Result<()> {
    let server = LocalServer::start(args, IfPortTaken::Fail).await?;
    print_line(format_args!("Shoal is serving at {}/{}", server.public_url, server.token_suffix('#')));
    server.serve_until_stopped().await
}

impl LocalServer {
    /// Starts the server, which resumes the runs in its state folder and then serves in the background.
    pub async fn start(args: ServeArgs, if_taken: IfPortTaken) -> anyhow::Result<Self> {
        let signals = StopSignals::catch()?;
        let (settings, providers_config) =
            args.config.as_deref().map(read_settings).transpose()?.unwrap_or_default();
        let root = args.state_dir.or_else(|| Some(dirs::data_dir()?.join("shoal")));
        let folder = StateDir::open(&root.context("this user has no data folder; give --state-dir")?)?;
        let given_token = optional_token()?;
        let is_token_given = given_token.is_some();
        let token = given_token.map_or_else(|| load_or_create_token(&folder), Ok)?;
        let port = listener::listen(args.listen.as_deref(), if_taken, &args.tls).await?;
        let local_url = format!("{}://{}", port.scheme(), listener::dialable(port.address));
        // Child processes get copies, since the files may be renewed while this server still presents the old ones.
        let copy = |file, name| {
            let copy = folder.temporary(name);
            fs::copy(file, &copy).map(|_| copy)
        };
        let tls = match args.tls.files() {
            Some((chain, key)) => Some(TlsFiles {
                certificate_chain: copy(chain, "certificate.pem")?,
                private_key: copy(key, "key.pem")?,
            }),
            None => None,
        };

        let ca = tls.as_ref().map(|tls| tls.certificate_chain.clone());
        let endpoint = Endpoint::new(local_url.parse()?, token.clone(), ca)?;
        let addresses =
            PublicAddresses { public_url: args.public_url, scheme: port.scheme(), bound: port.address };
        let public_url = addresses.public_base().unwrap_or(&local_url).to_owned();
        let external_url = if addresses.public_base().is_none() && port.address.ip().is_unspecified() {
            format!("{}://{}:{}", port.scheme(), shoal_hardware::host_name(), port.address.port())
        } else {
            public_url.clone()
        };
        let server_info = ServerInfo {
            program: program()?,
            local_url: local_url.clone(),
            external_url: external_url.clone(),
            listen_ip: port.address.ip(),
            tls,
            token: token.clone(),
            state_dir: folder.root().to_owned(),
            datasets_dir: folder.datasets(),
            identity: folder.load_identity(shoal_hardware::host_name())?,
        };
        let providers = start_providers(providers_config, server_info, endpoint)?;
        let stall_timeout = settings.timeouts.eviction.max(settings.timeouts.subscriber);
        let control =
            Control::start(Store::open(folder).await?, settings, Keys::new(token.clone()), providers).await?;
        port.serve(
            listener::connection_limits(control.settings()),
            stall_timeout,
            shoal_api::router(control.clone(), addresses),
        );
        Ok(Self {
            control,
            local_url,
            public_url,
            external_url,
            token,
            is_token_given,
            signals,
            lifeline: args.lifeline,
        })
    }

    /// Returns `separator` and the token, to end a link's fragment, which a browser never sends to a server. It is
    /// empty if the user gave the token, so that theirs is never copied into a log.
    pub fn token_suffix(&self, separator: char) -> String {
        if self.is_token_given {
            return String::new();
        }
        let encoded: String = url::form_urlencoded::byte_serialize(self.token.as_bytes()).collect();
        format!("{separator}token={encoded}")
    }

    pub async fn serve_until_stopped(mut self) -> anyhow::Result<()> {
        tokio::select! {
            () = self.signals.any() => {}
            () = stdin_closed(), if self.lifeline => {}
        }
        tracing::info!("shutting down; runs that have not ended go on at the next start");
        self.shut_down().await
    }

    /// Checkpoints the runs and closes the store, unless that takes too long or Ctrl-C interrupts it.
    pub async fn shut_down(mut self) -> anyhow::Result<()> {
        tokio::select! {
            closed = timeout(SHUTDOWN_TIMEOUT, self.control.shut_down()) => closed.ok().with_context(|| {
                let cause = self.control.history.write_failure().map_or("the disk is slow".to_owned(), |failure| failure.to_string());
                format!("the last steps were not stored within {SHUTDOWN_TIMEOUT:?} ({cause}); the next start repeats them")
            }),
            () = self.signals.interrupt() => bail!("interrupted; the next start repeats the steps since the last checkpoint"),
        }
    }
}

fn parse_public_url(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.context("it must start with http:// or https://")?;
    let is_plain = url.query().is_none()
        && url.fragment().is_none()
        && url.username().is_empty()
        && url.password().is_none();
    anyhow::ensure!(is_plain, "it may have a host, a port and a path, and nothing else");
    Ok(url)
}

/// Reads and checks the file of `--config`.
fn read_settings(path: &Path) -> anyhow::Result<(Settings, ProvidersConfig)> {
    let read = || {
        let text = fs::read_to_string(path)?;
        let settings: Settings = toml::from_str(&text)?;
        let providers: ProvidersConfig = toml::from_str(&text)?;
        settings.check()?;
        providers.check()?;
        anyhow::Ok((settings, providers))
    };
    read().with_context(|| format!("cannot use the configuration {}", path.display()))
}

/// Returns the random token in the state folder. The first start creates it.
fn load_or_create_token(folder: &StateDir) -> anyhow::Result<String> {
    let path = &folder.token();
    if !path.exists() {
        let fresh = hex::encode(rand::random::<[u8; SECRET_BYTES]>());
        write_atomically(&folder.scratch(), path, |out| writeln!(out, "{fresh}"))?;
    }
    let secret = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    anyhow::ensure!(!secret.trim().is_empty(), "{} is empty; delete it to get a new one", path.display());
    let has_generated_form = secret.trim().len() == 2 * SECRET_BYTES && hex::decode(secret.trim()).is_ok();
    anyhow::ensure!(
        has_generated_form || folder.has_database(),
        "{} is there already, and Shoal did not make it; choose another folder with --state-dir",
        path.display()
    );
    fs::set_permissions(path, fs::Permissions::from_mode(0o600)).ok();
    Ok(secret.trim().to_owned())
}
