//! Brings every receiver to the group's state, between two steps.
//!
//! 1. Each holder describes its state. That is the *audit*.
//! 2. The majority's state wins, and main breaks a tie. A holder with another state becomes a receiver.
//! 3. Each receiver gets a transfer from one of the winners. The engine relays its messages without looking at the bytes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use shoal_buffers::{Buffer, Frame};
use shoal_protocol::{
    FromReplica, StateHeader, StateIndex, StateTransfer, ToReplica, ToWorker, TransferId, TransferMessage,
    WorkerId,
};

use super::Outputs;
use crate::{EngineOutput, ReplicaOutput};

/// One end of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    Worker(WorkerId),
    Store,
}

impl Party {
    fn worker(self) -> Option<WorkerId> {
        if let Self::Worker(worker) = self { Some(worker) } else { None }
    }

    fn send(self, message: ToReplica, tensors: Vec<Buffer>, outputs: &mut Outputs) {
        outputs.push_back(match self {
            Self::Worker(worker) => {
                let tensors = tensors.into_iter().map(Arc::new).collect();
                EngineOutput::ToWorker(worker, Frame { message: ToWorker::Replica(message), tensors })
            }
            Self::Store => EngineOutput::Replicas(ReplicaOutput::ToStore(Frame { message, tensors })),
        });
    }
}

pub enum SyncEvent {
    Received(Party),
    StoreCannotKeep(String),
    StoreCannotRead(String),
}

pub struct StateSync {
    audit: u64,
    header: StateHeader,
    /// Each holder's description, once it has come. After the comparison, only the winners are left.
    holders: BTreeMap<Party, Option<StateIndex>>,
    is_compared: bool,
    /// The receivers that have no transfer yet.
    unserved: BTreeSet<Party>,
    transfers: BTreeMap<TransferId, Transfer>,
    transfers_started: u32,
}

struct Transfer {
    donor: Party,
    receiver: Party,
    started: Instant,
    progress: StateTransfer,
}

impl StateSync {
    pub fn begin(
        audit: u64,
        header: StateHeader,
        holders: Vec<Party>,
        receivers: Vec<Party>,
        outputs: &mut Outputs,
    ) -> Self {
        holders.iter().for_each(|holder| holder.send(ToReplica::Describe { audit }, Vec::new(), outputs));
        Self {
            audit,
            header,
            holders: holders.into_iter().map(|holder| (holder, None)).collect(),
            is_compared: false,
            unserved: receivers.into_iter().collect(),
            transfers: BTreeMap::new(),
            transfers_started: 0,
        }
    }

    pub fn is_from_store(&self) -> bool {
        self.holders.contains_key(&Party::Store)
    }

    pub fn is_over(&self) -> bool {
        self.holders.is_empty() || (self.is_compared && self.unserved.is_empty() && self.transfers.is_empty())
    }

    /// Returns the replicas that must send something before this can end.
    pub fn awaited(&self) -> impl Iterator<Item = WorkerId> {
        let describing = self.holders.iter().filter(|(_, index)| index.is_none()).map(|(holder, _)| *holder);
        let transferring = self.transfers.values().flat_map(|transfer| [transfer.donor, transfer.receiver]);
        describing.chain(transferring).filter_map(Party::worker)
    }

    /// Once every holder has described its state, returns those that have drifted, each with the name of what differs.
    pub fn compare(&mut self, main: Option<WorkerId>) -> Option<Vec<(WorkerId, String)>> {
        if self.is_compared {
            return None;
        }
        let described: Vec<(Party, &StateIndex)> = self
            .holders
            .iter()
            .map(|(holder, index)| Some((*holder, index.as_ref()?)))
            .collect::<Option<_>>()?;
        let mut camps: Vec<(&StateIndex, Vec<Party>)> = Vec::new();
        for (holder, index) in &described {
            match camps.iter_mut().find(|(other, _)| index.first_difference(other).is_none()) {
                Some((_, holders)) => holders.push(*holder),
                None => camps.push((index, vec![*holder])),
            }
        }
        let has_main = |holders: &[Party]| main.is_some_and(|main| holders.contains(&Party::Worker(main)));
        let (winner, _) = camps.iter().rev().max_by_key(|(_, holders)| (holders.len(), has_main(holders)))?;
        let drifted: Vec<(WorkerId, String)> = described
            .iter()
            .filter_map(|(holder, index)| {
                Some((holder.worker()?, index.first_difference(winner)?.to_owned()))
            })
            .collect();
        for (worker, _) in &drifted {
            self.holders.remove(&Party::Worker(*worker));
            self.unserved.insert(Party::Worker(*worker));
        }
        self.is_compared = true;
        Some(drifted)
    }

