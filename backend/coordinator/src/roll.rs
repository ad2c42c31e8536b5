//! A table with a row for each worker. Everything in the coordinator that grows with the group is one,
//! so that a test can count the work of a step.

use std::{collections::BTreeMap, ops::Index};

use shoal_protocol::WorkerId;

#[cfg(test)]
thread_local! {
    /// One for each row that is visited, and the depth of the tree for each that is looked up.
    pub(crate) static OPERATIONS: std::cell::Cell<u32> = const { std::cell::Cell::new(0) };
}

fn count(_operations: u32) {
    #[cfg(test)]
    OPERATIONS.set(OPERATIONS.get() + _operations);
}

#[derive(Clone, Debug)]
pub(crate) struct Roll<T>(BTreeMap<WorkerId, T>);

impl<T> Roll<T> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    fn look_up(&self) {
        count(1 + self.len().max(1).ilog2());
    }

    pub fn get(&self, worker: WorkerId) -> Option<&T> {
        self.look_up();
        self.0.get(&worker)
    }

    pub fn get_mut(&mut self, worker: WorkerId) -> Option<&mut T> {
        self.look_up();
        self.0.get_mut(&worker)
    }

    pub fn insert(&mut self, worker: WorkerId, row: T) {
        self.look_up();
        self.0.insert(worker, row);
    }

    pub fn remove(&mut self, worker: WorkerId) -> Option<T> {
        self.look_up();
        self.0.remove(&worker)
    }

    /// By id.
    pub fn iter(&self) -> impl Iterator<Item = (WorkerId, &T)> + Clone {
        self.0.iter().inspect(|_| count(1)).map(|(worker, row)| (*worker, row))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (WorkerId, &mut T)> {
        self.0.iter_mut().inspect(|_| count(1)).map(|(worker, row)| (*worker, row))
    }

    pub fn rows(&self) -> impl Iterator<Item = &T> {
        self.iter().map(|(_, row)| row)
    }
}

impl<T> Index<WorkerId> for Roll<T> {
    type Output = T;

    fn index(&self, worker: WorkerId) -> &T {
        self.get(worker).expect("the worker has a row")
    }
}
