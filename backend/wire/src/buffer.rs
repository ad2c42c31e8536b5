//! Vectors of one length that are reused, so that a step allocates none.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, Weak},
};

use aligned_vec::{AVec, avec};
use parking_lot::Mutex;

type Idle = Mutex<Vec<AVec<f32>>>;

#[derive(Clone)]
pub struct Pool {
    length: usize,
    idle: Arc<Idle>,
}

impl Pool {
    pub fn new(length: usize) -> Self {
        Self { length, idle: Arc::default() }
    }

    pub fn length(&self) -> usize {
        self.length
    }

    pub fn copy(&self, values: &[f32]) -> Buffer {
        let mut buffer = self.take();
        buffer.copy_from_slice(values);
        buffer
    }

    /// The buffer holds whatever its last user left in it.
    pub fn take(&self) -> Buffer {
        let idle = self.idle.lock().pop();
        Buffer { values: idle.unwrap_or_else(|| avec![0.0; self.length]), home: Arc::downgrade(&self.idle) }
    }
}

/// Goes back to its pool when dropped, on whichever thread.
pub struct Buffer {
    values: AVec<f32>,
    home: Weak<Idle>,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade() {
            home.lock().push(std::mem::replace(&mut self.values, avec![]));
        }
    }
}

impl Deref for Buffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.values
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.values
    }
}

impl AsMut<[f32]> for Buffer {
    fn as_mut(&mut self) -> &mut [f32] {
        self
    }
}
