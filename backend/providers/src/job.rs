//! What a configured provider runs for one launch.

use bytesize::ByteSize;
use shoal_control::Launch;
use shoal_protocol::{Device, Role};

use crate::{
    Home,
    config::{Kind, Table},
};

pub const TOKEN: &str = "SHOAL_TOKEN";

pub struct Job {
    /// Unlike any other's, and plain enough for any engine.
    pub name: String,
    /// For people. It holds the run's name, which may be any text.
    pub description: String,
    pub command: Vec<String>,
    /// Without the ticket, which goes in `TOKEN` and never on a command line.
    pub environment: Vec<(&'static str, String)>,
    pub ticket: String,
    pub cpus: u32,
    pub gpus: u32,
    pub memory: Option<ByteSize>,
}

impl Job {
    pub fn new(tag: &str, table: &Table, home: &Home, launch: &Launch) -> Self {
        let Launch { run, role, device, ticket, .. } = launch;
        let (cpus, on_gpu) = (table.cpus.unwrap_or(1), *device == Device::Gpu);
        let (given, arguments) = match role {
            Role::Worker(_) if on_gpu => (&table.command, vec!["worker".into()]),
            Role::Worker(_) => (&table.command, vec!["worker".into(), format!("--threads={cpus}")]),
            Role::Server(_) => (&table.param_server_command, vec!["param-server".into()]),
        };
        let usual =
            [table.program.clone().map_or_else(|| home.program.clone(), |path| vec![path]), arguments]
                .concat();
        let (url, ca) = match table.kind {
            Kind::Process => {
                (&home.url, home.tls.as_ref().map(|(chain, _)| chain.to_string_lossy().into_owned()))
            }
            _ => (table.url.as_ref().unwrap_or(&home.outer_url), table.ca.clone()),
        };
        let mut environment = vec![
            ("SHOAL_URL", url.clone()),
            ("SHOAL_RUN", run.id().to_string()),
            ("SHOAL_DEVICE", if on_gpu { "gpu" } else { "cpu" }.to_owned()),
        ];
        environment.extend(ca.map(|ca| ("SHOAL_CA", ca)));
        let title = run.view().name.unwrap_or_else(|| run.id().to_string());
        Self {
            name: format!("{tag}.{}.{role}.{}", run.id(), hex::encode(rand::random::<[u8; 3]>())),
            description: format!("{role} of {}", title.replace(char::is_control, " ")),
            command: given.clone().unwrap_or(usual),
            environment,
            ticket: ticket.clone(),
            cpus,
            gpus: if on_gpu { table.gpus.unwrap_or(1) } else { 0 },
            memory: table.memory,
        }
    }

    /// For a POSIX shell, which it replaces, so that signals reach the command.
    pub fn shell_line(&self) -> Result<String, String> {
        let quoted =
            |text| shlex::try_quote(text).map_err(|error| format!("its command is unusable: {error}"));
        let settings = self.environment.iter().map(|(name, value)| Ok(format!("{name}={}", quoted(value)?)));
        let settings = settings.collect::<Result<Vec<_>, String>>()?.join(" ");
        let words = self.command.iter().map(|word| quoted(word)).collect::<Result<Vec<_>, _>>()?.join(" ");
        Ok(format!("export {settings}; exec {words}"))
    }
}
