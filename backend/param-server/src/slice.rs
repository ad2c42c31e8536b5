//! The slice that a parameter server holds, of either kind of run.

use shoal_buffers::{
    BufferPool, Frame, FromParamServerFrame, FromWorkerFrame, SharedValues, ToParamServerFrame, ToWorkerFrame,
};
use shoal_protocol::{FromParamServer, RequestId, WorkerId};

use crate::{NonFiniteUpdate, SliceConfig, pass_slice::PassSlice, weight_slice::WeightSlice};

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
pub enum SliceServer {
    Weights(Box<WeightSlice>),
    Passes(Box<PassSlice>),
}

impl SliceServer {
    /// Creates a server that owns no block until it gets `ToParamServer::Load`.
    pub fn new(config: SliceConfig) -> Self {
        if config.is_for_replicas {
            Self::Passes(Box::new(PassSlice::new(config)))
        } else {
            Self::Weights(Box::new(WeightSlice::new(config)))
        }
    }

    pub fn poll_output(&mut self) -> Option<SliceOutput> {
        match self {
            Self::Weights(slice) => slice.poll_output(),
            Self::Passes(slice) => slice.poll_output(),
        }
    }

    /// Carries out one of the engine's orders. Only a commit can fail.
    pub fn handle_order(&mut self, order: ToParamServerFrame) -> Result<(), NonFiniteUpdate> {
        match self {
            Self::Weights(slice) => return slice.handle_order(order),
            Self::Passes(slice) => slice.handle_order(order.message),
        }
        Ok(())
    }

    /// Takes a worker's `Push` or `Answer`.
    pub fn handle_worker_frame(&mut self, worker: WorkerId, frame: FromWorkerFrame) {
        match self {
            Self::Weights(slice) => slice.handle_worker_frame(worker, frame),
            Self::Passes(slice) => slice.handle_worker_frame(worker, frame),
        }
    }
}
