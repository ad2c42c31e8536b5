//! One connection of a replica: the tensors that have arrived on it, and the sending of its own.
//!
//! A method that blocks takes `interrupt`, which it calls now and then. An error from that ends the wait.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use shoal_buffers::{
    Buffer, BufferPool, Compressor, Frame, FromWorkerFrame,
    tensor_bytes::{TRANSFER_WINDOW, buffer_bytes, to_chunks},
};
use shoal_param_server::BlockSum;
use shoal_protocol::{
    BLOCK_VALUES, Codec, FromReplica, FromWorker, Incarnation, Pass, PeerOrder, RoundId, ShardRange, Task,
    TaskAnswer, ToReplica, TransferId, TransferMessage, WorkerStats,
};
use shoal_wire::LinkSender;

use super::{
    peers::Peers,
    piece::{Segment, fill_block, overlapping, read_block},
};

const INTERRUPT_INTERVAL: Duration = Duration::from_millis(100);

pub struct Connection {
    state: Mutex<State>,
    changed: Condvar,
    pool: BufferPool,
    codec: Codec,
    /// It is `None` in the topology `server`.
    peers: Option<Peers>,
}

#[derive(Default)]
struct State {
    /// It is `None` once the connection has closed.
    sender: Option<LinkSender<FromWorkerFrame>>,
    is_main: bool,
    /// The incarnation of the slices. A sum from an earlier one that has not arrived never will.
    incarnation: Incarnation,
    /// Every round before this one is over.
    oldest_open_round: RoundId,
    /// The latest round that the peers were told to sum.
    peer_round: Option<RoundId>,
    sums: BTreeMap<RoundId, BTreeMap<usize, BlockSum>>,
    transfers: BTreeMap<TransferId, Transfer>,
    stats: WorkerStats,
}

#[derive(Default)]
struct Transfer {
    received: VecDeque<Arc<Buffer>>,
    unacknowledged: usize,
    is_cancelled: bool,
}

impl State {
    /// Returns `None` if nothing more can cross in this transfer.
    fn open_transfer(&mut self, id: TransferId) -> Option<&mut Transfer> {
        self.sender.as_ref()?;
        Some(self.transfers.entry(id).or_default()).filter(|transfer| !transfer.is_cancelled)
    }
}

/// What the network thread calls.
impl Connection {
    pub(super) fn new(
        sender: LinkSender<FromWorkerFrame>,
        pool: BufferPool,
        codec: Codec,
        peers: Option<Peers>,
    ) -> Self {
        let state = State { sender: Some(sender), ..State::default() };
        Self { state: Mutex::new(state), changed: Condvar::new(), pool, codec, peers }
    }

    /// Keeps a message's tensors, and returns the message if the script must read it.
    pub(super) fn absorb(&self, message: ToReplica, mut tensors: Vec<Arc<Buffer>>) -> Option<ToReplica> {
        let mut state = self.state.lock();
        state.stats.bytes_received += tensors.iter().map(|tensor| tensor.bytes()).sum::<u64>();
        match &message {
            ToReplica::Probe => {
                state.sender.as_ref()?.send(FromWorker::Replica(FromReplica::Alive).into());
                self.peers.as_ref()?.exchange().report_progress();
            }
            ToReplica::Sum { round_id, block } => {
                state.sums.entry(*round_id).or_default().insert(*block, tensors.pop());
            }
            ToReplica::Transfer { id, message: TransferMessage::Chunk } => {
                state.open_transfer(*id)?.received.extend(tensors);
            }
            ToReplica::Transfer { id, message: TransferMessage::Ack { buffers } } => {
                let transfer = state.open_transfer(*id)?;
                transfer.unacknowledged = transfer.unacknowledged.saturating_sub(*buffers);
            }
            ToReplica::Transfer { id, message: TransferMessage::Cancel } => {
                state.transfers.insert(*id, Transfer { is_cancelled: true, ..Transfer::default() });
            }
            ToReplica::Main { is_main } => {
                state.is_main = *is_main;
                return Some(message);
            }
            ToReplica::Task { task, .. } => {
                state.oldest_open_round = task.plan.round_id;
                return Some(message);
            }
            ToReplica::Commit { round_id, .. } => {
                state.oldest_open_round = RoundId { round: round_id.round + 1, ..*round_id };
                if let Some(blocks) =
                    self.peers.as_ref().and_then(|peers| peers.exchange().take_sum(*round_id))
                {
                    state.sums.insert(*round_id, blocks.into_iter().enumerate().collect());
                }
                return Some(message);
            }
            _ => return Some(message),
        }
        self.changed.notify_all();
        None
    }

    pub(super) fn handle_peer_order(&self, order: PeerOrder, tensors: Vec<Arc<Buffer>>) {
        if let PeerOrder::Open(round) = &order {
            self.state.lock().peer_round = Some(round.round_id);
        }
        self.peers.as_ref().inspect(|peers| peers.handle_order(order, tensors));
    }

    pub(super) fn handle_new_slices(&self, incarnation: Incarnation) {
        self.state.lock().incarnation = incarnation;
        self.changed.notify_all();
    }

