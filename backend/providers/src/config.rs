//! The `[providers.NAME]` tables of the server's configuration.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use bytesize::ByteSize;
use serde::Deserialize;
use shoal_protocol::{
    EMBEDDED_PROVIDER, Invalid, MANUAL_PROVIDER, SHARED_PROVIDER, THREAD_PROVIDER, check_range,
};

/// The name of the built-in provider that starts child processes.
pub const PROCESS: &str = "process";

/// The part of the configuration file that describes providers.
#[derive(Default, Deserialize)]
pub struct ProvidersConfig {
    #[serde(default)]
    pub(crate) providers: BTreeMap<String, ProviderConfig>,
}

/// A table's `type`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProviderKind {
    #[default]
    Process,
    Kubernetes,
    Ray,
    Slurm,
    Spark,
}

/// One `[providers.NAME]` table. The manual's page on clusters explains the keys.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProviderConfig {
    #[serde(rename = "type")]
    pub kind: ProviderKind,
    pub slots: Option<u32>,
    pub command: Option<Vec<String>>,
    pub param_server_command: Option<Vec<String>>,
    pub program: Option<String>,
    pub url: Option<String>,
    pub ca: Option<String>,
    pub cpus: Option<u32>,
    pub gpus: Option<u32>,
    pub memory: Option<ByteSize>,
    #[serde(default, with = "humantime_serde")]
    pub poll: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    pub queue_timeout: Option<Duration>,
    pub image: Option<String>,
    pub namespace: Option<String>,
    pub context: Option<String>,
    pub gpu_resource: Option<String>,
    pub template: Option<serde_json::Value>,
    pub address: Option<String>,
    pub address_ca: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub partition: Option<String>,
    pub time: Option<String>,
    pub options: Option<Vec<String>>,
    #[serde(default, with = "humantime_serde")]
    pub drain_before: Option<Duration>,
    pub master: Option<String>,
    pub python: Option<PathBuf>,
    pub conf: Option<BTreeMap<String, String>>,
}

/// Whether a key may be given for a table's `type`.
#[derive(Clone, Copy)]
enum KeyUse {
    Required,
    Optional,
    Forbidden,
}

impl KeyUse {
    fn check(self, key: &str, is_given: bool) -> Result<(), Invalid> {
        match self {
            Self::Forbidden if is_given => Err(Invalid::new(key, "is not a key of this `type`")),
            Self::Required if !is_given => Err(Invalid::new(key, "is required for this `type`")),
            _ => Ok(()),
        }
    }
}

impl ProviderConfig {
    /// Checks that the table has the keys that its `type` needs, and none of another type.
    fn check_keys(&self) -> Result<(), Invalid> {
        use KeyUse::{Forbidden, Optional, Required};
        use ProviderKind::{Kubernetes, Process, Ray, Slurm, Spark};

        let only_for = |kind, key_use| if self.kind == kind { key_use } else { Forbidden };
        let command = if self.kind == Process { Required } else { Optional };
        let for_clusters = if self.kind == Process { Forbidden } else { Optional };
        command.check("command", self.command.is_some())?;
        for_clusters.check("param_server_command", self.param_server_command.is_some())?;
        for_clusters.check("program", self.program.is_some())?;
        for_clusters.check("url", self.url.is_some())?;
        for_clusters.check("ca", self.ca.is_some())?;
        for_clusters.check("cpus", self.cpus.is_some())?;
        for_clusters.check("gpus", self.gpus.is_some())?;
        for_clusters.check("memory", self.memory.is_some())?;
        for_clusters.check("poll", self.poll.is_some())?;
        for_clusters.check("queue_timeout", self.queue_timeout.is_some())?;
        only_for(Kubernetes, Required).check("image", self.image.is_some())?;
        only_for(Kubernetes, Optional).check("namespace", self.namespace.is_some())?;
        only_for(Kubernetes, Optional).check("context", self.context.is_some())?;
        only_for(Kubernetes, Optional).check("gpu_resource", self.gpu_resource.is_some())?;
        only_for(Kubernetes, Optional).check("template", self.template.is_some())?;
        only_for(Ray, Required).check("address", self.address.is_some())?;
        only_for(Ray, Optional).check("address_ca", self.address_ca.is_some())?;
        only_for(Ray, Optional).check("token_file", self.token_file.is_some())?;
        only_for(Slurm, Optional).check("partition", self.partition.is_some())?;
        only_for(Slurm, Optional).check("time", self.time.is_some())?;
        only_for(Slurm, Optional).check("options", self.options.is_some())?;
        only_for(Slurm, Optional).check("drain_before", self.drain_before.is_some())?;
        only_for(Spark, Required).check("master", self.master.is_some())?;
        only_for(Spark, Optional).check("python", self.python.is_some())?;
        only_for(Spark, Optional).check("conf", self.conf.is_some())
    }

    /// Checks the keys and their values. An error's field is relative to the table.
    fn check(&self) -> Result<(), Invalid> {
        self.check_keys()?;
        for (key, command) in
            [("command", &self.command), ("param_server_command", &self.param_server_command)]
        {
            if command.as_ref().is_some_and(Vec::is_empty) {
                return Err(Invalid::new(key, "must list a program and its arguments"));
            }
        }
        for (key, text) in [("url", &self.url), ("address", &self.address)] {
            let is_http =
                |text| url::Url::parse(text).is_ok_and(|url| ["http", "https"].contains(&url.scheme()));
            if !text.as_deref().is_none_or(is_http) {
                return Err(Invalid::new(key, "must start with http:// or https://"));
            }
        }
        for (key, count) in [("cpus", self.cpus), ("gpus", self.gpus)] {
            if let Some(count) = count {
                check_range(key, count, 1..=1024)?;
            }
        }
        if let Some(slots) = self.slots {
            check_range("slots", slots, 1..=1_000_000)?;
        }
        if let Some(memory) = self.memory {
            check_range("memory", memory, ByteSize::mib(1)..=ByteSize::pib(1))?;
        }
        if let Some(poll) = self.poll {
            check_range("poll", poll, Duration::from_millis(50)..=Duration::from_secs(300))?;
        }
        Ok(())
    }
}

impl ProvidersConfig {
    /// Checks the name and the table of each provider.
    pub fn check(&self) -> Result<(), Invalid> {
        self.providers.iter().try_for_each(|(name, config)| {
            if [THREAD_PROVIDER, PROCESS, MANUAL_PROVIDER, EMBEDDED_PROVIDER, SHARED_PROVIDER, ""]
                .contains(&name.as_str())
            {
                return Err(Invalid::new(&format!("providers.{name}"), "that name is taken"));
            }
            config.check().map_err(|invalid| qualify_field(name, invalid))
        })
    }
}

/// Puts `providers.NAME.` before the field of an error in that table.
pub fn qualify_field(name: &str, Invalid { field, problem }: Invalid) -> Invalid {
    Invalid::new(&format!("providers.{name}.{}", field.unwrap_or_default()), problem)
}
