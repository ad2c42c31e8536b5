//! The processes and threads that work for a run: workers, which compute gradients, and the host of a parameter server
//! that runs apart from `shoal serve`.
//!
//! Start with `tasks.rs`. Its `TaskQueue` is all that the code which computes sees of the run: that code pulls a task,
//! reads its weights, pushes its gradient and answers. `compute/` does so for Shoal's own models, on the rows that
//! `data/` provides. A script holds its own model and optimizer, and `replica/` is its end of the run.
//!
//! `connection.rs` gives the computing code a thread and a queue, and `routes.rs` sends pushes to the right parameter
//! servers. `session.rs` keeps a worker process in its run, and `slice_host/` does the same for a parameter server.

pub mod compute;
mod connection;
mod data;
mod error;
mod lending;
pub mod replica;
mod routes;
mod session;
pub mod slice_host;
mod tasks;

pub use connection::{WorkerConnection, WorkerMain};
pub use data::{DataCache, DataFiles};
pub use error::{Error, ProtocolViolation};
pub use lending::Lender;
pub use session::{DataSource, WorkerProcess, Workload, thread_hello};
pub use tasks::{TaskCancelled, TaskQueue, TaskResult, WarmUp};