    /// Main stays main only if the run has ended, since otherwise another replica takes its place.
    pub(super) fn close(&self, has_run_ended: bool) {
        self.peers.as_ref().inspect(|peers| peers.close());
        let mut state = self.state.lock();
        state.sender = None;
        state.is_main &= has_run_ended;
        self.changed.notify_all();
    }
}

/// Messages and passes.
impl Connection {
    pub fn send(&self, frame: impl Into<FromWorkerFrame>) {
        let sender = self.state.lock().sender.clone();
        sender.inspect(|sender| sender.send(frame.into()));
    }

    /// Returns what the run has said last, even if the script has yet to read that.
    pub fn is_main(&self) -> bool {
        self.state.lock().is_main
    }

    /// Whether a result for this round could still count.
    pub fn is_round_open(&self, round_id: RoundId) -> bool {
        let state = self.state.lock();
        state.sender.is_some() && round_id >= state.oldest_open_round
    }

    /// Blocks until `poll` returns a value.
    fn wait<T, E>(
        &self,
        interrupt: &dyn Fn() -> Result<(), E>,
        mut poll: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T, E> {
        loop {
            let mut state = self.state.lock();
            if let Some(value) = poll(&mut state) {
                return Ok(value);
            }
            let has_timed_out = self.changed.wait_for(&mut state, INTERRUPT_INTERVAL).timed_out();
            drop(state);
            if has_timed_out {
                interrupt()?;
            }
        }
    }

    /// Pushes some blocks of one piece of a vector of `length` values. `segments` are in order. Unless
    /// `allows_non_finite`, it stops at the first block that is not finite, so that no slice adds that, and returns false.
    pub fn push(
        &self,
        (round_id, shards): (RoundId, ShardRange),
        length: usize,
        blocks: Range<usize>,
        segments: &[Segment],
        allows_non_finite: bool,
    ) -> bool {
        // A round that peers have summed before the latest one is over, so its blocks go nowhere.
        let is_for_peers = self.state.lock().peer_round >= Some(round_id);
        let peers = self.peers.as_ref().filter(|_| is_for_peers);
        let pool = peers.map_or(&self.pool, Peers::pool);
        let mut compressor = Compressor::new(self.codec, 0, pool.clone());
        for block in blocks.rev() {
            let start = block * BLOCK_VALUES;
            let end = length.min(start + BLOCK_VALUES);
            let parts = overlapping(segments, start, end);
            let mut tensor = None;
            if !parts.is_empty() {
                let mut buffer = pool.take(end - start);
                if !fill_block(&mut buffer, start, parts) && !allows_non_finite {
                    return false;
                }
                tensor = Some(compressor.compress(buffer, start));
            }
            if let Some(peers) = peers {
                peers.exchange().push(round_id, block, shards, tensor);
            } else {
                self.state.lock().stats.bytes_sent += tensor.as_ref().map_or(0, Buffer::bytes);
                self.send(Frame {
                    message: FromWorker::Push { round_id, shards, block },
                    tensors: Vec::from_iter(tensor),
                });
            }
        }
        true
    }

    /// Ends a task, with one note for each of its shards.
    pub fn answer(&self, task: Task, notes: Vec<Bytes>, busy: Duration) {
        let mut state = self.state.lock();
        if task.plan.pass != Pass::Validate {
            state.stats.samples_processed += task.rows() as u64;
            state.stats.gradient_computations += task.rows().min(task.shards.len() as usize) as u64;
        }
        state.stats.compute_time_ms += busy.as_secs_f64() * 1e3;
        state.stats.communication_rounds += 1;
        let mut stats = state.stats;
        drop(state);
        let (sent, received) = self.peers.as_ref().map(|peers| peers.exchange().bytes()).unwrap_or_default();
        stats.bytes_sent += sent;
        stats.bytes_received += received;
        self.send(FromWorker::Answer(TaskAnswer {
            task,
            losses: Vec::new(),
            outcomes: Vec::new(),
            notes,
            busy,
            stats,
        }));
    }

    /// Blocks until all of a committed round's sum is here. Returns false if a part of it was lost with its slice.
    pub fn wait_for_sum<E>(
        &self,
        round_id: RoundId,
        length: usize,
        interrupt: &dyn Fn() -> Result<(), E>,
    ) -> Result<bool, E> {
        self.wait(interrupt, |state| {
            if state.sums.get(&round_id).map_or(0, BTreeMap::len) >= length.div_ceil(BLOCK_VALUES) {
                return Some(true);
            }
            (state.sender.is_none() || state.incarnation > round_id.incarnation).then_some(false)
        })
    }

    /// Fills `out` with the sum's values from `offset` on, divided by `divisor`. Returns whether they are all finite.
    pub fn read_sum(&self, round_id: RoundId, mut offset: usize, mut out: &mut [f32], divisor: f32) -> bool {
        let mut is_finite = true;
        while !out.is_empty() {
            let start = offset % BLOCK_VALUES;
            let (part, rest) = out.split_at_mut(out.len().min(BLOCK_VALUES - start));
            let block = self
                .state
                .lock()
                .sums
                .get(&round_id)
                .and_then(|sum| sum.get(&(offset / BLOCK_VALUES))?.clone());
            is_finite &= read_block(block.as_deref(), self.codec, start, part, divisor);
            offset += part.len();
            out = rest;
        }
        is_finite
    }

    /// Frees the sums of this round and of all before it.
    pub fn release_sums(&self, round_id: RoundId) {
        self.state.lock().sums.retain(|other, _| *other > round_id);
    }
}

/// Transfers of the state. Each method moves one tensor, and returns false if the transfer has been given up.
impl Connection {
    pub fn send_tensor<E>(
        &self,
        id: TransferId,
        bytes: &[u8],
        interrupt: &dyn Fn() -> Result<(), E>,
    ) -> Result<bool, E> {
        for tensors in to_chunks(&self.pool, bytes) {
            let has_room = self.wait(interrupt, |state| {
                let Some(transfer) = state.open_transfer(id) else { return Some(false) };
                (transfer.unacknowledged < TRANSFER_WINDOW).then(|| {
                    transfer.unacknowledged += tensors.len();
                    true
                })
            })?;
            if !has_room {
                return Ok(false);
            }
            let message = FromReplica::Transfer { id, message: TransferMessage::Chunk };
            self.send(Frame { message: FromWorker::Replica(message), tensors });
        }
        Ok(true)
    }

