//! Threads that share many short jobs, each a few microseconds or more.
//!
//! A job is a number of parts. Each thread starts with an equal range of them, so that it meets the same memory in
//! every step, and then takes parts from the end of the others' ranges. A job is over when its parts are, and never
//! waits for a thread that has taken none. A busy machine therefore costs little more than the cores that it takes.

use std::{
    hint, io,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicPtr, AtomicU64, AtomicUsize,
            Ordering::{AcqRel, Acquire, Relaxed, Release},
        },
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use aligned_vec::avec;
use crossbeam_utils::{
    CachePadded,
    sync::{Parker, Unparker},
};

/// A waiting thread first spins this many times, which takes a few microseconds.
const SPINS: usize = 100;
/// It then offers its core to other threads for this long, and then sleeps.
const YIELD_FOR: Duration = Duration::from_micros(300);

/// Computes the part with this index, in the calling thread's scratch memory.
pub type Job<'a> = &'a (dyn Fn(usize, &mut [f32]) + Sync);

/// The helper threads of one leader, which is the thread that calls `run`.
pub struct Team {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
    parker: Parker,
    /// The time that the leader has waited for helpers to finish their parts.
    waited: Duration,
}

struct Shared {
    /// One for each thread, the leader's first.
    members: Vec<CachePadded<Member>>,
    /// The number of jobs that have been started.
    started: CachePadded<AtomicU64>,
    /// The current job, which lives on the leader's stack until `unfinished` is zero.
    job: AtomicPtr<()>,
    unfinished: CachePadded<AtomicUsize>,
    leader: Unparker,
    has_panicked: AtomicBool,
    is_closed: AtomicBool,
}

#[derive(Default)]
struct Member {
    parts: PartRange,
    busy_nanoseconds: AtomicU64,
}

/// The parts that no thread has taken yet. The start is in the high half of the word, and the end in the low one.
#[derive(Default)]
struct PartRange(AtomicU64);

impl PartRange {
    fn set(&self, start: usize, end: usize) {
        self.0.store((start as u64) << 32 | end as u64, Release);
    }

    fn take_first(&self) -> Option<usize> {
        self.shrink(|range| range + (1 << 32)).map(|range| (range >> 32) as usize)
    }

    fn take_last(&self) -> Option<usize> {
        self.shrink(|range| range - 1).map(|range| range as u32 as usize - 1)
    }

    /// Returns the range as it was, unless it is empty.
    fn shrink(&self, shrunk: impl Fn(u64) -> u64) -> Option<u64> {
        let is_empty = |range: u64| (range >> 32) as u32 == range as u32;
        self.0.fetch_update(Acquire, Relaxed, |range| (!is_empty(range)).then(|| shrunk(range))).ok()
    }
}

impl Team {
    /// Starts threads until there are `size`, counting the leader. Each first calls `prepare` with its index, from 1.
    pub fn spawn(
        size: usize,
        scratch_len: usize,
        prepare: impl Fn(usize) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let parker = Parker::new();
        let shared = Arc::new(Shared {
            members: (0..size).map(|_| CachePadded::default()).collect(),
            started: CachePadded::default(),
            job: AtomicPtr::default(),
            unfinished: CachePadded::default(),
            leader: parker.unparker().clone(),
            has_panicked: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
        });
        let mut team = Self { shared, helpers: Vec::new(), parker, waited: Duration::ZERO };
        for index in 1..size {
            let shared = team.shared.clone();
            let prepare = prepare.clone();
            team.helpers.push(thread::Builder::new().name(format!("helper-{index}")).spawn(move || {
                prepare(index);
                shared.help(index, &mut avec![0.0; scratch_len]);
            })?);
        }
        Ok(team)
    }

    pub fn size(&self) -> usize {
        self.shared.members.len()
    }

    /// Returns once `job` has been called with each index below `parts`.
    pub fn run(&mut self, parts: usize, job: Job, scratch: &mut [f32]) {
        let shared = &*self.shared;
        shared.job.store((&raw const job).cast_mut().cast(), Relaxed);
        shared.unfinished.store(parts, Relaxed);
        let first_part = |member: usize| (member * parts).div_ceil(shared.members.len());
        for (index, member) in shared.members.iter().enumerate() {
            member.parts.set(first_part(index), first_part(index + 1));
        }
        shared.started.fetch_add(1, Release);
        self.helpers.iter().for_each(|helper| helper.thread().unpark());

        let finished = shared.work(0, scratch);
        if shared.unfinished.fetch_sub(finished, AcqRel) > finished {
            let since = Instant::now();
            wait_until(|| shared.unfinished.load(Acquire) == 0, || self.parker.park());
            self.waited += since.elapsed();
        }
        assert!(!shared.has_panicked.load(Relaxed), "a part of a kernel's work has panicked");
    }

    /// Returns how long each thread has computed since the last call, which was `elapsed` ago.
    pub fn take_busy_times(&mut self, elapsed: Duration) -> impl Iterator<Item = Duration> {
        let leader = elapsed.saturating_sub(std::mem::take(&mut self.waited));
        let helpers = self.shared.members[1..].iter().map(|member| member.busy_nanoseconds.swap(0, Relaxed));
        [leader].into_iter().chain(helpers.map(Duration::from_nanos))
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Relaxed);
        self.shared.started.fetch_add(1, Release);
        self.helpers.iter().for_each(|helper| helper.thread().unpark());
    }
}

impl Shared {
    fn help(&self, index: usize, scratch: &mut [f32]) {
        let mut seen = 0;
        loop {
            wait_until(|| self.started.load(Relaxed) != seen, thread::park);
            seen = self.started.load(Acquire);
            if self.is_closed.load(Relaxed) {
                return;
            }
            let since = Instant::now();
            let finished = self.work(index, scratch);
            if finished > 0 {
                self.members[index].busy_nanoseconds.fetch_add(since.elapsed().as_nanos() as u64, Relaxed);
                if self.unfinished.fetch_sub(finished, AcqRel) == finished {
                    self.leader.unpark();
                }
            }
        }
    }

    /// Computes parts until none is left, and returns how many. The caller must subtract that from `unfinished`.
    fn work(&self, index: usize, scratch: &mut [f32]) -> usize {
        let (before, from_own) = self.members.split_at(index);
        let take_others = || from_own[1..].iter().chain(before).find_map(|other| other.parts.take_last());
        let mut finished = 0;
        while let Some(part) = from_own[0].parts.take_first().or_else(take_others) {
            // SAFETY: `run` stores the job before it offers a part, and returns only once every part that was taken has
            // been subtracted from `unfinished`. This thread holds such a part, so the job is that part's and is alive.
            let job = unsafe { *self.job.load(Relaxed).cast::<Job>() };
            // A panic must not leave `run` while other threads still use the job.
            if panic::catch_unwind(AssertUnwindSafe(|| job(part, scratch))).is_err() {
                self.has_panicked.store(true, Relaxed);
            }
            finished += 1;
        }
        finished
    }
}

fn wait_until(is_done: impl Fn() -> bool, sleep: impl Fn()) {
    for _ in 0..SPINS {
        if is_done() {
            return;
        }
        hint::spin_loop();
    }
    let since = Instant::now();
    while !is_done() {
        if since.elapsed() < YIELD_FOR { thread::yield_now() } else { sleep() }
    }
}
