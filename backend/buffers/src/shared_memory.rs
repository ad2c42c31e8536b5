//! The two ends of a link on which tensors stay in shared memory, and only their slots' numbers cross the socket.
//!
//! The server is the host. It lends weights, which nobody writes, until the worker hands them back. For each
//! gradient that it receives it grants a blank slot, which belongs to the worker alone until it comes back filled.
//! A tensor that is in no slot crosses the socket, as a worker's first gradients do.

use std::{collections::HashMap, sync::Arc};

use serde::{Deserialize, Serialize};
use shoal_protocol::{FromWorker, SharedMemory, ToWorker};

use crate::{
    frame::{Frame, FromWorkerFrame, ToWorkerFrame},
    pool::{Buffer, BufferPool},
    region::{Access, Region, Slot},
};

/// A message as it crosses the socket of such a link.
#[derive(Serialize, Deserialize)]
pub struct Envelope<Message> {
    message: Message,
    /// The slots that hold the frame's tensors.
    slots: Vec<u32>,
    /// The length of each of those tensors.
    values: usize,
    /// The slots that the host grants, or that the guest hands back. A guest that could not open the memory sends
    /// `None`.
    transferred: Option<Vec<u32>>,
}

#[derive(Debug, thiserror::Error)]
#[error("a frame names a slot of shared memory that is not its sender's")]
pub struct SlotNotHeld;

/// The server's end, which keeps track of every slot that the worker holds.
pub struct HostEnd {
    pool: BufferPool,
    /// Whether the worker has opened the memory. Until it has, tensors cross the socket.
    is_open: bool,
    /// The weights that the worker may be reading, by slot. One slot may be lent several times.
    lent: HashMap<u32, Vec<Arc<Buffer>>>,
    /// The blank buffers that the worker may be writing, by slot.
    granted: HashMap<u32, Buffer>,
    /// How many gradients have arrived since the last grant.
    grants_due: usize,
    max_granted: usize,
}

impl HostEnd {
    /// `pool` must be the one that was shared. The worker holds at most `max_granted` blank slots at once.
    pub fn new(pool: BufferPool, max_granted: usize) -> Self {
        Self {
            pool,
            is_open: false,
            lent: HashMap::new(),
            granted: HashMap::new(),
            grants_due: 0,
            max_granted,
        }
    }

    pub fn encode(&mut self, frame: ToWorkerFrame) -> Frame<Envelope<ToWorker>, Arc<Buffer>> {
        let Frame { message, mut tensors } = frame;
        let values = tensors.first().map_or(0, |first| first.len());
        let mut slots = Vec::new();
        if self.is_open {
            let all_shared: Option<_> = tensors.iter().map(|tensor| tensor.slot_in(&self.pool)).collect();
            slots = all_shared.unwrap_or_default();
        }
        for (slot, tensor) in slots.iter().zip(tensors.drain(..slots.len())) {
            self.lent.entry(*slot).or_default().push(tensor);
        }
        let count = std::mem::take(&mut self.grants_due).min(self.max_granted - self.granted.len());
        let grants = (0..count).filter_map(|_| self.grant()).collect();
        Frame { message: Envelope { message, slots, values, transferred: Some(grants) }, tensors }
    }

    /// Whether the worker has yet to hand back something that it was lent.
    pub fn has_loans(&self) -> bool {
        self.lent.values().any(|loans| !loans.is_empty())
    }

    /// Keeps the lent values as they are for as long as the memory lasts, since the worker may still read them.
    pub fn abandon_loans(&self) {
        self.lent.values().flatten().for_each(|buffer| buffer.abandon());
    }

    /// Sets a blank slot aside for the worker. Returns `None` if the shared memory is used up.
    fn grant(&mut self) -> Option<u32> {
        let blank = self.pool.take(self.pool.capacity());
        let slot = blank.slot_in(&self.pool)?;
        self.granted.insert(slot, blank);
        Some(slot)
    }