    pub fn receive_tensor<E>(
        &self,
        id: TransferId,
        mut out: &mut [u8],
        interrupt: &dyn Fn() -> Result<(), E>,
    ) -> Result<bool, E> {
        while !out.is_empty() {
            let wanted = out.len().div_ceil(4 * self.pool.capacity()).min(TRANSFER_WINDOW / 4);
            let arrived = self.wait(interrupt, |state| {
                let Some(Transfer { received, .. }) = state.open_transfer(id) else {
                    return Some(Vec::new());
                };
                (!received.is_empty()).then(|| received.drain(..wanted.min(received.len())).collect())
            })?;
            if arrived.is_empty() {
                return Ok(false);
            }
            let buffers = arrived.len();
            for buffer in arrived {
                let bytes = buffer_bytes(&buffer, out.len() as u64);
                let (part, rest) = out.split_at_mut(bytes.len());
                part.copy_from_slice(bytes);
                out = rest;
            }
            self.send(FromWorker::Replica(FromReplica::Transfer {
                id,
                message: TransferMessage::Ack { buffers },
            }));
        }
        Ok(true)
    }

    /// Forgets a transfer that is over, and all before it.
    pub fn end_transfer(&self, id: TransferId) {
        self.state.lock().transfers.retain(|other, _| *other > id);
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use shoal_wire::channel;

    use super::*;

    const ROUND: RoundId = RoundId { incarnation: Incarnation(0), round: 1 };

    fn never() -> Result<(), Infallible> {
        Ok(())
    }

    #[test]
    fn a_piece_crosses_blocks_with_gaps_and_is_read_back_divided() {
        let (sender, pushes) = channel();
        let connection =
            Connection::new(sender, BufferPool::with_capacity(BLOCK_VALUES, 0), Codec::None, None);
        let length = 3 * BLOCK_VALUES + 1;
        let segments = [
            Segment { offset: 1, values: &[1.0], weight: 2.0 },
            Segment { offset: BLOCK_VALUES - 1, values: &[3.0, 4.0], weight: 3.0 },
        ];
        assert!(connection.push((ROUND, ShardRange::new(0, 1)), length, 0..4, &segments, false));
        for (block, has_tensor) in [true, true, false, false].into_iter().enumerate().rev() {
            let tensors = pushes.receive().unwrap().tensors;
            assert_eq!(tensors.len(), usize::from(has_tensor));
            connection.absorb(
                ToReplica::Sum { round_id: ROUND, block },
                tensors.into_iter().map(Arc::new).collect(),
            );
        }
        assert_eq!(connection.wait_for_sum(ROUND, length, &never), Ok(true));
        let mut values = [9.0; 3];
        assert!(connection.read_sum(ROUND, BLOCK_VALUES - 2, &mut values, 2.0));
        assert_eq!(values.map(f32::to_bits), [-0.0, 4.5, 6.0].map(f32::to_bits));
    }

    #[test]
    fn a_block_that_is_not_finite_is_not_sent_and_a_lost_sum_is_not_awaited() {
        let (sender, pushes) = channel();
        let connection =
            Connection::new(sender, BufferPool::with_capacity(BLOCK_VALUES, 0), Codec::None, None);
        let segments = [Segment { offset: 0, values: &[f32::MAX], weight: 2.0 }];
        assert!(!connection.push((ROUND, ShardRange::new(0, 1)), 1, 0..1, &segments, false));
        assert!(pushes.try_receive().is_none());
        connection.handle_new_slices(Incarnation(1));
        assert_eq!(connection.wait_for_sum(ROUND, 1, &never), Ok(false));
    }
}
