//! A map from workers to values. Every collection in the coordinator that grows with the group is one of these, so
//! that a test can count the operations of a step.

use std::{
    collections::BTreeMap,
    ops::{Index, IndexMut},
};

use shoal_protocol::WorkerId;

#[cfg(test)]
thread_local! {
    /// Counts one for each entry that is visited, and the depth of the tree for each lookup.
    pub(crate) static OPERATIONS: std::cell::Cell<u32> = const { std::cell::Cell::new(0) };
}

fn count_operations(_operations: u32) {
    #[cfg(test)]
    OPERATIONS.set(OPERATIONS.get() + _operations);
}

/// A `BTreeMap` by worker id that counts its operations in tests.
#[derive(Clone, Debug)]
pub(crate) struct WorkerMap<T>(BTreeMap<WorkerId, T>);

impl<T> WorkerMap<T> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    fn count_lookup(&self) {
        count_operations(1 + self.len().max(1).ilog2());
    }

    pub fn get(&self, worker: WorkerId) -> Option<&T> {
        self.count_lookup();
        self.0.get(&worker)
    }

    pub fn get_mut(&mut self, worker: WorkerId) -> Option<&mut T> {
        self.count_lookup();
        self.0.get_mut(&worker)
    }

    pub fn insert(&mut self, worker: WorkerId, value: T) {
        self.count_lookup();
        self.0.insert(worker, value);
    }

    pub fn remove(&mut self, worker: WorkerId) -> Option<T> {
        self.count_lookup();
        self.0.remove(&worker)
    }

    /// Iterates in the order of the workers' ids.
    pub fn iter(&self) -> impl Iterator<Item = (WorkerId, &T)> + Clone {
        self.0.iter().inspect(|_| count_operations(1)).map(|(worker, value)| (*worker, value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (WorkerId, &mut T)> {
        self.0.iter_mut().inspect(|_| count_operations(1)).map(|(worker, value)| (*worker, value))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.iter().map(|(_, value)| value)
    }
}

impl<T> Index<WorkerId> for WorkerMap<T> {
    type Output = T;

    fn index(&self, worker: WorkerId) -> &T {
        self.get(worker).expect("the worker is in the map")
    }
}

impl<T> IndexMut<WorkerId> for WorkerMap<T> {
    fn index_mut(&mut self, worker: WorkerId) -> &mut T {
        self.get_mut(worker).expect("the worker is in the map")
    }
}