    pub fn decode(
        &mut self,
        frame: Frame<Envelope<FromWorker>, Buffer>,
    ) -> Result<FromWorkerFrame, SlotNotHeld> {
        let Frame { message: Envelope { message, slots, values, transferred }, mut tensors } = frame;
        self.is_open = transferred.is_some();
        for slot in transferred.unwrap_or_default() {
            let was_lent = self.lent.get_mut(&slot).and_then(Vec::pop).is_some();
            if !was_lent && self.granted.remove(&slot).is_none() {
                return Err(SlotNotHeld);
            }
        }
        for slot in slots {
            let filled = self.granted.remove(&slot).ok_or(SlotNotHeld)?;
            tensors.push(filled.truncated(values).ok_or(SlotNotHeld)?);
        }
        if self.is_open {
            self.grants_due += tensors.len();
        }
        Ok(Frame { message, tensors })
    }
}

impl Drop for HostEnd {
    /// A worker that was only frozen may still write its blank slots and read its weights, so none is ever reused.
    fn drop(&mut self) {
        for buffer in self.granted.values().chain(self.lent.values().flatten().map(Arc::as_ref)) {
            buffer.retire();
        }
    }
}

/// The worker's end.
pub struct GuestEnd {
    /// This is `None` if the memory could not be opened, and all tensors then cross the socket.
    region: Option<Arc<Region>>,
    pool: BufferPool,
}

impl GuestEnd {
    /// The worker must take its gradients' buffers from `pool`, which is where granted slots go.
    pub fn open(address: &SharedMemory, pool: BufferPool) -> Self {
        Self { region: Region::open(address, pool.capacity()).ok(), pool }
    }

    pub fn encode(&self, frame: FromWorkerFrame) -> Frame<Envelope<FromWorker>, Buffer> {
        let Frame { message, mut tensors } = frame;
        let values = tensors.first().map_or(0, |first| first.len());
        let mut slots = Vec::new();
        if tensors.iter().all(Buffer::is_shared) {
            slots = tensors.drain(..).filter_map(|tensor| tensor.retire()).collect();
        }
        let transferred = self.region.as_ref().map(|region| region.take_dropped());
        Frame { message: Envelope { message, slots, values, transferred }, tensors }
    }

    pub fn decode(
        &self,
        frame: Frame<Envelope<ToWorker>, Arc<Buffer>>,
    ) -> Result<ToWorkerFrame, SlotNotHeld> {
        let Frame { message: Envelope { message, slots, values, transferred }, mut tensors } = frame;
        let granted = transferred.into_iter().flatten().map(|index| self.slot(index, Access::Write));
        self.pool.add_granted_slots(granted.collect::<Result<_, _>>()?);
        for index in slots {
            let weights = Buffer::from_lent_slot(self.slot(index, Access::Read)?);
            tensors.push(Arc::new(weights.truncated(values).ok_or(SlotNotHeld)?));
        }
        Ok(Frame { message, tensors })
    }

