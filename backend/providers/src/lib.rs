//! Starts and stops workers and parameter servers: as threads, as child processes, or as jobs on a cluster.
//!
//! Each way of doing so implements [`shoal_control::Provider`]. The control plane decides when to launch and when to
//! stop, and a provider only carries that out and reports how the launch ended.
//!
//! Start with `registry.rs`, which builds the providers that `config.rs` describes, and then `process.rs`, which is
//! the default provider. For clusters, read `backend.rs` (what a cluster must offer), `cluster.rs` (the logic that all
//! clusters share), and then one of `kubernetes/mod.rs`, `ray.rs`, `slurm/mod.rs` and `spark.rs`.

mod backend;
mod cleanup;
mod cluster;
mod config;
mod error;
mod job_spec;
mod kubernetes;
mod process;
mod ray;
mod registry;
mod server_info;
mod slurm;
mod spark;
mod subprocess;
mod thread;

pub use config::ProvidersConfig;
pub use registry::start_providers;
pub use server_info::{ServerInfo, TlsFiles};
