//! Buffers that each hold up to one block, and the pool that reuses them so that a step allocates none.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, OnceLock, Weak},
};

use aligned_vec::{AVec, avec};
use parking_lot::Mutex;
use shoal_protocol::{BLOCK_VALUES, BlockLayout, SharedMemory, Spec};

use crate::region::{Access, Region, Slot};

/// A pool's capacity is a multiple of this, so that a compressed block fits wherever a plain one does.
pub(crate) const CAPACITY_MULTIPLE: usize = 256;

enum Memory {
    Private(AVec<f32>),
    Shared(Slot),
}

/// Clones of a pool share its idle buffers.
#[derive(Clone)]
pub struct BufferPool(Arc<PoolState>);

struct PoolState {
    /// The number of values that each buffer has room for.
    capacity: usize,
    /// A buffer that is returned while this many are idle is freed.
    max_idle: usize,
    idle: Mutex<Vec<Memory>>,
    /// The shared memory that new buffers come from after `share`. It holds `None` if that could not be created.
    region: OnceLock<Option<Arc<Region>>>,
}

impl PoolState {
    fn region(&self) -> Option<&Arc<Region>> {
        self.region.get()?.as_ref()
    }
}

/// A block of weights or of optimizer state. It does not change while it is shared.
pub type SharedValues = Arc<dyn Deref<Target = [f32]> + Send + Sync>;

impl BufferPool {
    /// Makes a pool for the layout's blocks, compressed or not. It keeps up to `idle_bytes` for reuse.
    pub fn new(layout: &BlockLayout, idle_bytes: u64) -> Self {
        Self::with_capacity(layout.largest_block().next_multiple_of(CAPACITY_MULTIPLE), idle_bytes)
    }

    /// Makes the pool for a run. A script's passes and state fill whole blocks, whatever its layout.
    pub fn for_run(spec: &Spec, layout: &BlockLayout, idle_bytes: u64) -> Self {
        if spec.is_external() {
            Self::with_capacity(BLOCK_VALUES, idle_bytes)
        } else {
            Self::new(layout, idle_bytes)
        }
    }

    pub fn with_capacity(capacity: usize, idle_bytes: u64) -> Self {
        let max_idle = usize::try_from(idle_bytes).unwrap_or(usize::MAX) / (4 * capacity).max(1);
        Self(Arc::new(PoolState { capacity, max_idle, idle: Mutex::default(), region: OnceLock::new() }))
    }

    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    pub fn idle_bytes(&self) -> u64 {
        (self.0.idle.lock().len() * 4 * self.capacity()) as u64
    }

    /// Frees the idle buffers, apart from slots that another process has granted.
    pub fn shrink(&self) {
        let is_own = self.0.region().is_some();
        self.0.idle.lock().retain(|memory| matches!(memory, Memory::Shared(_)) && !is_own);
    }

    /// Returns a buffer that holds a copy of `values`.
    pub fn copy(&self, values: &[f32]) -> Buffer {
        let mut buffer = self.take(values.len());
        buffer.copy_from_slice(values);
        buffer
    }

    /// Returns a buffer of `length` values. It is not cleared, so it holds whatever its last user left in it.
    pub fn take(&self, length: usize) -> Buffer {
        assert!(length <= self.capacity(), "{length} values from a pool of {}", self.capacity());
        let idle = self.0.idle.lock().pop();
        let memory = idle.or_else(|| self.0.region()?.allocate().map(Memory::Shared));
        Buffer {
            memory: memory.unwrap_or_else(|| Memory::Private(avec![0.0; self.capacity()])),
            length,
            is_finite: None,
            pool: Arc::downgrade(&self.0),
        }
    }

    /// Puts up to `buffers` of the pool's future buffers in memory that other processes can open, and returns its
    /// address. Returns `None` on a system that has no such memory.
    pub fn share(&self, buffers: u64) -> Option<SharedMemory> {
        let region = self.0.region.get_or_init(|| Region::create(buffers, self.capacity()).ok()).as_ref()?;
        self.0.idle.lock().retain(|memory| matches!(memory, Memory::Shared(_)));
        region.address()
    }

