//! The engine's side of the parameter servers: which slots are filled, what the servers hold, and how orders reach them.
//!
//! An order to the embedded server is carried out at once. An order to a remote one is appended to `outputs`.

use std::{collections::VecDeque, iter, mem, ops::Range};

use shoal_buffers::{Buffer, Frame, SharedValues, ToParamServerFrame};
use shoal_param_server::{NonFiniteUpdate, SavedBlock, SliceConfig, SliceOutput, SliceServer};
use shoal_protocol::{
    Block, Incarnation, ParamServerAddress, RequestId, ServerStats, Step, ToParamServer, ToWorker, WorkerId,
};
use shoal_store::{Checkpoint, ChunkedVector};

use crate::EngineOutput;

type Outputs = VecDeque<EngineOutput>;

/// A run with an embedded server has one slot, which is this one.
pub const EMBEDDED_SLOT: usize = 0;

pub struct Servers {
    config: SliceConfig,
    slots: Vec<Slot>,
    embedded: Option<SliceServer>,
    /// Whether the servers hold the weights of the engine's position.
    are_loaded: bool,
    /// The descriptions that have arrived so far, for each request to describe the blocks.
    descriptions: Vec<(RequestId, Vec<Block>)>,
    last_description: RequestId,
}

struct Slot {
    blocks: Range<usize>,
    occupant: Occupant,
    stats: ServerStats,
}

enum Occupant {
    None,
    Serving(ParamServerAddress),
    /// The server takes part in no more steps, but can still be saved.
    Leaving,
}

impl Servers {
    pub fn new(config: SliceConfig, remote_servers: u32) -> Self {
        let slices = config.layout.slices(remote_servers.max(1) as usize);
        let empty_slot = |blocks| Slot { blocks, occupant: Occupant::None, stats: ServerStats::default() };
        Self {
            slots: slices.into_iter().map(empty_slot).collect(),
            embedded: (remote_servers == 0).then(|| SliceServer::new(config.clone())),
            config,
            are_loaded: false,
            descriptions: Vec::new(),
            last_description: RequestId(0),
        }
    }

    pub fn config(&self) -> &SliceConfig {
        &self.config
    }

    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    /// Returns the number of blocks in the model.
    pub fn blocks(&self) -> usize {
        self.config.layout.blocks()
    }

    pub fn serving(&self) -> usize {
        self.addresses().count()
    }

    pub fn are_loaded(&self) -> bool {
        self.are_loaded
    }

    pub fn stats(&self, slot: usize) -> ServerStats {
        self.slots[slot].stats
    }

    pub fn set_stats(&mut self, slot: usize, stats: ServerStats) {
        self.slots[slot].stats = stats;
    }

    pub fn embedded(&mut self) -> Option<&mut SliceServer> {
        self.embedded.as_mut()
    }

    pub fn poll_embedded(&mut self) -> Option<SliceOutput> {
        self.embedded.as_mut()?.poll_output()
    }

    /// Returns each slot's blocks.
    pub fn slices(&self) -> Vec<Range<usize>> {
        self.slots.iter().map(|slot| slot.blocks.clone()).collect()
    }

    /// Tells a worker where the servers are, if they are all remote, serving and loaded.
    pub fn send_addresses(&self, worker: WorkerId, incarnation: Incarnation, outputs: &mut Outputs) {
        if self.embedded.is_none() && self.are_loaded && self.serving() == self.slots() {
            let servers = self.addresses().cloned().collect();
            let message = ToWorker::UseServers { incarnation, servers, slices: self.slices() };
            outputs.push_back(EngineOutput::ToWorker(worker, message.into()));
        }
    }

    fn addresses(&self) -> impl Iterator<Item = &ParamServerAddress> {
        self.slots.iter().filter_map(|slot| match &slot.occupant {
            Occupant::Serving(address) => Some(address),
            Occupant::None | Occupant::Leaving => None,
        })
    }

    /// Whether a saved block belongs to this slot, and its vectors have that block's length.
    pub fn owns(&self, slot: usize, saved: &SavedBlock) -> bool {
        self.slots[slot].blocks.contains(&saved.block)
            && saved.vectors.iter().all(|vector| vector.len() == self.config.layout.values(saved.block).len())
    }

    pub fn fill(&mut self, slot: usize, address: ParamServerAddress) {
        self.slots[slot].occupant = Occupant::Serving(address);
    }

    pub fn mark_leaving(&mut self, slot: usize) {
        self.slots[slot].occupant = Occupant::Leaving;
    }

    pub fn vacate(&mut self, slot: usize) {
        self.slots[slot].occupant = Occupant::None;
        self.slots[slot].stats = ServerStats::default();
    }

