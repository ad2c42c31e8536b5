//! One end of a link between two workers on one machine, on which tensors stay in shared memory.
//!
//! Each end shares its own pool, and lends the other buffers to read. The borrower hands a slot back when it has dropped
//! the buffer. Unlike the server's guests, a borrower may still need a buffer after the link has closed, since that may
//! hold the sum of a committed pass.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use shoal_protocol::SharedMemory;

use crate::{
    pool::{Buffer, BufferPool},
    region::{Access, Region},
    shared_memory::SlotNotHeld,
};

pub struct PeerMemory {
    pool: BufferPool,
    peer_address: SharedMemory,
    peer_region: Arc<Region>,
    /// The buffers that the peer may be reading, by slot. One slot may be lent several times.
    lent: HashMap<u32, Vec<Arc<Buffer>>>,
    /// The peer's slots that are still to be handed back.
    finished: VecDeque<u32>,
}

impl PeerMemory {
    /// Returns `None` if the peer's memory cannot be opened. `pool` must be the one that this end has shared.
    pub fn open(peer_address: SharedMemory, pool: BufferPool) -> Option<Self> {
        let peer_region = Region::open(&peer_address, pool.capacity()).ok()?;
        Some(Self { pool, peer_address, peer_region, lent: HashMap::new(), finished: VecDeque::new() })
    }

    /// Returns the slot by which the peer can read this buffer, or `None` if it is not in this end's shared memory.
    pub fn lend(&mut self, buffer: &Arc<Buffer>) -> Option<u32> {
        let slot = buffer.slot_in(&self.pool)?;
        self.lent.entry(slot).or_default().push(buffer.clone());
        Some(slot)
    }

    pub fn borrow(&self, slot: u32, values: usize) -> Result<Buffer, SlotNotHeld> {
        let slot = self.peer_region.slot(slot, Access::Read).ok_or(SlotNotHeld)?;
        Buffer::from_lent_slot(slot).truncated(values).ok_or(SlotNotHeld)
    }

    /// Returns up to `limit` of the borrowed slots that this end has finished with.
    pub fn take_finished(&mut self, limit: usize) -> Vec<u32> {
        self.finished.extend(self.peer_region.take_dropped());
        self.finished.drain(..limit.min(self.finished.len())).collect()
    }

    /// Takes back a slot that the peer has finished with.
    pub fn take_back(&mut self, slot: u32) -> Result<(), SlotNotHeld> {
        self.lent.get_mut(&slot).and_then(Vec::pop).map(drop).ok_or(SlotNotHeld)
    }

    /// Call this when a new link opens. Returns how often this end holds each borrowed slot, for the peer's `keep_loans`.
    pub fn take_inventory(&mut self) -> HashMap<u32, usize> {
        self.finished.clear();
        self.peer_region.take_inventory()
    }

    /// Ends the loans whose frames, or whose return, were lost with an earlier link.
    pub fn keep_loans(&mut self, inventory: &HashMap<u32, usize>) {
        for (slot, loans) in &mut self.lent {
            loans.truncate(inventory.get(slot).copied().unwrap_or_default());
        }
    }

    /// Whether the peer may still read a lent buffer. It has dropped them all by the time that it drops its own pool.
    pub fn is_in_use(&self) -> bool {
        self.lent.values().any(|loans| !loans.is_empty()) && Region::exists(&self.peer_address)
    }
}

impl Drop for PeerMemory {
    /// Keep this value until it is no longer in use, if you can. Otherwise the lent slots are lost to the pool.
    fn drop(&mut self) {
        if self.is_in_use() {
            self.lent.values().flatten().for_each(|buffer| buffer.abandon());
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn linked_ends() -> [(BufferPool, PeerMemory); 2] {
        let pools = [(); 2].map(|()| BufferPool::with_capacity(3, 1 << 20));
        let addresses = pools.each_ref().map(|pool| pool.share(2).unwrap());
        [0, 1].map(|end| {
            (pools[end].clone(), PeerMemory::open(addresses[1 - end].clone(), pools[end].clone()).unwrap())
        })
    }

    #[test]
    fn a_slot_is_reused_only_after_it_is_handed_back() {
        let [(pool, mut lender), (_, mut borrower)] = linked_ends();
        for round in 0..10 {
            let slot = lender.lend(&Arc::new(pool.copy(&[round as f32; 3]))).unwrap();
            drop(pool.copy(&[-1.0; 3]));
            let borrowed = borrower.borrow(slot, 3).unwrap();
            assert_eq!((&*borrowed, borrowed.is_writable()), (&[round as f32; 3][..], false));
            assert!(borrower.take_finished(8).is_empty() && lender.is_in_use());
            drop(borrowed);
            assert_eq!(borrower.take_finished(8), [slot]);
            assert!(lender.take_back(slot).is_ok() && lender.take_back(slot).is_err());
        }
    }

    #[test]
    fn a_borrowed_buffer_outlives_the_link_and_its_lender() {
        let [(pool, mut lender), (_own_pool, borrower)] = linked_ends();
        let borrowed = borrower.borrow(lender.lend(&Arc::new(pool.copy(&[7.0; 3]))).unwrap(), 3).unwrap();
        drop((lender, borrower));
        let later: Vec<_> = (0..4).map(|_| pool.copy(&[1.0; 3])).collect();
        drop((later, pool));
        assert_eq!(*borrowed, [7.0; 3]);
    }

    #[test]
    fn a_new_link_ends_the_loans_that_the_borrower_never_got_or_has_dropped() {
        let [(pool, mut lender), (_own_pool, mut borrower)] = linked_ends();
        let [kept, lost] = [7.0, 8.0].map(|value| lender.lend(&Arc::new(pool.copy(&[value; 3]))).unwrap());
        let borrowed = borrower.borrow(kept, 3).unwrap();
        lender.keep_loans(&borrower.take_inventory());
        assert!(lender.take_back(lost).is_err() && lender.is_in_use());
        drop(borrowed);
        lender.keep_loans(&borrower.take_inventory());
        assert!(!lender.is_in_use() && borrower.take_finished(8).is_empty());
    }

    #[test]
    fn loans_end_when_the_borrower_is_gone() {
        let [(pool, mut lender), borrower] = linked_ends();
        lender.lend(&Arc::new(pool.copy(&[7.0; 3]))).unwrap();
        drop(borrower);
        assert!(!lender.is_in_use());
    }
}
