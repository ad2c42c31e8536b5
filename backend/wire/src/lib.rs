//! Links between the coordinator, workers and parameter servers: channels in one process, and frames on a socket between two.

mod bridge;
mod buffer;
mod codec;
pub mod dial;
mod frame;
mod link;
pub mod tls;

use std::sync::Arc;

pub use bridge::bridge;
pub use buffer::{Buffer, Pool};
pub use codec::{Compressor, expand};
pub use frame::Frame;
pub use link::{Inlet, Link, Outlet, channel, ranked_channel};
use shoal_protocol::{FromServer, FromWorker, ToServer, ToWorker};

/// The `Upgrade` header of a link's request.
pub const UPGRADE: &str = "shoal-link";

/// Weights are shared and never change, so a straggler cannot read a half-made update.
pub type Down = Frame<ToWorker, Arc<Buffer>>;
pub type Up = Frame<FromWorker, Buffer>;
/// The end of a link that a worker holds.
pub type WorkerLink = Link<Up, Down>;

pub type Order = Frame<ToServer, Buffer>;
pub type Report = Frame<FromServer, Buffer>;
/// The end of its link to the coordinator that a parameter server holds.
pub type ServerLink = Link<Report, Order>;

/// A worker's frames on their way to a socket. Blocks near the input go first.
pub fn pushes() -> (Outlet<Up>, Inlet<Up>) {
    ranked_channel(
        |frame| if let FromWorker::Push { block, .. } = frame.message { Some(block) } else { None },
    )
}
