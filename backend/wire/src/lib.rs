//! Links between a run, its workers and its parameter servers. Within a process a link is a pair of channels, and
//! between processes it is an HTTP request that is upgraded to a stream of frames.
//!
//! Start with `link`, which is all that a worker's loop sees. `socket` connects a link to a socket in the form that
//! `framing` defines, and `shared_link` does so with the tensors in shared memory. `dial` opens connections, `accept`
//! listens for them, and `tls` configures both. `session` keeps a process in its run: it joins, sends heartbeats,
//! drains and reconnects. `peer` links two workers of a script's run.

pub mod accept;
pub mod dial;
mod framing;
mod heartbeat;
pub mod lending;
mod link;
pub mod peer;
pub mod session;
mod shared_link;
mod socket;
pub mod tls;
mod traffic;

pub use heartbeat::Heartbeat;
pub use link::{Link, LinkReceiver, LinkSender, ParamServerLink, WorkerLink, channel, push_channel};
pub use shared_link::forward_as_guest;
pub use socket::forward;
pub use traffic::Traffic;

/// The value of the `Upgrade` header in a request that opens a link.
pub const UPGRADE: &str = "shoal-link";

/// A future on the path of every frame. Boxing it has it compiled in the crate that makes it, which is fully optimized, and
/// not in the one that awaits it.
pub type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
