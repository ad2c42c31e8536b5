//! The part of a replica that works whatever its script is doing: it answers probes, sums blocks with its peers through a
//! real `PeerSlice`, and queues the rest for the script.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use shoal_buffers::{BufferPool, Frame, FromWorkerFrame, PeerFrame, ToWorkerFrame};
use shoal_param_server::{BlockCodec, PeerOutput, PeerSlice};
use shoal_protocol::{
    FromReplica, FromWorker, LinkRates, PeerHello, PeerOrder, PeerPort, PeerReport, RoundId, ToReplica,
    ToWorker, WorkerId,
};

pub struct NetworkThread {
    slice: PeerSlice,
    pool: BufferPool,
    /// The rate that it reports for its link.
    pub rate: f64,
    peer_round: Option<RoundId>,
    /// The blocks that the server's slice has sent.
    sums: BTreeMap<(RoundId, usize), f32>,
    linked: BTreeSet<WorkerId>,
    /// The script's messages, each with its values.
    pub for_script: VecDeque<(ToReplica, Vec<f32>)>,
    pub for_engine: Vec<FromWorkerFrame>,
    pub for_peers: Vec<(WorkerId, PeerFrame)>,
    /// The peers that it has been introduced to, and those whose links it has closed.
    pub introduced: Vec<WorkerId>,
    pub distrusted: Vec<WorkerId>,
}

impl NetworkThread {
    pub fn new(worker: WorkerId, codec: BlockCodec, machine: u32, has_port: bool) -> Self {
        let mut thread = Self {
            pool: codec.pool.clone(),
            slice: PeerSlice::new(worker, codec),
            rate: 1e3,
            peer_round: None,
            sums: BTreeMap::new(),
            linked: BTreeSet::new(),
            for_script: VecDeque::new(),
            for_engine: Vec::new(),
            for_peers: Vec::new(),
            introduced: Vec::new(),
            distrusted: Vec::new(),
        };
        let port = has_port.then(|| PeerPort { address: String::new(), certificate: None, secret: [0; 32] });
        thread.report(PeerReport::Hello(PeerHello { machine: machine.to_string(), port }));
        thread
    }

    fn report(&mut self, report: PeerReport) {
        self.for_engine.push(FromWorker::Peers(report).into());
    }

    pub fn set_linked(&mut self, peer: WorkerId, is_linked: bool) {
        if is_linked && self.linked.insert(peer) {
            self.report(PeerReport::Linked(peer));
        } else if !is_linked && self.linked.remove(&peer) {
            self.report(PeerReport::Unlinked { peer, reason: "it has broken".to_owned() });
        }
    }

    pub fn handle_engine_frame(&mut self, Frame { message, tensors }: ToWorkerFrame) {
        match message {
            ToWorker::Replica(message) => {
                self.handle_message(message, tensors.iter().map(|tensor| tensor[0]).collect())
            }
            ToWorker::Peers(PeerOrder::Introduce(introduction)) => self.introduced.push(introduction.peer),
            ToWorker::Peers(PeerOrder::Forget(peer)) => drop(self.linked.remove(&peer)),
            ToWorker::Peers(PeerOrder::Open(round)) => {
                self.peer_round = Some(round.round_id);
                self.slice.open(round);
            }
            ToWorker::Peers(PeerOrder::Flush(round_id)) => self.slice.flush(round_id),
            ToWorker::Peers(PeerOrder::Close(round_id)) => self.slice.close(round_id),
            ToWorker::Peers(PeerOrder::Relayed { from, message }) => {
                self.slice.handle_frame(from, Frame { message, tensors })
            }
            ToWorker::Peers(PeerOrder::SendSample { .. }) => {
                self.report(PeerReport::Sample { is_last: true })
            }
            _ => {}
        }
        self.send_outputs();
    }

    fn handle_message(&mut self, message: ToReplica, values: Vec<f32>) {
        match message {
            ToReplica::Probe => {
                self.for_engine.push(FromWorker::Replica(FromReplica::Alive).into());
                if let Some(round) = self.slice.round() {
                    let (round_id, incomplete_prefix) = (round.round_id, self.slice.incomplete_prefix());
                    self.report(PeerReport::Holding { round_id, incomplete_prefix, rates: None });
                }
            }
            ToReplica::Sum { round_id, block } => drop(self.sums.insert((round_id, block), values[0])),
            ToReplica::Commit { round_id, .. } => {
                let from_server =
                    std::mem::take(&mut self.sums).into_iter().filter(|((round, _), _)| *round == round_id);
                let sum = match self.slice.take_sum(round_id) {
                    Some(blocks) => blocks.into_iter().flatten().map(|block| block[0]).collect(),
                    None => from_server.map(|(_, value)| value).collect(),
                };
                self.for_script.push_back((message, sum));
            }
            _ => self.for_script.push_back((message, values)),
        }
    }

    /// Takes a frame that the script sends.
    pub fn handle_script_frame(&mut self, mut frame: FromWorkerFrame) {
        match frame.message {
            FromWorker::Push { round_id, shards, block } if self.peer_round >= Some(round_id) => {
                self.slice.push(round_id, block, shards, frame.tensors.pop());
                self.send_outputs();
            }
            _ => self.for_engine.push(frame),
        }
    }

    pub fn handle_peer_frame(&mut self, peer: WorkerId, frame: PeerFrame) {
        self.slice.handle_frame(peer, frame);
        self.send_outputs();
    }

    fn send_outputs(&mut self) {
        while let Some(output) = self.slice.poll_output() {
            match output {
                PeerOutput::ToPeer(to, frame)
                    if self.slice.round().is_some_and(|round| round.relayed.contains(&to)) =>
                {
                    let tensors =
                        frame.tensors.iter().map(|tensor: &Arc<_>| self.pool.copy(tensor)).collect();
                    let message = FromWorker::Peers(PeerReport::Relay { to, message: frame.message });
                    self.for_engine.push(Frame { message, tensors });
                }
                PeerOutput::ToPeer(to, frame) => {
                    self.for_peers.extend(self.linked.contains(&to).then_some((to, frame)))
                }
                PeerOutput::Complete(round_id) => {
                    let rates = Some(LinkRates { sending: self.rate, receiving: self.rate });
                    self.report(PeerReport::Holding { round_id, incomplete_prefix: 0, rates });
                }
                PeerOutput::Malformed(peer) => {
                    self.set_linked(peer, false);
                    self.distrusted.push(peer);
                }
            }
        }
    }
}
