//! The slice of one of Shoal's own models, as a state machine. The engine's orders and the workers' pushes go in, and
//! weights and reports come out.

use std::{collections::VecDeque, sync::Arc};

use shoal_buffers::{Frame, FromWorkerFrame, SharedValues, ToParamServerFrame};
use shoal_protocol::{Block, FromParamServer, RoundId, ServerStats, ToParamServer, ToWorker, WorkerId};

use crate::{
    SavedBlock, SliceConfig, SliceOutput,
    parameters::{NonFiniteUpdate, Parameters, UpdateSettings},
    reducer::{Reducer, ReducerEvent},
};

pub struct WeightSlice {
    config: Arc<SliceConfig>,
    reducer: Reducer,
    parameters: Parameters,
    bytes_sent: u64,
    outputs: VecDeque<SliceOutput>,
}

impl WeightSlice {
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
            // The server's host acts on the first, and the second is for a script's run.
            ToParamServer::Goodbye(_) | ToParamServer::OpenPass(_) => {}
        }
        Ok(())
    }

    /// Takes a worker's `Push` or `Answer`.
    pub fn handle_worker_frame(&mut self, worker: WorkerId, frame: FromWorkerFrame) {
        self.reducer.handle_frame(worker, frame);
        self.forward_reducer_events();
    }

    /// Returns each block's weights, followed by its part of the optimizer's vectors. No value is copied.
    pub fn state(&self) -> Vec<Vec<SharedValues>> {
        self.parameters.blocks().map(|(_, state)| state.vectors()).collect()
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
