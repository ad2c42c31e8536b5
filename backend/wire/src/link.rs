//! One end of a link. Its holder cannot tell whether the other end is a thread or a socket.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use shoal_buffers::{
    FromParamServerFrame, FromWorkerFrame, Helper, HelperPool, ToParamServerFrame, ToWorkerFrame,
    spin_then_receive,
};
use tokio_util::sync::CancellationToken;

pub struct Link<Out, In> {
    pub sender: LinkSender<Out>,
    pub receiver: LinkReceiver<In>,
}

/// A worker's end of its link to the run.
pub type WorkerLink = Link<FromWorkerFrame, ToWorkerFrame>;
/// A parameter server's end of its link to the run.
pub type ParamServerLink = Link<FromParamServerFrame, ToParamServerFrame>;

/// Sends without waiting. The other end sees the link close when the last clone is dropped.
pub struct LinkSender<T>(Arc<dyn Fn(T) + Send + Sync>);

impl<T> LinkSender<T> {
    /// Makes a sender that passes each item to `deliver`.
    pub fn from_fn(deliver: impl Fn(T) + Send + Sync + 'static) -> Self {
        Self(Arc::new(deliver))
    }

    /// Makes a sender that passes each item to `deliver`, and calls `on_close` when its last clone is dropped.
    pub fn with_on_close(
        deliver: impl Fn(T) + Send + Sync + 'static,
        on_close: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        struct CallOnDrop<F: Fn()>(F);
        impl<F: Fn()> Drop for CallOnDrop<F> {
            fn drop(&mut self) {
                (self.0)();
            }
        }
        let guard = CallOnDrop(on_close);
        Self::from_fn(move |item| {
            let _owned_by_the_closure = &guard;
            deliver(item);
        })
    }

    /// Sending on a closed link does nothing. The holder learns of the closing from its receiver.
    pub fn send(&self, item: T) {
        (self.0)(item);
    }
}

impl<T> Clone for LinkSender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The place of a queued item. Items are received in the order of these fields.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct QueueKey {
    /// How many items without a priority were sent before it. Nothing overtakes those.
    barriers_before: u64,
    priority: usize,
    sequence: u64,
}

struct Queue<T> {
    items: BTreeMap<QueueKey, T>,
    barriers: u64,
    sent: u64,
}

impl<T> Queue<T> {
    fn push(&mut self, item: T, priority: Option<usize>) {
        let key = QueueKey {
            barriers_before: self.barriers,
            priority: priority.unwrap_or(usize::MAX),
            sequence: self.sent,
        };
        self.items.insert(key, item);
        self.barriers += u64::from(priority.is_none());
        self.sent += 1;
    }
}

pub struct LinkReceiver<T> {
    queue: Arc<Mutex<Queue<T>>>,
    /// This gets one wake-up for each item that cannot wait, and one for each request of a `HelperPool`.
    wakes: flume::Receiver<()>,
    waker: flume::WeakSender<()>,
    closed: CancellationToken,
    helper: Option<Helper>,
}

impl<T> LinkReceiver<T> {
    /// Makes the thread that waits in `receive` work for `helpers` meanwhile.
    pub fn helping(self, helpers: &HelperPool) -> Self {
        Self { helper: Some(helpers.register(self.waker.clone())), ..self }
    }

    /// Blocks until an item arrives. Returns `None` once the link is closed and everything sent has been received.
    pub fn receive(&self) -> Option<T> {
        let Some(helper) = &self.helper else {
            self.wakes.recv().ok()?;
            return self.pop();
        };
        loop {
            spin_then_receive(&self.wakes)?;
            match self.pop() {
                Some(item) => return Some(item),
                None => helper.help(),
            }
        }
    }

    pub async fn receive_async(&self) -> Option<T> {
        loop {
            if let Some(item) = self.try_receive() {
                return Some(item);
            }
            if self.wakes.recv_async().await.is_err() {
                return self.pop();
            }
        }
    }

    /// Returns an item that is queued already. Do not mix this with the blocking `receive`.
    pub fn try_receive(&self) -> Option<T> {
        let item = self.pop()?;
        self.wakes.try_recv().ok();
        Some(item)
    }

