//! A script's end of its run. The script's own thread pulls events and moves tensors through a `ReplicaLink`, while a
//! network thread serves the connection, whatever the script is doing.
//!
//! `inbox.rs` is the network thread's side. `connection.rs` has what both threads know of one connection, and
//! `piece.rs` converts between gradients and blocks. `peers/` links the replica with the others.

mod connection;
mod inbox;
mod peers;
mod piece;

use std::{sync::Arc, time::Duration};

pub use connection::Connection;
use inbox::Queued;
pub use inbox::ReplicaInbox;
use parking_lot::Mutex;
pub use piece::Segment;
use shoal_protocol::ToReplica;
use shoal_wire::{peer::AddressOptions, session::ExitReason};
use tokio_util::sync::CancellationToken;

use crate::Error;

pub enum ReplicaEvent {
    Connected,
    Message(ToReplica),
    /// The connection is lost, and the session is trying to make another.
    Cut,
    /// No event follows this one.
    Ended(Result<ExitReason, Error>),
}

pub struct ReplicaLink {
    inbox: Arc<ReplicaInbox>,
    events: flume::Receiver<Queued>,
    /// The connection that the script's latest event came from. A reply must not go out on a later one.
    current: Mutex<Option<Arc<Connection>>>,
}

impl ReplicaLink {
    /// `stop` must be the session's `drain`.
    pub fn new(stop: CancellationToken, addresses: AddressOptions) -> Self {
        let (sender, events) = flume::unbounded();
        Self {
            inbox: Arc::new(ReplicaInbox::new(sender, stop, addresses)),
            events,
            current: Mutex::default(),
        }
    }

    pub fn inbox(&self) -> &Arc<ReplicaInbox> {
        &self.inbox
    }

    /// Returns the next event, or `None` if there is none within `timeout`.
    pub fn next_event(&self, timeout: Duration) -> Option<ReplicaEvent> {
        match self.events.recv_timeout(timeout).ok()? {
            Queued::Connected(connection) => {
                *self.current.lock() = Some(connection);
                Some(ReplicaEvent::Connected)
            }
            Queued::Other(event) => Some(event),
        }
    }

    /// Returns `None` before the first `ReplicaEvent::Connected`.
    pub fn connection(&self) -> Option<Arc<Connection>> {
        self.current.lock().clone()
    }
}
