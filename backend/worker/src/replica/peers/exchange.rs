//! Joins a worker's `PeerSlice` to its links: it sends each of the slice's frames to a peer or through the server, and
//! tells the engine how far the round has come.

use std::{collections::HashMap, time::Instant};

use shoal_buffers::{Buffer, BufferPool, Frame, FromWorkerFrame, PeerFrame};
use shoal_param_server::{BlockSum, PeerOutput, PeerSlice};
use shoal_protocol::{FromWorker, LinkRates, PeerReport, PeerRound, RoundId, ShardRange, WorkerId};
use shoal_wire::LinkSender;

use super::meter::RateMeter;

pub struct Exchange {
    slice: PeerSlice,
    /// It is `None` once the connection to the run has closed.
    to_run: Option<LinkSender<FromWorkerFrame>>,
    /// The pool whose buffers the link to the run takes.
    run_pool: BufferPool,
    links: HashMap<WorkerId, LinkSender<PeerFrame>>,
    /// The open round's traffic with other machines.
    sending: RateMeter,
    receiving: RateMeter,
    /// The bytes of all blocks that were sent to peers, and received from them.
    bytes_sent: u64,
    bytes_received: u64,
}

fn tensor_bytes(frame: &PeerFrame) -> u64 {
    frame.tensors.iter().map(|tensor| tensor.bytes()).sum()
}

/// The rounds.
impl Exchange {
    pub fn new(slice: PeerSlice, to_run: LinkSender<FromWorkerFrame>, run_pool: BufferPool) -> Self {
        Self {
            slice,
            to_run: Some(to_run),
            run_pool,
            links: HashMap::new(),
            sending: RateMeter::default(),
            receiving: RateMeter::default(),
            bytes_sent: 0,
            bytes_received: 0,
        }
    }

    pub fn disconnect(&mut self) {
        self.to_run = None;
        self.links.clear();
    }

    pub fn report(&self, report: PeerReport, tensors: Vec<Buffer>) {
        self.to_run
            .as_ref()
            .inspect(|to_run| to_run.send(Frame { message: FromWorker::Peers(report), tensors }));
    }

    pub fn open(&mut self, round: PeerRound) {
        self.sending = RateMeter::default();
        self.receiving = RateMeter::default();
        self.slice.open(round);
        self.send_outputs();
    }

    pub fn is_open(&self, round_id: RoundId) -> bool {
        self.slice.round().is_some_and(|round| round.round_id == round_id)
    }

    pub fn flush(&mut self, round_id: RoundId) {
        self.slice.flush(round_id);
        self.send_outputs();
    }

    pub fn close(&mut self, round_id: RoundId) {
        self.slice.close(round_id);
    }

    pub fn push(&mut self, round_id: RoundId, block: usize, piece: ShardRange, tensor: Option<Buffer>) {
        self.slice.push(round_id, block, piece, tensor);
        self.send_outputs();
    }

    pub fn take_sum(&mut self, round_id: RoundId) -> Option<Vec<BlockSum>> {
        self.slice.take_sum(round_id)
    }

    /// Tells the engine what the open round still lacks, if there is one.
    pub fn report_progress(&self) {
        if let Some(round) = self.slice.round() {
            let holding = PeerReport::Holding {
                round_id: round.round_id,
                incomplete_prefix: self.slice.incomplete_prefix(),
                rates: None,
            };
            self.report(holding, Vec::new());
        }
    }

    /// Returns the bytes that were sent to peers, and those received from them.
    pub fn bytes(&self) -> (u64, u64) {
        (self.bytes_sent, self.bytes_received)
    }

    fn send_outputs(&mut self) {
        while let Some(output) = self.slice.poll_output() {
            match output {
                PeerOutput::ToPeer(peer, frame) => self.send(peer, frame),
                PeerOutput::Complete(round_id) => {
                    let peaks = self.sending.peak().zip(self.receiving.peak());
                    let rates = peaks.map(|(sending, receiving)| LinkRates { sending, receiving });
                    self.report(PeerReport::Holding { round_id, incomplete_prefix: 0, rates }, Vec::new());
                }
                PeerOutput::Malformed(peer) => {
                    self.remove_link(
                        peer,
                        "it sent a malformed frame: its block is not one of the round's".to_owned(),
                    );
                }
            }
        }
    }

    /// A frame for a link that has just broken is dropped, since the engine then replaces the round.
    fn send(&mut self, peer: WorkerId, frame: PeerFrame) {
        self.bytes_sent += tensor_bytes(&frame);
        if self.slice.round().is_some_and(|round| round.relayed.contains(&peer)) {
            let copies = frame.tensors.iter().map(|tensor| self.run_pool.copy(tensor)).collect();
            self.report(PeerReport::Relay { to: peer, message: frame.message }, copies);
        } else if let Some(link) = self.links.get(&peer) {
            link.send(frame);
        }
    }
}

/// The links.
impl Exchange {
    pub fn add_link(&mut self, peer: WorkerId, link: LinkSender<PeerFrame>) {
        self.links.insert(peer, link);
        self.report(PeerReport::Linked(peer), Vec::new());
    }

    /// Closes the link to a peer, and reports why, unless it is closed already.
    pub fn remove_link(&mut self, peer: WorkerId, reason: String) {
        if self.links.remove(&peer).is_some() {
            self.report(PeerReport::Unlinked { peer, reason }, Vec::new());
        }
    }

    /// The frame `is_metered` if it has come straight from another machine.
    pub fn handle_frame(&mut self, peer: WorkerId, frame: PeerFrame, is_metered: bool) {
        let bytes = tensor_bytes(&frame);
        self.bytes_received += bytes;
        if is_metered && self.is_open(frame.message.round_id) {
            self.receiving.record(bytes, Instant::now());
        }
        self.slice.handle_frame(peer, frame);
        self.send_outputs();
    }

    /// Call this when a socket to another machine has taken a block.
    pub fn record_sent(&mut self, bytes: u64) {
        self.sending.record(bytes, Instant::now());
    }
}