    fn pop(&self) -> Option<T> {
        self.queue.lock().items.pop_first().map(|(_, item)| item)
    }

    /// Returns a token that is cancelled when the sender is gone, even if items are still queued.
    pub fn closed(&self) -> CancellationToken {
        self.closed.clone()
    }
}

/// Makes a first-in, first-out channel. It needs no bound, since a member that is late gets no more tasks.
pub fn channel<T: Send + 'static>() -> (LinkSender<T>, LinkReceiver<T>) {
    priority_channel(|_| None, |_| false)
}

/// Makes the channel from a worker to a socket. Blocks near the model's input go first, since the next forward pass
/// needs their update first.
pub fn push_channel(shares_memory: bool) -> (LinkSender<FromWorkerFrame>, LinkReceiver<FromWorkerFrame>) {
    let may_skip_wake =
        if shares_memory { FromWorkerFrame::may_skip_wake } else { |_: &FromWorkerFrame| false };
    priority_channel(FromWorkerFrame::pushed_block, may_skip_wake)
}

/// Makes a channel in which an item overtakes queued items with a larger `priority` number. An item without one
/// neither overtakes nor is overtaken. An item that `may_skip_wake` does not wake the receiver, which must then use
/// `receive_async`.
pub(crate) fn priority_channel<T: Send + 'static>(
    priority: fn(&T) -> Option<usize>,
    may_skip_wake: fn(&T) -> bool,
) -> (LinkSender<T>, LinkReceiver<T>) {
    let (waker, wakes) = flume::unbounded();
    let receiver = LinkReceiver {
        queue: Arc::new(Mutex::new(Queue { items: BTreeMap::new(), barriers: 0, sent: 0 })),
        wakes,
        waker: waker.downgrade(),
        closed: CancellationToken::new(),
        helper: None,
    };
    let queue = Arc::downgrade(&receiver.queue);
    let deliver = move |item| {
        let Some(queue) = queue.upgrade() else { return };
        let must_wake = !may_skip_wake(&item);
        let priority = priority(&item);
        queue.lock().push(item, priority);
        if must_wake {
            waker.send(()).ok();
        }
    };
    let closed = receiver.closed();
    (LinkSender::with_on_close(deliver, move || closed.cancel()), receiver)
}

#[cfg(test)]
mod tests {
    use std::{sync::Barrier, thread};

    use super::*;

    #[test]
    fn a_block_near_the_input_overtakes_others_but_not_the_answer_before_it() {
        let (sender, receiver) = priority_channel(|block: &Option<usize>| *block, |_| false);
        [Some(7), Some(5), Some(6)].into_iter().for_each(|block| sender.send(block));
        assert_eq!(receiver.receive(), Some(Some(5)));
        [Some(0), None, Some(3), Some(1)].into_iter().for_each(|block| sender.send(block));
        drop(sender);
        let rest: Vec<_> = std::iter::from_fn(|| receiver.receive()).collect();
        assert_eq!(rest, [Some(0), Some(6), Some(7), None, Some(1), Some(3)]);
    }

    #[test]
    fn a_waiting_helper_shares_the_work_and_still_gets_its_item() {
        let helpers = HelperPool::default();
        let (sender, receiver) = channel();
        let receiver = receiver.helping(&helpers);
        let helper = thread::spawn(move || (receiver.receive(), receiver.receive()));
        for _ in 0..100 {
            // Neither item can finish unless another thread has the other.
            let both = Barrier::new(2);
            let work = move |item| {
                both.wait();
                item * 10
            };
            assert_eq!(helpers.map(1, 0..2, work), [0, 10]);
        }
        sender.send(7);
        drop(sender);
        assert_eq!(helper.join().unwrap(), (Some(7), None));
        assert_eq!(helpers.size(), 0);
    }

    #[test]
    fn the_caller_does_all_the_work_when_no_helper_is_waiting() {
        let helpers = HelperPool::default();
        let (sender, receiver) = channel();
        let busy = receiver.helping(&helpers);
        (0..3).for_each(|_| assert_eq!(helpers.map(8, 0..3, |item| item + 1), [1, 2, 3]));
        sender.send(7);
        assert_eq!(busy.receive(), Some(7));
    }
}
