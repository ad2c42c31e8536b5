//! A slice of a script's run. It sums the replicas' pieces of each pass, and sends each block's sum to every member as
//! soon as it is complete. It keeps nothing from one pass to the next.

use std::{collections::VecDeque, mem, ops::Range, sync::Arc};

use shoal_buffers::{Buffer, Frame, FromWorkerFrame};
use shoal_protocol::{
    Block, FromParamServer, FromWorker, RoundId, ServerStats, ShardRange, SlicePass, Step, ToParamServer,
    ToReplica, ToWorker, WorkerId,
};

use crate::{BlockCodec, BlockSum, SliceConfig, SliceOutput, reducer::TreeSum};

pub struct PassSlice {
    config: SliceConfig,
    codec: BlockCodec,
    /// The blocks of the run's layout that this slice describes.
    blocks: Range<usize>,
    step: Step,
    open: Option<OpenPass>,
    last_opened: RoundId,
    /// The frames that have overtaken the engine's order to open their round.
    early_frames: Vec<(WorkerId, FromWorkerFrame)>,
    stats: ServerStats,
    outputs: VecDeque<SliceOutput>,
}

struct OpenPass {
    pass: SlicePass,
    /// Each block's pieces. A block is `None` once its sum has been sent.
    sums: Vec<Option<TreeSum<BlockSum>>>,
    incomplete_blocks: usize,
}

impl PassSlice {
    pub fn new(config: SliceConfig) -> Self {
        Self {
            codec: config.block_codec(),
            config,
            blocks: 0..0,
            step: Step(0),
            open: None,
            last_opened: RoundId::default(),
            early_frames: Vec::new(),
            stats: ServerStats::default(),
            outputs: VecDeque::new(),
        }
    }

    pub fn poll_output(&mut self) -> Option<SliceOutput> {
        self.outputs.pop_front()
    }

    pub fn handle_order(&mut self, order: ToParamServer) {
        match order {
            ToParamServer::Load { blocks, step, .. } => {
                self.blocks = blocks;
                self.step = step;
                self.open = None;
            }
            ToParamServer::OpenPass(pass) => self.open(pass),
            ToParamServer::Close(round_id) => {
                drop(self.open.take_if(|open| open.pass.plan.round_id == round_id))
            }
            ToParamServer::Forget(worker) => {
                self.early_frames.retain(|(sender, _)| *sender != worker);
                self.open.iter_mut().for_each(|open| open.pass.members.retain(|member| *member != worker));
            }
            ToParamServer::Describe(request) => {
                let blocks = self.blocks.clone().map(|block| self.describe(block)).collect();
                self.report(FromParamServer::Blocks { request, blocks });
            }
            // The other orders concern weights, which this slice does not have.
            _ => {}
        }
    }

    fn open(&mut self, pass: SlicePass) {
        self.last_opened = pass.plan.round_id;
        self.step = pass.plan.version;
        let sums: Vec<_> = pass.blocks.clone().map(|_| Some(TreeSum::new(pass.plan.summation))).collect();
        self.open = Some(OpenPass { incomplete_blocks: sums.len(), sums, pass });
        self.report_if_summed();
        for (worker, frame) in mem::take(&mut self.early_frames) {
            self.handle_worker_frame(worker, frame);
        }
    }

    /// Takes a replica's `Push`, which has one piece, or its `Answer`.
    pub fn handle_worker_frame(&mut self, worker: WorkerId, frame: FromWorkerFrame) {
        let round_id = match &frame.message {
            FromWorker::Push { round_id, .. } => *round_id,
            FromWorker::Answer(answer) => answer.task.plan.round_id,
            _ => return self.report(FromParamServer::Malformed(worker)),
        };
        if round_id > self.last_opened {
            return self.early_frames.push((worker, frame));
        }
        match frame.message {
            FromWorker::Push { shards, block, .. } => {
                let fits = self.add_piece(round_id, shards, block, frame.tensors).is_some();
                if !fits {
                    self.report(FromParamServer::Malformed(worker));
                }
            }
            FromWorker::Answer(answer) => {
                let counted = round_id == self.last_opened;
                self.report(FromParamServer::Received { worker, answer, counted });
            }
            _ => {}
        }
    }

    /// Returns `None` if the piece does not fit its pass. A piece that comes too late is dropped.
    fn add_piece(
        &mut self,
        round_id: RoundId,
        piece: ShardRange,
        block: usize,
        mut tensors: Vec<Buffer>,
    ) -> Option<()> {
        self.stats.bytes_received += tensors.iter().map(Buffer::bytes).sum::<u64>();
        let Some(open) = self.open.as_mut().filter(|open| open.pass.plan.round_id == round_id) else {
            return Some(());
        };
        let SlicePass { plan, values, blocks, members } = &open.pass;
        if !blocks.contains(&block)
            || !plan.summation.is_piece(piece)
            || !self.codec.fits(&tensors, *values, block)
        {
            return None;
        }
        let value = self.codec.decode(tensors.pop().map(Arc::new), *values, block);
        let pieces = &mut open.sums[block - blocks.start];
        if let Some(pieces) = pieces {
            pieces.insert(piece, value, |left, right| self.codec.add(left, right));
        }
        if let Some(complete) = pieces.take_if(|pieces| pieces.total().is_some()) {
            let sum = self.codec.encode(complete.into_total());
            for member in members {
                self.stats.bytes_sent += sum.as_ref().map_or(0, |sum| sum.bytes());
                let message = ToWorker::Replica(ToReplica::Sum { round_id, block });
                let frame = Frame { message, tensors: sum.iter().cloned().collect() };
                self.outputs.push_back(SliceOutput::ToWorker(*member, frame));
            }
            open.incomplete_blocks -= 1;
            self.report_if_summed();
        }
        Some(())
    }

    fn report_if_summed(&mut self) {
        if let Some(open) = self.open.take_if(|open| open.incomplete_blocks == 0) {
            let stats = ServerStats { pool_bytes: self.config.pool.idle_bytes(), ..self.stats };
            self.report(FromParamServer::Summed { round_id: open.pass.plan.round_id, stats });
        }
    }

    fn report(&mut self, message: FromParamServer) {
        self.outputs.push_back(SliceOutput::ToEngine(message.into()));
    }

    fn describe(&self, block: usize) -> Block {
        let idle = self.config.layout.idle_block(block, self.step);
        let Some(open) = self.open.as_ref().filter(|open| open.pass.blocks.contains(&block)) else {
            return idle;
        };
        let expected = open.pass.plan.summation.shards;
        let pieces = &open.sums[block - open.pass.blocks.start];
        Block { expected, received: pieces.as_ref().map_or(expected, TreeSum::received_shards), ..idle }
    }
}
