//! The threads that share a layer's work. Each has scratch memory of its own.

use std::{io, sync::Mutex, time::Duration};

use aligned_vec::{ABox, avec};

use crate::{team::Team, tile::MAX_LANES};

/// Work that takes less time than this many multiply-adds is not worth sharing with another thread.
const MIN_PARALLEL_MULTIPLY_ADDS: usize = 1 << 17;

/// The threads that run a kernel: the calling thread, and optionally a team of others.
pub struct KernelThreads {
    scratch: ABox<[f32]>,
    team: Option<Team>,
}

impl KernelThreads {
    /// Uses only the calling thread. `scratch_len` is the most values of scratch memory that any layer asks
    /// for.
    pub fn single(scratch_len: usize) -> Self {
        Self { scratch: avec![0.0; scratch_len].into_boxed_slice(), team: None }
    }

    /// Starts threads until there are `thread_count`, counting the caller's. They inherit the caller's CPU
    /// affinity.
    pub fn spawn(&mut self, thread_count: usize) -> io::Result<()> {
        self.spawn_with(thread_count, |_| {})
    }

    /// Does what `spawn` does. Each new thread first calls `prepare` with its index, where the caller's is 0.
    pub fn spawn_with(
        &mut self,
        thread_count: usize,
        prepare: impl Fn(usize) + Clone + Send + 'static,
    ) -> io::Result<()> {
        self.team = None;
        if thread_count > 1 {
            self.team = Some(Team::spawn(thread_count, self.scratch.len(), prepare)?);
        }
        Ok(())
    }

    /// Returns how long each thread has computed since the last call, which was `elapsed` ago.
    pub fn take_busy_times(&mut self, elapsed: Duration) -> Vec<Duration> {
        self.team.as_mut().map_or_else(|| vec![elapsed], |team| team.take_busy_times(elapsed).collect())
    }

    /// Returns how many threads are worth using for work that takes as long as this many multiply-adds.
    pub fn count_for(&self, multiply_adds: usize) -> usize {
        let available = self.team.as_ref().map_or(1, Team::size);
        available.min(multiply_adds / MIN_PARALLEL_MULTIPLY_ADDS + 1)
    }

    /// Returns how many of `items` each thread should take, which is at least 1.
    pub fn items_per_thread(&self, items: usize, multiply_adds: usize) -> usize {
        items.div_ceil(self.count_for(multiply_adds)).max(1)
    }

    /// Runs `work(part, scratch)` for each part, and waits for all. Each thread prefers the same share of the
    /// parts in every call: the caller the first, and so on. A single thread allocates nothing.
    pub fn run_parts<Part: Send>(
        &mut self,
        parts: impl Iterator<Item = Part>,
        work: impl Fn(Part, &mut [f32]) + Sync,
    ) {
        let Some(team) = &mut self.team else { return parts.for_each(|part| work(part, &mut self.scratch)) };
        let parts: Vec<_> = parts.map(|part| Mutex::new(Some(part))).collect();
        let job = |index: usize, scratch: &mut [f32]| {
            let part = parts[index].lock().ok().and_then(|mut part| part.take());
            work(part.expect("each part is taken once"), scratch);
        };
        if parts.len() == 1 {
            job(0, &mut self.scratch)
        } else {
            team.run(parts.len(), &job, &mut self.scratch)
        }
    }

    /// Does what `run_parts` does, for parts that together take as long as `multiply_adds`. If that is little, the
    /// calling thread does them all.
    pub(crate) fn run_parts_of_size<Part: Send>(
        &mut self,
        multiply_adds: usize,
        parts: impl Iterator<Item = Part>,
        work: impl Fn(Part, &mut [f32]) + Sync,
    ) {
        match self.count_for(multiply_adds) {
            1 => parts.for_each(|part| work(part, &mut self.scratch)),
            _ => self.run_parts(parts, work),
        }
    }
}

/// Returns the scratch memory that `split_scratch` needs for buffers of these lengths.
pub(crate) fn scratch_len<const N: usize>(lengths: [usize; N]) -> usize {
    lengths.iter().map(|length| length.next_multiple_of(MAX_LANES)).sum()
}

/// Splits scratch memory into buffers of these lengths. They are aligned for vectors, and are not cleared.
pub(crate) fn split_scratch<const N: usize>(mut scratch: &mut [f32], lengths: [usize; N]) -> [&mut [f32]; N] {
    lengths.map(|length| {
        &mut scratch.split_off_mut(..scratch_len([length])).expect("the threads were given enough scratch")
            [..length]
    })
}