    /// Tells each server its blocks, which is all that the slices of a script's run need.
    pub fn assign_slices(&mut self, incarnation: Incarnation, step: Step, outputs: &mut Outputs) {
        self.are_loaded = true;
        for (slot, blocks) in self.slices().into_iter().enumerate() {
            self.order(slot, ToParamServer::Load { incarnation, blocks, step }, outputs);
        }
    }

    /// Sends each server its slice of `checkpoint`.
    pub fn load(&mut self, checkpoint: &Checkpoint, incarnation: Incarnation, outputs: &mut Outputs) {
        self.assign_slices(incarnation, checkpoint.position.step, outputs);
        for (slot, blocks) in self.slices().into_iter().enumerate() {
            for block in blocks {
                self.order(slot, self.state_frame(checkpoint, block), outputs);
            }
        }
    }

    /// Returns the embedded server's vectors of each block.
    pub fn embedded_state(&self) -> Vec<Vec<SharedValues>> {
        let Some(SliceServer::Weights(slice)) = &self.embedded else {
            unreachable!("the run embeds its weights")
        };
        slice.state()
    }

    /// Gives the embedded server these vectors of each block.
    pub fn load_embedded(
        &mut self,
        blocks: Vec<Vec<Buffer>>,
        incarnation: Incarnation,
        step: Step,
        outputs: &mut Outputs,
    ) {
        self.assign_slices(incarnation, step, outputs);
        for tensors in blocks {
            self.order(EMBEDDED_SLOT, Frame { message: ToParamServer::State, tensors }, outputs);
        }
    }

    /// Sends one server an order other than a commit.
    pub fn order(&mut self, slot: usize, order: impl Into<ToParamServerFrame>, outputs: &mut Outputs) {
        self.send(slot, order.into(), outputs).expect("only a commit can fail");
    }

    fn state_frame(&self, checkpoint: &Checkpoint, block: usize) -> ToParamServerFrame {
        let values = self.config.layout.values(block);
        let copy_block = |vector: &ChunkedVector| {
            let mut buffer = self.config.pool.take(values.len());
            vector.copy_to(values.start, &mut buffer);
            buffer
        };
        let tensors = iter::once(&checkpoint.weights).chain(&checkpoint.optimizer).map(copy_block).collect();
        Frame { message: ToParamServer::State, tensors }
    }

    /// Records that what the servers hold is no longer usable, and answers the open requests to describe it.
    pub fn unload(&mut self, step: Step, outputs: &mut Outputs) {
        self.are_loaded = false;
        for (request, _) in mem::take(&mut self.descriptions) {
            outputs.push_back(EngineOutput::Blocks(request, self.config.layout.idle_blocks(step)));
        }
    }

    /// Sends every server an order other than a commit.
    pub fn broadcast(&mut self, order: ToParamServer, outputs: &mut Outputs) {
        self.try_broadcast(order, outputs).expect("only a commit can fail");
    }

    /// Sends every server an order. Only the embedded server fails here. A remote one reports `FromParamServer::Diverged`.
    pub fn try_broadcast(
        &mut self,
        order: ToParamServer,
        outputs: &mut Outputs,
    ) -> Result<(), NonFiniteUpdate> {
        (0..self.slots()).try_for_each(|slot| self.send(slot, order.clone().into(), outputs))
    }

    fn send(
        &mut self,
        slot: usize,
        frame: ToParamServerFrame,
        outputs: &mut Outputs,
    ) -> Result<(), NonFiniteUpdate> {
        if let Some(server) = &mut self.embedded {
            return server.handle_order(frame);
        }
        if !matches!(self.slots[slot].occupant, Occupant::None) {
            outputs.push_back(EngineOutput::ToParamServer { slot, frame });
        }
        Ok(())
    }

    pub fn describe_blocks(&mut self, step: Step, asks_servers: bool, outputs: &mut Outputs) -> RequestId {
        let request = RequestId(self.last_description.0 + 1);
        self.last_description = request;
        if self.are_loaded && asks_servers {
            self.descriptions.push((request, Vec::new()));
            self.broadcast(ToParamServer::Describe(request), outputs);
        } else {
            outputs.push_back(EngineOutput::Blocks(request, self.config.layout.idle_blocks(step)));
        }
        request
    }

    /// Takes one server's description of its blocks, and answers the request if that was the last.
    pub fn add_description(&mut self, request: RequestId, blocks: Vec<Block>, outputs: &mut Outputs) {
        let Some(index) = self.descriptions.iter().position(|(open, _)| *open == request) else { return };
        self.descriptions[index].1.extend(blocks);
        if self.descriptions[index].1.len() >= self.blocks() {
            let (_, mut blocks) = self.descriptions.remove(index);
            blocks.sort_by_key(|block| block.priority);
            outputs.push_back(EngineOutput::Blocks(request, blocks));
        }
    }
}
