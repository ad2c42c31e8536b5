//! A message together with its tensors, which is the unit that every link carries.

use std::sync::Arc;

use shoal_protocol::{FromParamServer, FromWorker, PeerMessage, ToParamServer, ToTrainer, ToWorker};

use crate::pool::Buffer;

/// Within one machine, only every this many pushed blocks wake the receiver.
const BLOCKS_PER_WAKE: usize = 64;

pub struct Frame<Message, Tensor> {
    pub message: Message,
    /// All tensors of a frame have the same length.
    pub tensors: Vec<Tensor>,
}

/// Weights are shared and never change, so a slow worker cannot read a half-made update.
pub type ToWorkerFrame = Frame<ToWorker, Arc<Buffer>>;
pub type FromWorkerFrame = Frame<FromWorker, Buffer>;
/// An order to a worker that takes fused steps.
pub type ToTrainerFrame = Frame<ToTrainer, Arc<Buffer>>;
/// An order from the engine to a parameter server.
pub type ToParamServerFrame = Frame<ToParamServer, Buffer>;
/// A report from a parameter server to the engine.
pub type FromParamServerFrame = Frame<FromParamServer, Buffer>;
/// A block on its way from one worker to another. A sum goes to several of them.
pub type PeerFrame = Frame<PeerMessage, Arc<Buffer>>;

impl<Message, Tensor> From<Message> for Frame<Message, Tensor> {
    fn from(message: Message) -> Self {
        Self { message, tensors: Vec::new() }
    }
}

impl FromWorkerFrame {
    /// Returns the number of the block whose gradient this frame pushes, if it is a push.
    pub fn pushed_block(&self) -> Option<usize> {
        match self.message {
            FromWorker::Push { block, .. } => Some(block),
            _ => None,
        }
    }

    /// Whether a receiver on the same machine may stay asleep when this frame is queued. Most pushes wait for the
    /// task's answer to wake it. A few do wake it, so that a large model is still summed as it arrives.
    pub fn may_skip_wake(&self) -> bool {
        self.pushed_block().is_some_and(|block| block % BLOCKS_PER_WAKE != BLOCKS_PER_WAKE - 1)
    }
}
