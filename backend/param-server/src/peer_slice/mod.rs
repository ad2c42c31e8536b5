//! A worker's part in summing a script's passes with its peers. It sums the blocks that it owns, adds its host's pieces of
//! those that it collects, passes sums on, and gathers the whole sum for its own script. `routes.rs` says who does which.

mod routes;

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
};

use routes::Routes;
use shoal_buffers::{Buffer, Frame, PeerFrame};
use shoal_protocol::{PeerMessage, PeerRound, RoundId, ShardRange, WorkerId};

use crate::{
    block_sum::{BlockCodec, BlockSum},
    reducer::TreeSum,
};

pub enum PeerOutput {
    ToPeer(WorkerId, PeerFrame),
    /// The member now holds every block's sum.
    Complete(RoundId),
    /// This peer has sent a frame that does not fit the round. It was dropped.
    Malformed(WorkerId),
}

/// After each other call, call `poll_output` until it returns `None`.
pub struct PeerSlice {
    member: WorkerId,
    codec: BlockCodec,
    last_opened: RoundId,
    /// The latest round's routes, which the next round can usually use too.
    routes: Option<Routes>,
    open: Option<OpenRound>,
    /// Each block's sum as it was sent, once it has come. They outlast a round that is given up.
    sums: Vec<Option<BlockSum>>,
    /// The frames that have overtaken the engine's order to open their round.
    early_frames: Vec<(WorkerId, PeerFrame)>,
    outputs: VecDeque<PeerOutput>,
}

struct OpenRound {
    round: PeerRound,
    /// The pieces that wait for their siblings, by block.
    waiting: BTreeMap<usize, TreeSum<BlockSum>>,
    missing_sums: usize,
}

impl PeerSlice {
    pub fn new(member: WorkerId, codec: BlockCodec) -> Self {
        Self {
            member,
            codec,
            last_opened: RoundId::default(),
            routes: None,
            open: None,
            sums: Vec::new(),
            early_frames: Vec::new(),
            outputs: VecDeque::new(),
        }
    }

    pub fn poll_output(&mut self) -> Option<PeerOutput> {
        self.outputs.pop_front()
    }

    pub fn open(&mut self, round: PeerRound) {
        let all_blocks = self.codec.blocks(round.values);
        self.sums.resize(all_blocks, None);
        self.sums[..round.blocks].fill(None);
        if !self.routes.as_ref().is_some_and(|routes| routes.is_for(&round.cut, all_blocks)) {
            self.routes = Some(Routes::new(round.cut.clone(), all_blocks, self.member));
        }
        self.last_opened = round.round_id;
        self.outputs.extend((round.blocks == 0).then_some(PeerOutput::Complete(round.round_id)));
        self.open = Some(OpenRound { missing_sums: round.blocks, round, waiting: BTreeMap::new() });
        for (peer, frame) in mem::take(&mut self.early_frames) {
            self.handle_frame(peer, frame);
        }
    }

    /// Returns the round that is being summed.
    pub fn round(&self) -> Option<&PeerRound> {
        self.open.as_ref().map(|open| &open.round)
    }

    /// Returns the number of blocks up to the last one whose sum has not come.
    pub fn incomplete_prefix(&self) -> usize {
        self.sums.iter().rposition(Option::is_none).map_or(0, |block| block + 1)
    }

    pub fn close(&mut self, round_id: RoundId) {
        self.open.take_if(|open| open.round.round_id == round_id);
    }

    /// Ends a round that was committed, and returns its blocks' sums. Returns `None` if the server has summed it.
    pub fn take_sum(&mut self, round_id: RoundId) -> Option<Vec<BlockSum>> {
        let sums = mem::take(&mut self.sums);
        self.early_frames.retain(|(_, frame)| frame.message.round_id > round_id);
        self.open.take().filter(|open| open.round.round_id == round_id)?;
        sums.into_iter().collect()
    }

    /// Sends on every piece that waits for the rest of its host's, and holds no more back in this round.
    pub fn flush(&mut self, round_id: RoundId) {
        let Some(open) = self.open.as_mut().filter(|open| open.round.round_id == round_id) else { return };
        open.round.host_pieces.clear();
        for block in open.waiting.keys().copied().collect::<Vec<_>>() {
            self.pass_on(block);
        }
    }

