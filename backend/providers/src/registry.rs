//! Builds the server's providers from its configuration.

use std::{os::unix::fs::MetadataExt, sync::Arc};

use sha2::{Digest, Sha256};
use shoal_control::{Provider, Providers};
use shoal_protocol::{Invalid, THREAD_PROVIDER};
use shoal_wire::dial::Endpoint;

use crate::{
    cluster::ClusterProvider,
    config::{PROCESS, ProviderKind, ProvidersConfig, qualify_field},
    kubernetes::Kubernetes,
    process::ProcessProvider,
    ray::Ray,
    server_info::ServerInfo,
    slurm::Slurm,
    spark::Spark,
    thread::ThreadProvider,
};

/// Returns the configured providers, with `process` and `thread`, which every server has.
///
/// Each cluster's provider starts at once to cancel the jobs that an earlier server left behind. Workers that run as
/// threads use `endpoint` to reach parameter servers.
pub fn start_providers(
    config: ProvidersConfig,
    server: ServerInfo,
    endpoint: Endpoint,
) -> Result<Providers, Invalid> {
    let server = Arc::new(server);
    let mut providers = Providers::new();
    providers.insert(PROCESS.to_owned(), Arc::new(ProcessProvider { server: server.clone(), config: None }));
    providers.insert(
        THREAD_PROVIDER.to_owned(),
        Arc::new(ThreadProvider { state_dir: server.state_dir.clone(), endpoint }),
    );
    for (name, config) in config.providers {
        let tag = job_tag(&server, &name);
        let qualify = |invalid| qualify_field(&name, invalid);
        let server = server.clone();
        let provider: Arc<dyn Provider> = match config.kind {
            ProviderKind::Process => Arc::new(ProcessProvider { server, config: Some(config) }),
            ProviderKind::Kubernetes => {
                ClusterProvider::start(Kubernetes::new(&config, &tag).map_err(qualify)?, tag, config, server)
            }
            ProviderKind::Ray => {
                ClusterProvider::start(Ray::new(&config).map_err(qualify)?, tag, config, server)
            }
            ProviderKind::Slurm => {
                ClusterProvider::start(Slurm::new(&config).map_err(qualify)?, tag, config, server)
            }
            ProviderKind::Spark => ClusterProvider::start(Spark::new(&config, &tag), tag, config, server),
        };
        providers.insert(name, provider);
    }
    Ok(providers)
}

/// Returns the prefix of the names of a provider's jobs, which marks those that it may cancel and delete.
fn job_tag(server: &ServerInfo, provider: &str) -> String {
    // A copy of a folder that has not yet recorded its location has its original's identity, and differs only in this.
    let inode = server.datasets_dir.metadata().map_or(0, |folder| folder.ino());
    let digest = Sha256::digest(format!("{} {inode} {provider}", server.identity));
    format!("shoal-{}", hex::encode(&digest[..5]))
}
