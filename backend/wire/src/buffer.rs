//! Buffers of up to one block that are reused, so that a step allocates none.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, Weak},
};

use aligned_vec::{AVec, avec};
use parking_lot::Mutex;
use shoal_protocol::Layout;

use crate::codec::GROUP;

#[derive(Clone)]
pub struct Pool(Arc<Shelf>);

struct Shelf {
    capacity: usize,
    /// Buffers that come back beyond this many are freed.
    most_idle: usize,
    idle: Mutex<Vec<AVec<f32>>>,
}

impl Pool {
    /// For the layout's blocks, compressed or not. It keeps up to `idle_bytes` for reuse.
    pub fn new(layout: &Layout, idle_bytes: u64) -> Self {
        Self::with_capacity(layout.largest_block().next_multiple_of(GROUP), idle_bytes)
    }

    pub fn with_capacity(capacity: usize, idle_bytes: u64) -> Self {
        let most_idle = usize::try_from(idle_bytes).unwrap_or(usize::MAX) / (4 * capacity).max(1);
        Self(Arc::new(Shelf { capacity, most_idle, idle: Mutex::default() }))
    }

    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    pub fn idle_bytes(&self) -> u64 {
        (self.0.idle.lock().len() * 4 * self.capacity()) as u64
    }

    pub fn copy(&self, values: &[f32]) -> Buffer {
        let mut buffer = self.take(values.len());
        buffer.copy_from_slice(values);
        buffer
    }

    /// The buffer holds whatever its last user left in it.
    pub fn take(&self, length: usize) -> Buffer {
        assert!(length <= self.capacity(), "{length} values from a pool of {}", self.capacity());
        let idle = self.0.idle.lock().pop();
        Buffer {
            values: idle.unwrap_or_else(|| avec![0.0; self.capacity()]),
            length,
            home: Arc::downgrade(&self.0),
        }
    }
}

/// Goes back to its pool when dropped, on whichever thread.
pub struct Buffer {
    values: AVec<f32>,
    length: usize,
    home: Weak<Shelf>,
}

impl Buffer {
    pub fn bytes(&self) -> u64 {
        4 * self.length as u64
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let Some(home) = self.home.upgrade() else { return };
        let mut idle = home.idle.lock();
        if idle.len() < home.most_idle {
            idle.push(std::mem::replace(&mut self.values, avec![]));
        }
    }
}

impl Deref for Buffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.values[..self.length]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.values[..self.length]
    }
}