    /// Takes a piece that this member's own script has computed.
    pub fn push(&mut self, round_id: RoundId, block: usize, piece: ShardRange, tensor: Option<Buffer>) {
        let message = PeerMessage { round_id, block, piece: Some(piece) };
        self.handle_frame(
            self.member,
            Frame { message, tensors: tensor.map(Arc::new).into_iter().collect() },
        );
    }

    /// A frame that comes too late is dropped.
    pub fn handle_frame(&mut self, from: WorkerId, mut frame: PeerFrame) {
        let PeerMessage { round_id, block, piece } = frame.message;
        if round_id > self.last_opened {
            return self.early_frames.push((from, frame));
        }
        let Some((open, routes)) = self.open.as_ref().zip(self.routes.as_ref()) else { return };
        let round = &open.round;
        // A script pushes all of its blocks, even when the round needs only the first ones.
        if round.round_id != round_id || (from == self.member && block >= round.blocks) {
            return;
        }
        let is_on_route = |piece| match piece {
            Some(piece) => {
                round.summation.is_piece(piece)
                    && (from == self.member || routes.children(block).any(|child| child == from))
            }
            None => routes.parent(block) == Some(from),
        };
        if block >= round.blocks
            || !is_on_route(piece)
            || !self.codec.fits(&frame.tensors, round.values, block)
        {
            return self.outputs.push_back(PeerOutput::Malformed(from));
        }
        match piece {
            Some(piece) => self.add_piece(block, piece, frame.tensors.pop()),
            None => self.keep_sum(block, frame.tensors.pop()),
        }
    }

    fn add_piece(&mut self, block: usize, piece: ShardRange, sent: BlockSum) {
        let Some((open, routes)) = self.open.as_mut().zip(self.routes.as_ref()) else { return };
        let OpenRound { round, waiting, .. } = open;
        if self.sums[block].is_some() {
            return;
        }
        if let Some(parent) = routes.parent(block)
            && !(routes.collects(block) && awaits_sibling(round, piece))
        {
            return self.outputs.push_back(to_peer(parent, round.round_id, block, Some(piece), sent));
        }
        let pieces = waiting.entry(block).or_insert_with(|| TreeSum::new(round.summation));
        let value = self.codec.decode(sent, round.values, block);
        pieces.insert(piece, value, |left, right| self.codec.add(left, right));
        self.pass_on(block);
    }

    /// Sends what is finished of a block: its sum if this member owns it, and otherwise its host's pieces.
    fn pass_on(&mut self, block: usize) {
        let Some((open, routes)) = self.open.as_mut().zip(self.routes.as_ref()) else { return };
        let OpenRound { round, waiting, .. } = open;
        let Some(pieces) = waiting.get_mut(&block) else { return };
        if let Some(parent) = routes.parent(block) {
            for (piece, value) in pieces.extract(|piece| !awaits_sibling(round, piece)) {
                let sent = self.codec.encode(value);
                self.outputs.push_back(to_peer(parent, round.round_id, block, Some(piece), sent));
            }
        } else if let Some(total) = pieces.total().cloned() {
            self.keep_sum(block, self.codec.encode(total));
        }
    }

    fn keep_sum(&mut self, block: usize, sum: BlockSum) {
        let Some((open, routes)) = self.open.as_mut().zip(self.routes.as_ref()) else { return };
        if self.sums[block].is_some() {
            return;
        }
        let round_id = open.round.round_id;
        self.outputs
            .extend(routes.children(block).map(|child| to_peer(child, round_id, block, None, sum.clone())));
        self.sums[block] = Some(sum);
        open.waiting.remove(&block);
        open.missing_sums -= 1;
        self.outputs.extend((open.missing_sums == 0).then_some(PeerOutput::Complete(round_id)));
    }
}

/// Whether a piece is only a part of one that its host sends.
fn awaits_sibling(round: &PeerRound, piece: ShardRange) -> bool {
    round.host_pieces.iter().any(|whole| *whole != piece && whole.contains(piece))
}

fn to_peer(
    peer: WorkerId,
    round_id: RoundId,
    block: usize,
    piece: Option<ShardRange>,
    sent: BlockSum,
) -> PeerOutput {
    let message = PeerMessage { round_id, block, piece };
    PeerOutput::ToPeer(peer, Frame { message, tensors: sent.into_iter().collect() })
}
