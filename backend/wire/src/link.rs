//! One end of a link, which does not know whether the other is a thread or a socket.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::crew::{Crew, Member, receive_soon};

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

    /// Calls `end` when the last clone is dropped.
    pub fn with_end(
        deliver: impl Fn(T) + Send + Sync + 'static,
        end: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        struct OnDrop<End: Fn()>(End);
        impl<End: Fn()> Drop for OnDrop<End> {
            fn drop(&mut self) {
                (self.0)();
            }
        }
        let end = OnDrop(end);
        Self::from_fn(move |item| {
            let _held_until_dropped = &end;
            deliver(item);
        })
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

/// What waits to be received, by the unranked items before it, its rank, and its arrival.
struct Waiting<T> {
    items: BTreeMap<(u64, usize, u64), T>,
    unranked: u64,
    arrivals: u64,
}

pub struct Inlet<T> {
    waiting: Arc<Mutex<Waiting<T>>>,
    /// Rings once for each item that cannot wait, and for each call of its crew.
    bell: flume::Receiver<()>,
    rope: flume::WeakSender<()>,
    closed: CancellationToken,
    member: Option<Member>,
}

impl<T> Inlet<T> {
    /// A thread that waits in `receive` will do the crew's chores meanwhile.
    pub fn helping(self, crew: &Crew) -> Self {
        Self { member: Some(crew.enlist(self.rope.clone())), ..self }
    }

    /// None once the link is closed and everything sent has been received.
    pub fn receive(&self) -> Option<T> {
        let Some(member) = &self.member else { return self.bell.recv().ok().and_then(|()| self.first()) };
        loop {
            match receive_soon(&self.bell).map(|()| self.first())? {
                None => member.help(),
                item => return item,
            }
        }
    }

    pub async fn receive_async(&self) -> Option<T> {
        loop {
            if let Some(item) = self.try_receive() {
                return Some(item);
            }
            if self.bell.recv_async().await.is_err() {
                return self.first();
            }
        }
    }

    /// An item that is already waiting. Not for an inlet on which `receive` is used too.
    pub fn try_receive(&self) -> Option<T> {
        self.first().inspect(|_| _ = self.bell.try_recv())
    }

    fn first(&self) -> Option<T> {
        self.waiting.lock().items.pop_first().map(|(_, item)| item)
    }

    /// Cancelled when the sender is gone, even if items are still queued.
    pub fn closed(&self) -> CancellationToken {
        self.closed.clone()
    }
}

/// Unbounded, since a worker gets a task only as it answers one or a step ends.
pub fn channel<T: Send + 'static>() -> (Outlet<T>, Inlet<T>) {
    ranked_channel(|_| None, |_| false)
}

/// An item overtakes those of a higher rank that are still waiting. Nothing overtakes an item that has no
/// rank, and such an item overtakes nothing. One that `can_wait` wakes nobody, and is only for `receive_async`.
pub fn ranked_channel<T: Send + 'static>(
    rank: fn(&T) -> Option<usize>,
    can_wait: fn(&T) -> bool,
) -> (Outlet<T>, Inlet<T>) {
    let ((ring, bell), closed) = (flume::unbounded(), CancellationToken::new());
    let waiting = Arc::new(Mutex::new(Waiting { items: BTreeMap::new(), unranked: 0, arrivals: 0 }));
    let (closing, queue) = (closed.clone(), Arc::downgrade(&waiting));
    let rope = ring.downgrade();
    let deliver = move |item| {
        let Some(queue) = queue.upgrade() else { return };
        let (rank, can_wait, mut queue) = (rank(&item), can_wait(&item), queue.lock());
        let place = (queue.unranked, rank.unwrap_or(usize::MAX), queue.arrivals);
        queue.items.insert(place, item);
        queue.unranked += u64::from(rank.is_none());
        queue.arrivals += 1;
        drop(queue);
        if !can_wait {
            ring.send(()).ok();
        }
    };
    (Outlet::with_end(deliver, move || closing.cancel()), Inlet { waiting, bell, rope, closed, member: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_near_the_input_overtakes_others_but_not_the_answer_before_it() {
        let (outlet, inlet) = ranked_channel(|block: &Option<usize>| *block, |_| false);
        [Some(7), Some(5), Some(6)].into_iter().for_each(|block| outlet.send(block));
        assert_eq!(inlet.receive(), Some(Some(5)));
        [Some(0), None, Some(3), Some(1)].into_iter().for_each(|block| outlet.send(block));
        drop(outlet);
        let rest: Vec<_> = std::iter::from_fn(|| inlet.receive()).collect();
        assert_eq!(rest, [Some(0), Some(6), Some(7), None, Some(1), Some(3)]);
    }
}
