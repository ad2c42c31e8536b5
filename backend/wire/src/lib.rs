//! Links between the server and its workers: channels in one process, and frames on a socket between two.

mod bridge;
mod buffer;
mod codec;
mod frame;
mod link;
pub mod tls;

use std::sync::Arc;

pub use bridge::bridge;
pub use buffer::{Buffer, Pool};
pub use codec::{Compressor, Expander};
pub use frame::Frame;
pub use link::{Inlet, Link, Outlet, channel};
use shoal_protocol::{FromWorker, ToWorker};

/// The `Upgrade` header of a link's request.
pub const UPGRADE: &str = "shoal-link";

/// Weights are shared and never change, so a straggler cannot read a half-made update.
pub type Down = Frame<ToWorker, Arc<Buffer>>;
pub type Up = Frame<FromWorker, Buffer>;
/// The end of a link that a worker holds.
pub type WorkerLink = Link<Up, Down>;
