//! One end of a link, which does not know whether the other is a thread or a socket.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub struct Link<Out, In> {
    pub outlet: Outlet<Out>,
    pub inlet: Inlet<In>,
}

/// Sends without waiting. The other end sees the link close when the last clone is dropped.
pub struct Outlet<T>(Arc<dyn Fn(T) + Send + Sync>);

impl<T> Outlet<T> {
    pub fn from_fn(deliver: impl Fn(T) + Send + Sync + 'static) -> Self {
        Self(Arc::new(deliver))
    }

    /// Sending on a closed link does nothing: the closing is reported on the receiving side.
    pub fn send(&self, item: T) {
        (self.0)(item);
    }
}

impl<T> Clone for Outlet<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

pub struct Inlet<T> {
    queue: flume::Receiver<T>,
    closed: CancellationToken,
}

impl<T> Inlet<T> {
    /// None once the link is closed and everything sent has been received.
    pub fn receive(&self) -> Option<T> {
        self.queue.recv().ok()
    }

    pub async fn receive_async(&self) -> Option<T> {
        self.queue.recv_async().await.ok()
    }

    /// Cancelled when the sender is gone, even if items are still queued.
    pub fn closed(&self) -> CancellationToken {
        self.closed.clone()
    }
}

/// Unbounded, since a worker gets a task only as it answers one or a step ends.
pub fn channel<T: Send + 'static>() -> (Outlet<T>, Inlet<T>) {
    let ((sender, queue), closed) = (flume::unbounded(), CancellationToken::new());
    let open = closed.clone().drop_guard();
    let outlet = Outlet::from_fn(move |item| {
        let _held_until_dropped = &open;
        sender.send(item).ok();
    });
    (outlet, Inlet { queue, closed })
}
