//! The command, environment and resources that a configured provider runs one launch with.

use bytesize::ByteSize;
use shoal_control::Launch;
use shoal_protocol::{Device, Role};

use crate::{
    config::{ProviderConfig, ProviderKind},
    error::ClusterError,
    server_info::ServerInfo,
};

/// The environment variable from which a launched process reads its token.
pub const TOKEN_VARIABLE: &str = "SHOAL_TOKEN";
/// The number of random bytes at the end of a job's name.
const SUFFIX_BYTES: usize = 3;

pub struct JobSpec {
    /// A unique name, made only of characters that every scheduler accepts.
    pub name: String,
    pub run: String,
    pub role: String,
    /// A description for people. It includes the run's name, which may be any text.
    pub description: String,
    pub command: Vec<String>,
    /// The environment variables, except the ticket.
    pub environment: Vec<(&'static str, String)>,
    /// The launch ticket. It is passed in `TOKEN_VARIABLE`, and never on a command line.
    pub ticket: String,
    pub cpus: u32,
    pub gpus: u32,
    pub memory: Option<ByteSize>,
}

impl JobSpec {
    /// Describes the job for a launch. Its name starts with `tag`.
    pub fn new(tag: &str, config: &ProviderConfig, server: &ServerInfo, launch: &Launch) -> Self {
        let Launch { run, role, device, ticket, .. } = launch;
        let cpus = config.cpus.unwrap_or(1);
        let on_gpu = *device == Device::Gpu;
        let (custom_command, arguments) = match role {
            Role::Worker(_) if on_gpu => (&config.command, vec!["worker".into()]),
            Role::Worker(_) => (&config.command, vec!["worker".into(), format!("--threads={cpus}")]),
            Role::Server(_) => (&config.param_server_command, vec!["param-server".into()]),
        };
        let program = match &config.program {
            Some(path) => vec![path.clone()],
            None if config.kind == ProviderKind::Kubernetes => vec!["shoal".to_owned()],
            None => server.program.clone(),
        };
        let default_command = [program, arguments].concat();
        let (url, ca) = match config.kind {
            ProviderKind::Process => (
                &server.local_url,
                server.tls.as_ref().map(|tls| tls.certificate_chain.to_string_lossy().into_owned()),
            ),
            _ => (config.url.as_ref().unwrap_or(&server.external_url), config.ca.clone()),
        };
        let mut environment = vec![
            // The fragment is cut off, because a pasted dashboard link has the token there and schedulers display a
            // job's command.
            ("SHOAL_URL", url.split('#').next().unwrap_or_default().to_owned()),
            ("SHOAL_RUN", run.id().to_string()),
            ("SHOAL_DEVICE", if on_gpu { "gpu" } else { "cpu" }.to_owned()),
        ];
        environment.extend(ca.map(|ca| ("SHOAL_CA", ca)));
        let title = run.view().name.unwrap_or_else(|| run.id().to_string());
        Self {
            name: format!("{tag}.{}.{role}.{}", run.id(), hex::encode(rand::random::<[u8; SUFFIX_BYTES]>())),
            run: run.id().to_string(),
            role: role.to_string(),
            description: format!("{role} of {}", title.replace(char::is_control, " ")),
            command: custom_command.clone().unwrap_or(default_command),
            environment,
            ticket: ticket.clone(),
            cpus,
            gpus: if on_gpu { config.gpus.unwrap_or(1) } else { 0 },
            memory: config.memory,
        }
    }

    /// Whether `new` could have made this name from this tag.
    pub fn has_tag(tag: &str, name: &str) -> bool {
        let Some((head, suffix)) = name.rsplit_once('.') else { return false };
        let starts_with_tag = head.strip_prefix(tag).is_some_and(|rest| rest.starts_with('.'));
        starts_with_tag && hex::decode(suffix).is_ok_and(|bytes| bytes.len() == SUFFIX_BYTES)
    }

    /// Returns the job as a line for a POSIX shell. The command replaces the shell, so that signals reach it.
    pub fn shell_command(&self) -> Result<String, ClusterError> {
        let mut line = "export".to_owned();
        for (name, value) in &self.environment {
            line += &format!(" {name}={}", shlex::try_quote(value)?);
        }
        Ok(format!("{line}; exec {}", shlex::try_join(self.command.iter().map(String::as_str))?))
    }
}
