//! The two ends of the link between a run and one of its workers or parameter servers.

use shoal_buffers::BufferPool;
use shoal_wire::{LinkReceiver, LinkSender, Traffic, channel};
use tokio_util::sync::CancellationToken;

/// How a worker is connected to the server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    /// A thread of the server sends no heartbeats, and helps with the update while it waits.
    Thread,
    Socket,
}

/// The far end, which a socket's task or a worker's thread holds. Dropping `link` tells the run that its holder is gone.
pub struct Connection<Welcome, Link> {
    pub welcome: Welcome,
    pub link: Link,
    /// The pool for tensors that arrive on a socket.
    pub buffers: BufferPool,
    /// The holder makes this observe that socket.
    pub traffic: Traffic,
}

/// The run's end. Dropping it closes the link.
pub struct PeerLink<Frame> {
    sender: LinkSender<Frame>,
    closed: CancellationToken,
    traffic: Traffic,
}

impl<Frame: Send + 'static> PeerLink<Frame> {
    /// Returns the run's end, and the receiver of what the run sends on it.
    pub fn open() -> (Self, LinkReceiver<Frame>) {
        let (sender, receiver) = channel();
        (Self { sender, closed: receiver.closed(), traffic: Traffic::default() }, receiver)
    }

    pub fn send(&self, frame: impl Into<Frame>) {
        self.sender.send(frame.into());
    }

    /// Returns a token that is cancelled when this end is dropped.
    pub fn closed(&self) -> CancellationToken {
        self.closed.clone()
    }

    pub fn traffic(&self) -> &Traffic {
        &self.traffic
    }
}
