//! The threads that share a layer's work. Each has scratch memory of its own, so that a step allocates
//! nothing.

use aligned_vec::{ABox, avec};
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};

use crate::tile::MAX_LANES;

/// Work of fewer multiply-adds than this is not worth waking another thread for.
const MIN_PARALLEL_MULTIPLY_ADDS: usize = 1 << 21;

/// The threads that run a kernel: the calling thread, and optionally a pool of others.
pub struct KernelThreads {
    /// One scratch buffer for each thread, the caller's first.
    scratches: Vec<ABox<[f32]>>,
    pool: Option<ThreadPool>,
}

impl KernelThreads {
    /// Uses only the calling thread. `scratch_len` is the most values of scratch memory that any layer asks
    /// for.
    pub fn single(scratch_len: usize) -> Self {
        Self { scratches: vec![avec![0.0; scratch_len].into_boxed_slice()], pool: None }
    }

    /// Starts threads until there are `thread_count`, counting the caller's. They inherit the caller's CPU
    /// affinity.
    pub fn spawn(&mut self, thread_count: usize) -> Result<(), ThreadPoolBuildError> {
        if thread_count > 1 {
            let builder = ThreadPoolBuilder::new().num_threads(thread_count - 1);
            self.pool = Some(builder.thread_name(|index| format!("helper-{index}")).build()?);
            self.scratches.resize(thread_count, self.scratches[0].clone());
        }
        Ok(())
    }

    /// Returns how many of `items` each thread should take, which is at least 1.
    pub(crate) fn items_per_thread(&self, items: usize, multiply_adds: usize) -> usize {
        items
            .div_ceil(if multiply_adds < MIN_PARALLEL_MULTIPLY_ADDS { 1 } else { self.scratches.len() })
            .max(1)
    }

    /// Runs `work(part, scratch)` for each part on a thread of its own, and waits for all. The parts must be
    /// sized by `items_per_thread`.
    pub(crate) fn run_parts<Part: Send>(
        &mut self,
        parts: impl ExactSizeIterator<Item = Part>,
        work: impl Fn(Part, &mut [f32]) + Sync,
    ) {
        assert!(parts.len() <= self.scratches.len(), "more parts than threads");
        let mut parts = parts.zip(&mut self.scratches);
        let work = &work;
        let first = parts.next();
        let run_first = || first.into_iter().for_each(|(part, scratch)| work(part, scratch));
        match &self.pool {
            Some(pool) if parts.len() > 0 => pool.in_place_scope(|scope| {
                parts.for_each(|(part, scratch)| scope.spawn(move |_| work(part, scratch)));
                run_first();
            }),
            _ => run_first(),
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