    fn slot(&self, index: u32, access: Access) -> Result<Slot, SlotNotHeld> {
        self.region.as_ref().and_then(|region| region.slot(index, access)).ok_or(SlotNotHeld)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    /// Returns the server's pool, which shares `slots` slots, and both ends of a link.
    fn link(slots: u64) -> (BufferPool, HostEnd, GuestEnd) {
        let pool = new_pool();
        let guest = GuestEnd::open(&pool.share(slots).unwrap(), new_pool());
        (pool.clone(), HostEnd::new(pool, usize::MAX), guest)
    }

    fn new_pool() -> BufferPool {
        BufferPool::with_capacity(3, 1 << 20)
    }

    fn gradient(guest: &GuestEnd, value: f32) -> Frame<Envelope<FromWorker>, Buffer> {
        guest.encode(Frame { message: FromWorker::Drain, tensors: vec![guest.pool.copy(&[value; 3])] })
    }

    fn any_message() -> ToWorker {
        ToWorker::Expelled { reason: String::new() }
    }

    fn weights(tensor: Buffer) -> ToWorkerFrame {
        Frame { message: any_message(), tensors: vec![tensor.into()] }
    }

    #[test]
    fn after_the_first_round_no_tensor_is_copied_and_the_slots_in_use_stay_few() {
        let (pool, mut host, guest) = link(4);
        for round in 0..100 {
            let pushed = gradient(&guest, round as f32);
            assert_eq!(pushed.tensors.len(), usize::from(round == 0));
            // The gradient is dropped here, as it is once a socket has taken it.
            let updated = pool.copy(&host.decode(pushed).unwrap().tensors[0]);
            let sent = host.encode(weights(updated));
            assert!(sent.tensors.is_empty());
            assert_eq!(**guest.decode(sent).unwrap().tensors[0], [round as f32; 3]);
        }
    }

    #[test]
    fn gradients_beyond_the_limit_of_grants_cross_the_socket() {
        let (pool, _, guest) = link(8);
        let mut host = HostEnd::new(pool.clone(), 2);
        for expected_copies in [5, 3, 3] {
            let pushed: Vec<_> = (0..5).map(|_| gradient(&guest, 1.0)).collect();
            assert_eq!(pushed.iter().map(|frame| frame.tensors.len()).sum::<usize>(), expected_copies);
            pushed.into_iter().for_each(|frame| drop(host.decode(frame).unwrap()));
            guest.decode(host.encode(weights(pool.copy(&[2.0; 3])))).unwrap();
        }
    }

    #[test]
    fn an_evicted_worker_cannot_write_into_anything_that_is_used_later() {
        let (pool, mut host, guest) = link(8);
        host.decode(gradient(&guest, 1.0)).unwrap();
        guest.decode(host.encode(weights(pool.copy(&[2.0; 3])))).unwrap();
        drop(host);
        let later: Vec<_> = (0..20).map(|_| pool.copy(&[3.0; 3])).collect();
        let late = gradient(&guest, 4.0);
        assert!(late.tensors.is_empty() && later.iter().all(|buffer| **buffer == [3.0; 3]));
        assert!(HostEnd::new(pool, usize::MAX).decode(late).is_err());
    }

    #[test]
    fn weights_that_an_evicted_worker_may_still_read_are_not_used_for_anything_else() {
        let (pool, mut host, guest) = link(8);
        host.decode(gradient(&guest, 1.0)).unwrap();
        let lent = guest.decode(host.encode(weights(pool.copy(&[2.0; 3])))).unwrap();
        drop(host);
        let _later: Vec<_> = (0..20).map(|_| pool.copy(&[3.0; 3])).collect();
        assert_ne!(**lent.tensors[0], [3.0; 3]);
    }

    #[test]
    fn a_guest_refuses_a_slot_that_would_have_a_writer_and_another_holder() {
        for (lent, granted, is_accepted) in
            [(vec![0, 0], vec![1], true), (vec![0], vec![0], false), (vec![], vec![1, 1], false)]
        {
            let (_pool, _host, guest) = link(8);
            let envelope =
                Envelope { message: any_message(), slots: lent, values: 3, transferred: Some(granted) };
            assert_eq!(guest.decode(envelope.into()).is_ok(), is_accepted);
        }
    }

    #[test]
    fn a_worker_that_cannot_open_the_memory_gets_copies() {
        let pool = new_pool();
        let elsewhere = SharedMemory { name: "another".to_owned(), ..pool.share(4).unwrap() };
        let mut host = HostEnd::new(pool.clone(), usize::MAX);
        let guest = GuestEnd::open(&elsewhere, new_pool());
        host.decode(gradient(&guest, 1.0)).unwrap();
        let sent = host.encode(weights(pool.copy(&[2.0; 3])));
        assert_eq!(**guest.decode(sent).unwrap().tensors[0], [2.0; 3]);
    }
}
