//! Lets threads that are waiting for a parameter server do part of its arithmetic.
//!
//! A thread worker that has answered its task has nothing to do until the update is made. It registers as a
//! `Helper`, and `HelperPool::map` wakes it to work through some of the blocks.

use std::{
    collections::VecDeque,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use flume::{Receiver, Sender, TryRecvError, WeakSender};
use parking_lot::Mutex;

/// How long a waiting thread spins before it sleeps. Waking a core can take a tenth of a small model's step.
const SPIN: Duration = Duration::from_micros(500);

/// Works through the items of one call to `map`, until none is left.
type SharedWork = Arc<dyn Fn() + Send + Sync>;

#[derive(Clone, Default)]
pub struct HelperPool {
    state: Arc<HelperState>,
    /// The wakers of the threads that `spawn_threads` started. Those threads end when these are dropped.
    dedicated: Arc<Mutex<Vec<Sender<()>>>>,
}

#[derive(Default)]
struct HelperState {
    wakers: Mutex<Vec<Arc<WeakSender<()>>>>,
    work: Mutex<Option<SharedWork>>,
}

impl HelperPool {
    /// Starts threads that do nothing but help, for a run whose workers are not threads. A thread that the system
    /// refuses to start is skipped.
    pub fn spawn_threads(&self, count: usize) {
        let spawn = |_| {
            let (waker, wakes) = flume::unbounded();
            let helper = self.register(waker.downgrade());
            let help = move || wakes.iter().for_each(|()| helper.help());
            thread::Builder::new().name("helper".to_owned()).spawn(help).ok().map(|_| waker)
        };
        let mut dedicated = self.dedicated.lock();
        let missing = dedicated.len()..count;
        dedicated.extend(missing.filter_map(spawn));
    }

    /// Returns how many helpers are registered, whether they are waiting or busy.
    pub fn size(&self) -> usize {
        self.state.wakers.lock().len()
    }

    /// Adds the thread that `waker` wakes. When it wakes and finds nothing of its own to do, it should call
    /// `Helper::help`.
    pub fn register(&self, waker: WeakSender<()>) -> Helper {
        let waker = Arc::new(waker);
        self.state.wakers.lock().push(waker.clone());
        Helper { state: self.state.clone(), waker }
    }

    /// Applies `work` to each item, and returns the results in order. The caller works through the items, and so do
    /// up to `max_helpers` helpers if they are waiting.
    pub fn map<T: Send + 'static, U: Send + 'static>(
        &self,
        max_helpers: usize,
        items: impl Iterator<Item = T>,
        work: impl Fn(T) -> U + Send + Sync + 'static,
    ) -> Vec<U> {
        let max_helpers = max_helpers.min(self.size());
        if max_helpers == 0 {
            return items.map(work).collect();
        }
        // Each item carries a sender, so the channel of results closes even if a helper panics.
        let (sender, results) = flume::unbounded();
        let queue: VecDeque<_> =
            items.enumerate().map(move |(index, item)| (index, item, sender.clone())).collect();
        let count = queue.len();
        let queue = Mutex::new(queue);
        let next_item = move || queue.lock().pop_front();
        let shared_work: SharedWork = Arc::new(move || {
            while let Some((index, item, sender)) = next_item() {
                sender.send((index, work(item))).ok();
            }
        });

        *self.state.work.lock() = Some(shared_work.clone());
        self.wake(max_helpers);
        shared_work();
        *self.state.work.lock() = None;
        let receive = |_| spin_then_receive(&results).expect("a helper panicked");
        let mut results: Vec<(usize, U)> = (0..count).map(receive).collect();
        results.sort_unstable_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Wakes up to `count` helpers that have no wake-up pending.
    fn wake(&self, count: usize) {
        let wakers = self.state.wakers.lock();
        let idle = wakers.iter().filter_map(|waker| waker.upgrade()).filter(|waker| waker.is_empty());
        for waker in idle.take(count) {
            waker.send(()).ok();
        }
    }
}

/// Receives from `channel`, spinning briefly before it blocks. Returns `None` once the channel has closed. The spin
/// yields, since the sender may need this very core.
pub fn spin_then_receive<T>(channel: &Receiver<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        match channel.try_recv() {
            Err(TryRecvError::Empty) if started.elapsed() < SPIN => thread::yield_now(),
            Err(TryRecvError::Empty) => return channel.recv().ok(),
            outcome => return outcome.ok(),
        }
    }
}

/// One thread's registration in a `HelperPool`. Dropping it unregisters the thread.
pub struct Helper {
    state: Arc<HelperState>,
    waker: Arc<WeakSender<()>>,
}

impl Helper {
    /// Works on the pool's current `map`, if there is one, until it has no items left.
    pub fn help(&self) {
        let work = self.state.work.lock().clone();
        if let Some(work) = work {
            work();
        }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.state.wakers.lock().retain(|waker| !Arc::ptr_eq(waker, &self.waker));
    }
}
