//! Keeps the saved state of a script's run, and takes part in its transfers as the engine's *store*.
//!
//! The files are read and written on a thread of their own. `receiving.rs` takes a state from a replica, and `sending.rs`
//! gives the saved one to a replica.

mod receiving;
mod sending;

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, mpsc},
    thread,
};

use receiving::Receiving;
use sending::Sending;
use shoal_buffers::{Buffer, BufferPool, Frame};
use shoal_protocol::{FromReplica, ToReplica, TransferId, TransferMessage};

use super::inbox::{InboxSender, Input};
use crate::{context::Context, models::ScriptState};

/// A message from the engine, with the state that was the saved one at the time.
type Request = (Frame<ToReplica, Buffer>, Arc<ScriptState>);

pub struct StateStore {
    saved: Arc<ScriptState>,
    /// A state that has arrived whole. It becomes the saved one only if the engine still wants it.
    received: Option<Arc<ScriptState>>,
    requests: mpsc::Sender<Request>,
}

impl StateStore {
    /// The thread ends when the store is dropped.
    pub fn start(
        saved: Arc<ScriptState>,
        context: Arc<Context>,
        pool: BufferPool,
        inbox: InboxSender,
    ) -> Self {
        let (requests, queue) = mpsc::channel();
        let mut server = TransferServer {
            context,
            pool,
            inbox,
            sending: BTreeMap::new(),
            receiving: None,
            has_failed: false,
        };
        thread::spawn(move || queue.into_iter().for_each(|request| server.handle(request)));
        Self { saved, received: None, requests }
    }

    pub fn saved(&self) -> &Arc<ScriptState> {
        &self.saved
    }

    pub fn send(&self, frame: Frame<ToReplica, Buffer>) {
        self.requests.send((frame, self.saved.clone())).ok();
    }

    pub fn set_received(&mut self, state: Arc<ScriptState>) {
        self.received = Some(state);
    }

    pub fn keep_received(&mut self) {
        if let Some(state) = self.received.take() {
            // Closing a large file that has no name frees its blocks, which would hold up a step.
            let previous = std::mem::replace(&mut self.saved, state);
            tokio::task::spawn_blocking(move || drop(previous));
        }
    }
}

struct TransferServer {
    context: Arc<Context>,
    pool: BufferPool,
    inbox: InboxSender,
    sending: BTreeMap<TransferId, Sending>,
    receiving: Option<(TransferId, Receiving)>,
    /// Whether the latest transfer failed. The next state is then kept in memory, since the disk may be full.
    has_failed: bool,
}

impl TransferServer {
    fn handle(&mut self, (Frame { message, tensors }, saved): Request) {
        match message {
            ToReplica::Describe { audit } => {
                let described = FromReplica::Described { audit, index: saved.index.clone() };
                self.inbox.send(Input::StoreFrame(described.into()));
            }
            ToReplica::Transfer { id, message } => {
                if let Err(error) = self.advance(id, message, tensors, saved) {
                    self.forget(id);
                    self.has_failed = true;
                    self.reply(id, TransferMessage::Failed { reason: error.to_string() }, Vec::new());
                }
            }
            _ => {}
        }
    }

    fn reply(&self, id: TransferId, message: TransferMessage, tensors: Vec<Buffer>) {
        self.inbox.send(Input::StoreFrame(Frame { message: FromReplica::Transfer { id, message }, tensors }));
    }

    fn forget(&mut self, id: TransferId) {
        self.sending.remove(&id);
        self.receiving.take_if(|(receiving, _)| *receiving == id);
    }

    fn advance(
        &mut self,
        id: TransferId,
        message: TransferMessage,
        tensors: Vec<Buffer>,
        saved: Arc<ScriptState>,
    ) -> io::Result<()> {
        match message {
            TransferMessage::Offer { header, index } => {
                let (receiving, tensors) =
                    Receiving::begin(*header, index, saved, &self.context, self.has_failed)?;
                self.receiving = Some((id, receiving));
                self.reply(id, TransferMessage::Want { tensors }, Vec::new());
                self.receive(id, Vec::new())
            }
            TransferMessage::Chunk => self.receive(id, tensors),
            TransferMessage::Want { tensors } => {
                self.sending.insert(id, Sending::begin(&saved, &tensors)?);
                self.send_chunks(id, 0)
            }
            TransferMessage::Ack { buffers } => self.send_chunks(id, buffers),
            TransferMessage::Cancel | TransferMessage::Received | TransferMessage::Failed { .. } => {
                self.forget(id);
                Ok(())
            }
        }
    }

    fn receive(&mut self, id: TransferId, buffers: Vec<Buffer>) -> io::Result<()> {
        let Some((_, receiving)) = self.receiving.as_mut().filter(|(receiving, _)| *receiving == id) else {
            return Ok(());
        };
        buffers.iter().try_for_each(|buffer| receiving.add(buffer))?;
        match self.receiving.take_if(|(_, receiving)| receiving.is_complete()) {
            Some((_, complete)) => {
                self.inbox.send(Input::StateReceived(Arc::new(complete.finish()?)));
                self.has_failed = false;
                self.reply(id, TransferMessage::Received, Vec::new());
            }
            None => self.reply(id, TransferMessage::Ack { buffers: buffers.len() }, Vec::new()),
        }
        Ok(())
    }

    fn send_chunks(&mut self, id: TransferId, acknowledged: usize) -> io::Result<()> {
        let Some(sending) = self.sending.get_mut(&id) else { return Ok(()) };
        let chunks = sending.next_chunks(acknowledged, &self.pool)?;
        if sending.is_complete() {
            self.sending.remove(&id);
        }
        chunks.into_iter().for_each(|chunk| self.reply(id, TransferMessage::Chunk, chunk));
        Ok(())
    }
}
