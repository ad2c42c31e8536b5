//! The ways of starting and stopping workers, one module a kind.

mod process;
mod thread;

pub use process::Processes;
pub use thread::Threads;
