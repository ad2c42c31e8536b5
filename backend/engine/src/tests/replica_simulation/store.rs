//! The two ends of a transfer of the one weight, which a replica and the server's store play alike.

use shoal_buffers::{Buffer, BufferPool, Frame};
use shoal_protocol::{FromReplica, StateHeader, ToReplica, TransferId, TransferMessage};

use super::script::describe;

#[derive(Clone, Default)]
pub struct SimState {
    pub header: StateHeader,
    pub weight: f32,
}

#[derive(Default)]
pub struct TransferEnd {
    offer: Option<(TransferId, StateHeader)>,
}

pub struct Reaction {
    pub reply: Frame<FromReplica, Buffer>,
    pub received: Option<SimState>,
}

impl TransferEnd {
    /// Reacts to a `Describe` or a `Transfer`, for a party that holds `weight`. `chunk` is the frame's one value.
    pub fn handle(
        &mut self,
        message: ToReplica,
        chunk: Option<f32>,
        weight: f32,
        pool: &BufferPool,
    ) -> Option<Reaction> {
        let (id, message) = match message {
            ToReplica::Describe { audit } => {
                let reply = FromReplica::Described { audit, index: describe(weight) }.into();
                return Some(Reaction { reply, received: None });
            }
            ToReplica::Transfer { id, message } => (id, message),
            _ => return None,
        };
        let mut tensors = Vec::new();
        let mut received = None;
        let message = match message {
            TransferMessage::Offer { header, .. } => {
                self.offer = Some((id, *header));
                TransferMessage::Want { tensors: vec![0] }
            }
            TransferMessage::Want { .. } => {
                tensors.push(pool.copy(&[weight]));
                TransferMessage::Chunk
            }
            TransferMessage::Chunk => {
                let (_, header) = self.offer.take_if(|(offered, _)| *offered == id)?;
                received = Some(SimState { header, weight: chunk? });
                TransferMessage::Received
            }
            _ => return None,
        };
        Some(Reaction { reply: Frame { message: FromReplica::Transfer { id, message }, tensors }, received })
    }
}
