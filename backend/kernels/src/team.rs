//! The threads that share a layer's work, each with working memory, so that a step allocates nothing.

use aligned_vec::{ABox, avec};
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};

use crate::tile::LANES;

/// Multiply-adds below which work is not worth waking another thread for.
const WORTH_SHARING: usize = 1 << 21;

/// The caller's thread is one of them.
pub struct Team {
    scratches: Vec<ABox<[f32]>>,
    helpers: Option<ThreadPool>,
}

impl Team {
    /// With this many values of working memory: the most that any layer asks for.
    pub fn alone(scratch: usize) -> Self {
        Self { scratches: vec![avec![0.0; scratch].into_boxed_slice()], helpers: None }
    }

    /// The new threads keep to the CPUs of the one that calls this.
    pub fn grow_to(&mut self, threads: usize) -> Result<(), ThreadPoolBuildError> {
        if threads > 1 {
            let pool = ThreadPoolBuilder::new().num_threads(threads - 1);
            self.helpers = Some(pool.thread_name(|index| format!("helper-{index}")).build()?);
            self.scratches.resize(threads, self.scratches[0].clone());
        }
        Ok(())
    }

    /// How many of `things` each thread should take. Never 0.
    pub(crate) fn portion(&self, things: usize, multiply_adds: usize) -> usize {
        things.div_ceil(if multiply_adds < WORTH_SHARING { 1 } else { self.scratches.len() }).max(1)
    }

    /// Does each of the parts that `portion` led to on a thread of its own.
    pub(crate) fn share<Part: Send>(
        &mut self,
        parts: impl ExactSizeIterator<Item = Part>,
        work: impl Fn(Part, &mut [f32]) + Sync,
    ) {
        assert!(parts.len() <= self.scratches.len(), "more parts than threads");
        let (mut parts, work) = (parts.zip(&mut self.scratches), &work);
        let own = parts.next();
        let do_own = || own.into_iter().for_each(|(part, scratch)| work(part, scratch));
        match self.helpers.as_ref().filter(|_| parts.len() > 0) {
            Some(helpers) => helpers.in_place_scope(|scope| {
                parts.for_each(|(part, scratch)| scope.spawn(move |_| work(part, scratch)));
                do_own();
            }),
            None => do_own(),
        }
    }
}

/// The working memory that `carve` needs for these lengths.
pub(crate) fn room<const N: usize>(lengths: [usize; N]) -> usize {
    lengths.iter().map(|length| length.next_multiple_of(LANES)).sum()
}

/// Buffers that are aligned for vectors, and hold whatever was left in them.
pub(crate) fn carve<const N: usize>(mut scratch: &mut [f32], lengths: [usize; N]) -> [&mut [f32]; N] {
    lengths.map(|length| {
        &mut scratch.split_off_mut(..room([length])).expect("the team was given enough memory")[..length]
    })
}
