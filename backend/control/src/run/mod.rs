//! A live run. One thread owns all of its state, and everything else sends that thread inputs through a `RunHandle`.
//!
//! Start with `inbox.rs`, which lists the inputs, and `driver/mod.rs`, which is the thread's loop. The driver routes each
//! input to the engine or to one of these parts, and routes the engine's outputs back:
//!
//! | part | what it owns |
//! |---|---|
//! | `supervisor/` | the workers and parameter servers, and the jobs and resources behind them |
//! | `checkpoints/` | when to checkpoint, and the writing and pruning of the files |
//! | `state_store/` | the saved state of a script's run, and its transfers from and to replicas |
//! | `downloads.rs` | the requests that wait for the run's weights |
//! | `lifecycle.rs` | pausing, stopping and ending; `status.rs` turns that into the state that the run shows |
//! | `recorder/` | the run's public view, its events, its advice and its timeline |
//!
//! `live_run.rs` holds what those parts share, and `ending.rs` has the run's last steps.

mod checkpoints;
pub mod claims;
mod departure_log;
mod downloads;
mod driver;
mod ending;
mod handle;
mod inbox;
mod job;
mod lifecycle;
mod links;
mod live_run;
mod provider;
mod recorder;
mod start;
mod state_store;
mod status;
mod supervisor;
#[cfg(test)]
mod test_runs;

pub use departure_log::{log_server_departure, log_worker_departure};
pub use driver::Driver;
pub use handle::{HeartbeatLink, RunHandle};
pub use inbox::{SuppliedModel, Until};
pub use job::{JobExit, JobProgress, JobStop};
pub use links::{Connection, Transport};
pub use live_run::has_model_already;
pub use provider::{Launch, Provider, ProviderRegistry, Providers};
pub use recorder::{Counters, Recorder};
pub use start::{RunServices, RunStart};
pub use supervisor::truncated;