    /// Offers the state to each receiver that has no donor. The winners take turns. Returns whether there was any.
    pub fn start_transfers(&mut self, outputs: &mut Outputs, now: Instant) -> bool {
        if !self.is_compared || self.holders.is_empty() || self.unserved.is_empty() {
            return false;
        }
        for (receiver, (donor, index)) in
            std::mem::take(&mut self.unserved).into_iter().zip(self.holders.iter().cycle())
        {
            self.transfers_started += 1;
            let id = TransferId((self.audit << 20) + u64::from(self.transfers_started));
            let index = index.clone().unwrap_or_default();
            let message = TransferMessage::Offer { header: Box::new(self.header.clone()), index };
            receiver.send(ToReplica::Transfer { id, message }, Vec::new(), outputs);
            let progress = StateTransfer { bytes: 0, total_bytes: 0, seconds: 0.0, is_complete: false };
            self.transfers.insert(id, Transfer { donor: *donor, receiver, started: now, progress });
        }
        true
    }

    /// A message that belongs to an earlier audit or a cancelled transfer is dropped.
    pub fn handle_message(
        &mut self,
        from: Party,
        Frame { message, tensors }: Frame<FromReplica, Buffer>,
        outputs: &mut Outputs,
        now: Instant,
    ) -> Option<SyncEvent> {
        let (id, message) = match message {
            FromReplica::Described { audit, index } if audit == self.audit => {
                self.holders.get_mut(&from)?.get_or_insert(index);
                return None;
            }
            FromReplica::Transfer { id, message } => (id, message),
            _ => return None,
        };
        let transfer = self.transfers.get_mut(&id)?;
        let Transfer { donor, receiver, .. } = *transfer;
        let progress = &mut transfer.progress;
        let recipient = match &message {
            TransferMessage::Want { tensors } if from == receiver => {
                let index = self.holders.get(&donor)?.as_ref()?;
                let sizes = tensors.iter().filter_map(|position| Some(index.tensors.get(*position)?.bytes));
                progress.total_bytes = sizes.fold(0, u64::saturating_add);
                Some(donor)
            }
            TransferMessage::Chunk if from == donor => {
                progress.bytes =
                    progress.total_bytes.min(progress.bytes + tensors.iter().map(Buffer::bytes).sum::<u64>());
                Some(receiver)
            }
            TransferMessage::Ack { .. } if from == receiver => Some(donor),
            TransferMessage::Received if from == receiver => {
                progress.is_complete = true;
                None
            }
            TransferMessage::Failed { reason } if from == Party::Store => {
                self.cancel_transfer(id, outputs);
                let event =
                    if from == donor { SyncEvent::StoreCannotRead } else { SyncEvent::StoreCannotKeep };
                return Some(event(reason.clone()));
            }
            _ => return None,
        };
        progress.seconds = (now - transfer.started).as_secs_f64();
        if let Party::Worker(worker) = receiver {
            outputs.push_back(EngineOutput::Replicas(ReplicaOutput::Transfer(worker, *progress)));
        }
        let Some(recipient) = recipient else {
            self.transfers.remove(&id);
            return Some(SyncEvent::Received(receiver));
        };
        recipient.send(ToReplica::Transfer { id, message }, tensors, outputs);
        None
    }

    /// Goes on without a replica. A receiver whose donor it was gets another.
    pub fn remove(&mut self, worker: WorkerId, outputs: &mut Outputs) {
        let party = Party::Worker(worker);
        let affected = self
            .transfers
            .iter()
            .filter(|(_, transfer)| [transfer.donor, transfer.receiver].contains(&party));
        for (id, receiver) in affected.map(|(id, transfer)| (*id, transfer.receiver)).collect::<Vec<_>>() {
            self.cancel_transfer(id, outputs);
            self.unserved.insert(receiver);
        }
        self.holders.remove(&party);
        self.unserved.remove(&party);
    }

    pub fn cancel(mut self, outputs: &mut Outputs) {
        while let Some(id) = self.transfers.keys().next().copied() {
            self.cancel_transfer(id, outputs);
        }
    }

    fn cancel_transfer(&mut self, id: TransferId, outputs: &mut Outputs) {
        for party in
            self.transfers.remove(&id).into_iter().flat_map(|transfer| [transfer.donor, transfer.receiver])
        {
            party.send(ToReplica::Transfer { id, message: TransferMessage::Cancel }, Vec::new(), outputs);
        }
    }
}