    /// Adds blank slots that another process has granted. They replace the pool's private idle buffers.
    pub(crate) fn add_granted_slots(&self, slots: Vec<Slot>) {
        if !slots.is_empty() {
            let mut idle = self.0.idle.lock();
            idle.retain(|memory| matches!(memory, Memory::Shared(_)));
            idle.extend(slots.into_iter().map(Memory::Shared));
        }
    }
}

/// One block of weights or of a gradient. Dropping it, on any thread, returns it to its pool.
pub struct Buffer {
    memory: Memory,
    length: usize,
    /// The cached answer of `is_finite`, which any write clears.
    is_finite: Option<bool>,
    pool: Weak<PoolState>,
}

impl Buffer {
    pub fn bytes(&self) -> u64 {
        4 * self.length as u64
    }

    /// Whether every value is finite. The answer is cached until the next write, so that the thread which has the
    /// values in its CPU cache can compute it for a later reader.
    pub fn is_finite(&mut self) -> bool {
        let is_finite = self.is_finite.unwrap_or_else(|| shoal_kernels::all_finite(self));
        *self.is_finite.insert(is_finite)
    }

    /// Whether the buffer may be written, which one that another process has lent may not.
    pub fn is_writable(&self) -> bool {
        !matches!(&self.memory, Memory::Shared(slot) if slot.access() == Access::Read)
    }

    /// Wraps a slot that another process has lent. The buffer belongs to no pool of this process.
    pub(crate) fn from_lent_slot(slot: Slot) -> Self {
        Self { length: slot.len(), memory: Memory::Shared(slot), is_finite: None, pool: Weak::new() }
    }

    /// Shortens the buffer to `length` values. Returns `None` if it is shorter than that already.
    pub(crate) fn truncated(mut self, length: usize) -> Option<Self> {
        if self.length < length {
            return None;
        }
        self.length = length;
        self.is_finite = None;
        Some(self)
    }

    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.memory, Memory::Shared(_))
    }

    /// Returns the number of the buffer's slot, if it lies in the shared memory of `pool`.
    pub(crate) fn slot_in(&self, pool: &BufferPool) -> Option<u32> {
        let Memory::Shared(slot) = &self.memory else { return None };
        (self.pool.as_ptr() == Arc::as_ptr(&pool.0)).then_some(slot.index())
    }

    /// Keeps this process from ever reusing the buffer's slot, and returns the slot's number. Returns `None` for a
    /// buffer in private memory.
    pub(crate) fn retire(&self) -> Option<u32> {
        let Memory::Shared(slot) = &self.memory else { return None };
        slot.retire();
        Some(slot.index())
    }

    /// Works like `retire`, and also keeps the slot's values for a process that is still to read them.
    pub(crate) fn abandon(&self) {
        if let Memory::Shared(slot) = &self.memory {
            slot.abandon();
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let Some(pool) = self.pool.upgrade() else { return };
        let is_reusable = match &self.memory {
            Memory::Shared(slot) => !slot.is_retired(),
            // A pool that has been shared keeps only shared buffers.
            Memory::Private(_) => pool.region().is_none(),
        };
        if !is_reusable {
            return;
        }
        let mut idle = pool.idle.lock();
        if idle.len() < pool.max_idle {
            idle.push(std::mem::replace(&mut self.memory, Memory::Private(avec![])));
        }
    }
}

impl Deref for Buffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match &self.memory {
            Memory::Private(values) => &values[..self.length],
            Memory::Shared(slot) => &slot[..self.length],
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f32] {
        self.is_finite = None;
        match &mut self.memory {
            Memory::Private(values) => &mut values[..self.length],
            Memory::Shared(slot) => &mut slot[..self.length],
        }
    }
}
