//! One parameter server as a state machine. The engine's orders and the workers' pushes go in, and weights and reports
//! come out.

use std::{collections::VecDeque, sync::Arc};

use shoal_buffers::{
    BufferPool, Frame, FromParamServerFrame, FromWorkerFrame, ToParamServerFrame, ToWorkerFrame,
};
use shoal_protocol::{
    Block, FromParamServer, RequestId, RoundId, ServerStats, ToParamServer, ToWorker, WorkerId,
};

use crate::{
    SliceConfig,
    parameters::{NonFiniteUpdate, Parameters, SharedValues, UpdateSettings},
    reducer::{Reducer, ReducerEvent},
};

pub enum SliceOutput {
    ToWorker(WorkerId, ToWorkerFrame),
    ToEngine(FromParamServerFrame),
    /// This is one block's part of a save. It is not a frame, so that the embedded server can hand it over without a
    /// copy.
    SavedBlock(SavedBlock),
}

pub struct SavedBlock {
    pub request: RequestId,
    pub block: usize,
    /// The block's weights, followed by its part of each of the optimizer's vectors.
    pub vectors: Vec<SharedValues>,
}

impl SavedBlock {
    /// Copies the block into a frame, for a server that runs in a process of its own.
    pub fn to_frame(&self, pool: &BufferPool) -> FromParamServerFrame {
        let message = FromParamServer::State { request: self.request, block: self.block };
        Frame { message, tensors: self.vectors.iter().map(|vector| pool.copy(vector)).collect() }
    }
}

/// After each call to a `handle_*` method, call `poll_output` until it returns `None`.
pub struct SliceServer {
    config: Arc<SliceConfig>,
    reducer: Reducer,
    parameters: Parameters,
    bytes_sent: u64,
    outputs: VecDeque<SliceOutput>,
}

impl SliceServer {
    /// Creates a server that owns no block until it gets `ToParamServer::Load`.
    pub fn new(config: SliceConfig) -> Self {
        let config = Arc::new(config);
        Self {
            reducer: Reducer::new(config.clone()),
            parameters: Parameters::new(config.clone()),
            config,
            bytes_sent: 0,
            outputs: VecDeque::new(),
        }
    }

    pub fn poll_output(&mut self) -> Option<SliceOutput> {
        self.outputs.pop_front()
    }

    /// Carries out one of the engine's orders. Only a commit can fail.
    pub fn handle_order(
        &mut self,
        Frame { message, tensors }: ToParamServerFrame,
    ) -> Result<(), NonFiniteUpdate> {
        match message {
            ToParamServer::Load { incarnation, blocks, step } => {
                self.reducer.reset(incarnation, blocks.clone());
                self.parameters.reset(blocks, step);
            }
            ToParamServer::State => self.parameters.load_next_block(tensors),
            ToParamServer::Open(plan) => {
                self.reducer.open(plan);
                self.forward_reducer_events();
            }
            ToParamServer::Close(round_id) => self.reducer.close(round_id),
            ToParamServer::Commit { round_id, step, lr, clip, forecast_steps } => {
                // A round that is not ready, or was committed already, has no sum and changes nothing.
                if let Some(sum) = self.reducer.take_sum(round_id) {
                    self.parameters.apply(sum, UpdateSettings { step, lr, clip, forecast_steps })?;
                }
            }
            ToParamServer::Send { worker, round_id, forecast } => {
                self.send_weights(worker, round_id, forecast)
            }
            ToParamServer::Forget(worker) => self.reducer.forget(worker),
            ToParamServer::Save(request) => {
                let saved = self.parameters.blocks().map(|(block, state)| {
                    SliceOutput::SavedBlock(SavedBlock { request, block, vectors: state.vectors() })
                });
                self.outputs.extend(saved);
            }
            ToParamServer::Describe(request) => {
                self.report(FromParamServer::Blocks { request, blocks: self.describe_blocks() })
            }
            // The server's host acts on this one.
            ToParamServer::Goodbye(_) => {}
        }
        Ok(())
    }

    /// Takes a worker's `Push` or `Answer`.
    pub fn handle_worker_frame(&mut self, worker: WorkerId, frame: FromWorkerFrame) {
        self.reducer.handle_frame(worker, frame);
        self.forward_reducer_events();
    }

    fn report(&mut self, message: FromParamServer) {
        self.outputs.push_back(SliceOutput::ToEngine(message.into()));
    }

    fn forward_reducer_events(&mut self) {
        while let Some(event) = self.reducer.poll_event() {
            self.report(match event {
                ReducerEvent::Received { worker, answer, counted } => {
                    FromParamServer::Received { worker, answer, counted }
                }
                ReducerEvent::NonFinite { worker, task } => FromParamServer::NonFinite { worker, task },
                ReducerEvent::Malformed(worker) => FromParamServer::Malformed(worker),
                ReducerEvent::Ready { round_id, loss, squared_norms } => {
                    FromParamServer::Ready { round_id, loss, squared_norms, stats: self.stats() }
                }
            });
        }
    }

    fn send_weights(&mut self, worker: WorkerId, round_id: RoundId, wants_forecast: bool) {
        for (block, state) in self.parameters.blocks() {
            let weights = if wants_forecast { state.forecast() } else { state.weights() };
            self.bytes_sent += weights.bytes();
            let frame =
                Frame { message: ToWorker::Weights { round_id, block }, tensors: vec![weights.clone()] };
            self.outputs.push_back(SliceOutput::ToWorker(worker, frame));
        }
    }

    fn stats(&self) -> ServerStats {
        ServerStats {
            bytes_sent: self.bytes_sent,
            bytes_received: self.reducer.bytes_received(),
            pool_bytes: self.config.pool.idle_bytes(),
        }
    }

    fn describe_blocks(&self) -> Vec<Block> {
        let describe = |(block, _)| {
            let progress = self.reducer.progress(block);
            Block {
                expected: progress.expected_shards,
                received: progress.received_shards,
                ..self.config.layout.idle_block(block, self.parameters.step())
            }
        };
        self.parameters.blocks().map(describe).collect()
    }
}
