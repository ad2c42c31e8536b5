//! The interface of whatever starts and stops workers and parameter servers. A provider never decides membership.

use std::{collections::BTreeMap, pin::Pin, sync::Arc};

use shoal_protocol::{Device, Invalid, MANUAL_PROVIDER, Role, Spec};
use tokio::sync::oneshot;

use super::{
    handle::RunHandle,
    job::{JobExit, JobStop},
};

/// The server's providers, by name.
pub type Providers = BTreeMap<String, Arc<dyn Provider>>;

pub trait Provider: Send + Sync {
    /// Starts a worker or a parameter server. The future resolves once that is gone.
    fn run(&self, launch: Launch) -> Pin<Box<dyn Future<Output = JobExit> + Send>>;

    /// Whether its jobs run on the server's machine. Any other provider's jobs count as queued until it reports otherwise.
    fn is_local(&self) -> bool {
        true
    }

    fn starts_servers(&self) -> bool {
        true
    }

    /// Returns the most workers that all runs together get from it, if there is such a limit.
    fn slots(&self) -> Option<u32> {
        None
    }

    /// Whether users are offered it now.
    fn is_listed(&self) -> bool {
        true
    }

    /// Whether it starts a program of the operator's, and not one of Shoal's own workers.
    fn has_command(&self) -> bool {
        false
    }
}

pub struct Launch {
    pub run: RunHandle,
    /// What to start, with the id that it must introduce itself with.
    pub role: Role,
    pub device: Device,
    /// The job can exchange this once, after it has started, for that id and the run's ticket.
    pub ticket: String,
    /// This resolves when the run has no more use for the job.
    pub stop: oneshot::Receiver<JobStop>,
}

pub struct ProviderRegistry(Providers);

impl ProviderRegistry {
    pub fn new(providers: Providers) -> Self {
        Self(providers)
    }

    pub fn get(&self, name: &str) -> Option<&Arc<dyn Provider>> {
        self.0.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &dyn Provider)> {
        self.0
            .iter()
            .map(|(name, provider)| (name.as_str(), provider.as_ref()))
            .filter(|(_, each)| each.is_listed())
    }

    pub fn slots(&self, name: &str) -> Option<u32> {
        self.get(name)?.slots()
    }

    pub fn is_local(&self, name: &str) -> bool {
        self.get(name).is_some_and(|provider| provider.is_local())
    }

    /// Returns an error about `field` unless this provider can start workers for this spec.
    pub fn check_starts_workers(&self, field: &str, name: &str, spec: &Spec) -> Result<(), Invalid> {
        let problem = match self.get(name) {
            None => self.cannot_start(name, "workers", |_| true),
            Some(provider) if spec.is_external() && !provider.has_command() => {
                format!(
                    "{name:?} cannot run an `external` model; that takes a provider whose `command` is the script"
                )
            }
            Some(_) => return Ok(()),
        };
        Err(Invalid::new(field, problem))
    }

    pub fn check_starts_servers(&self, name: &str) -> Result<(), Invalid> {
        if name == MANUAL_PROVIDER || self.get(name).is_some_and(|provider| provider.starts_servers()) {
            return Ok(());
        }
        let problem = self.cannot_start(name, "parameter servers", |provider| provider.starts_servers());
        Err(Invalid::new("param_servers.provider", problem))
    }

    fn cannot_start(&self, name: &str, what: &str, is_able: impl Fn(&dyn Provider) -> bool) -> String {
        let able = self.iter().filter(|(_, provider)| is_able(*provider));
        let names = able.map(|(name, _)| name).collect::<Vec<_>>().join(", ");
        format!(
            "the server cannot start {name:?} {what}; it starts {names}, and you start `{MANUAL_PROVIDER}` ones"
        )
    }
}
