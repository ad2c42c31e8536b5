//! The network thread's side of a replica: it sorts what arrives, and answers what needs no script.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use shoal_buffers::{BufferPool, Frame, ToWorkerFrame};
use shoal_protocol::{FromWorker, PeerHello, PeerReport, ToWorker, Topology, WorkerWelcome};
use shoal_wire::{
    Link, LinkReceiver, WorkerLink,
    dial::Endpoint,
    peer::AddressOptions,
    session::{ExitReason, LinkEnd},
};
use tokio_util::sync::CancellationToken;

use super::{Connection, ReplicaEvent, peers::Peers};
use crate::Error;

pub(super) enum Queued {
    Connected(Arc<Connection>),
    Other(ReplicaEvent),
}

pub struct ReplicaInbox {
    events: flume::Sender<Queued>,
    open: Mutex<Option<Arc<Connection>>>,
    /// The ticket of the run that was joined first. A later run with the same id has another.
    ticket: OnceLock<String>,
    addresses: AddressOptions,
    wants_to_leave: AtomicBool,
    closing: CancellationToken,
    /// Cancelling this ends the session. It is not cancelled for a drain, since a session waits only briefly for its
    /// release, and a script may have a long step to finish and a large state to save.
    stop: CancellationToken,
}

impl ReplicaInbox {
    pub(super) fn new(
        events: flume::Sender<Queued>,
        stop: CancellationToken,
        addresses: AddressOptions,
    ) -> Self {
        Self {
            events,
            open: Mutex::default(),
            ticket: OnceLock::new(),
            addresses,
            wants_to_leave: AtomicBool::new(false),
            closing: CancellationToken::new(),
            stop,
        }
    }

    /// Asks to leave at the end of the step.
    pub fn drain(&self) {
        self.leave(|connection| connection.send(FromWorker::Drain));
    }

    /// Leaves at once, after sending what is queued.
    pub fn close(&self) {
        self.leave(|_| self.closing.cancel());
    }

    fn leave(&self, if_connected: impl FnOnce(&Connection)) {
        let open = self.open.lock();
        self.wants_to_leave.store(true, Ordering::Relaxed);
        match &*open {
            Some(connection) => if_connected(connection),
            None => self.stop.cancel(),
        }
    }

    /// Call this with the outcome of `Session::run`.
    pub fn report_end(&self, outcome: Result<ExitReason, Error>) {
        self.open.lock().take().inspect(|connection| connection.close(false));
        self.addresses.release_port();
        self.queue(ReplicaEvent::Ended(outcome));
    }

    fn queue(&self, event: ReplicaEvent) {
        self.events.send(Queued::Other(event)).ok();
    }

    /// Serves one connection until it ends.
    pub(crate) async fn serve(
        &self,
        server: &Endpoint,
        welcome: WorkerWelcome,
        Link { sender, receiver }: WorkerLink,
        pool: BufferPool,
    ) -> Result<LinkEnd, Error> {
        if *self.ticket.get_or_init(|| welcome.ticket.clone()) != welcome.ticket {
            return Err(Error::RunReplaced);
        }
        let start_peers = || Peers::start(&self.addresses, server, &welcome, sender.clone(), pool.clone());
        let (peers, port) =
            (welcome.spec.topology_in_force() != Topology::Server).then(start_peers).transpose()?.unzip();
        let hello = PeerHello { machine: shoal_hardware::machine_id(), port };
        sender.send(FromWorker::Peers(PeerReport::Hello(hello)).into());
        let connection = Arc::new(Connection::new(sender, pool, welcome.spec.compression.codec, peers));
        *self.open.lock() = Some(connection.clone());
        self.events.send(Queued::Connected(connection.clone())).ok();

        let receiving = self.closing.run_until_cancelled(self.receive(&receiver, &connection));
        let end = receiving.await.unwrap_or(Ok(LinkEnd::Disconnected));
        connection.close(matches!(&end, Ok(LinkEnd::Dismissed(goodbye)) if goodbye.run_has_ended));
        self.open.lock().take();
        if self.wants_to_leave.load(Ordering::Relaxed) {
            self.stop.cancel();
        }
        if let Ok(LinkEnd::Disconnected) = end {
            self.queue(ReplicaEvent::Cut);
        }
        end
    }

    async fn receive(
        &self,
        receiver: &LinkReceiver<ToWorkerFrame>,
        connection: &Connection,
    ) -> Result<LinkEnd, Error> {
        while let Some(Frame { message, tensors }) = receiver.receive_async().await {
            match message {
                ToWorker::Replica(message) => {
                    if let Some(message) = connection.absorb(message, tensors) {
                        self.queue(ReplicaEvent::Message(message));
                    }
                }
                ToWorker::Peers(order) => connection.handle_peer_order(order, tensors),
                ToWorker::UseServers { incarnation, .. } => connection.handle_new_slices(incarnation),
                ToWorker::Goodbye(goodbye) => return Ok(LinkEnd::Dismissed(goodbye)),
                ToWorker::Expelled { reason } => return Err(Error::Expelled(reason)),
                // These are for the workers of Shoal's own models.
                ToWorker::Task { .. } | ToWorker::Fused(_) | ToWorker::Weights { .. } => {}
            }
        }
        Ok(LinkEnd::Disconnected)
    }
}
