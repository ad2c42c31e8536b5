//! Keeps a worker linked with each peer that the engine has introduced. It dials, accepts, and tries again after a failure.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use shoal_buffers::PeerMemory;
use shoal_protocol::{Introduction, PeerReport, WorkerId};
use shoal_wire::{
    peer::{self, HandshakeError, LinkEvent, LinkSettings, PeerSocket},
    tls::TlsAcceptor,
};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Handle,
    sync::{Semaphore, mpsc},
    time::{sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::exchange::Exchange;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Further callers wait in the kernel's queue, so that strangers cannot use up the process's descriptors.
const MAX_HANDSHAKES: usize = 128;
/// The wait between two attempts to dial doubles from the first of these to the second.
const FIRST_DIAL_DELAY: Duration = Duration::from_millis(10);
const MAX_DIAL_DELAY: Duration = Duration::from_secs(10);
/// Each failure of a link can stall a step, so the wait before the next link doubles from a heartbeat up to this.
const MAX_RELINK_DELAY: Duration = Duration::from_secs(300);
/// The shared memory reserves addresses for this many blocks, which is 256 GiB. Only those in use take memory.
const SHARED_BUFFERS: u64 = 1 << 22;

pub struct PeerLinks {
    settings: LinkSettings,
    tls: Option<TlsAcceptor>,
    exchange: Arc<Mutex<Exchange>>,
    peers: Mutex<HashMap<WorkerId, KnownPeer>>,
    /// The memory of peers that have left the run, and may still be reading it.
    retired_memory: Mutex<Vec<PeerMemory>>,
}

struct KnownPeer {
    introduction: Arc<Introduction>,
    /// This takes the peer's own call. It is closed unless a link is wanted.
    accepted: mpsc::Sender<PeerSocket>,
    _stops_its_task: DropGuard,
}

impl PeerLinks {
    pub fn new(settings: LinkSettings, tls: Option<TlsAcceptor>, exchange: Arc<Mutex<Exchange>>) -> Self {
        Self { settings, tls, exchange, peers: Mutex::default(), retired_memory: Mutex::default() }
    }

    pub fn introduce(self: &Arc<Self>, introduction: Introduction, runtime: &Handle) {
        let introduction = Arc::new(introduction);
        let forgotten = CancellationToken::new();
        let peer = KnownPeer {
            introduction: introduction.clone(),
            accepted: mpsc::channel(1).0,
            _stops_its_task: forgotten.clone().drop_guard(),
        };
        self.peers.lock().insert(introduction.peer, peer);
        runtime.spawn(self.clone().keep_linked(introduction, forgotten));
    }

    pub fn forget(&self, peer: WorkerId) {
        self.peers.lock().remove(&peer);
    }

    pub fn free_retired_memory(&self) {
        self.retired_memory.lock().retain(PeerMemory::is_in_use);
    }

    pub async fn accept_forever(self: Arc<Self>, mut listener: TcpListener) {
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        loop {
            let permit = handshakes.clone().acquire_owned().await;
            // Unlike tokio's `accept`, axum's waits and tries again after an error.
            let (socket, _) = axum::serve::Listener::accept(&mut listener).await;
            let links = self.clone();
            tokio::spawn(async move {
                timeout(HANDSHAKE_TIMEOUT, links.admit(socket)).await.ok();
                drop(permit);
            });
        }
    }

    async fn admit(&self, socket: TcpStream) -> Option<()> {
        let caller = peer::accept(socket, self.tls.clone()).await.ok()?;
        let known = self
            .peers
            .lock()
            .get(&caller.peer)
            .map(|peer| (peer.introduction.clone(), peer.accepted.clone()));
        let (introduction, accepted) = known.filter(|(_, accepted)| !accepted.is_closed())?;
        accepted.try_send(caller.admit(self.settings.own_id, &introduction).await.ok()?).ok()
    }

    async fn keep_linked(self: Arc<Self>, peer: Arc<Introduction>, forgotten: CancellationToken) {
        let mut delay = self.settings.heartbeat;
        let mut memory = None;
        while let Some(socket) = forgotten.run_until_cancelled(self.connect(&peer)).await {
            let linked_at = Instant::now();
            self.serve(socket, &peer, &mut memory, &forgotten).await;
            if linked_at.elapsed() > MAX_RELINK_DELAY {
                delay = self.settings.heartbeat;
            }
            forgotten.run_until_cancelled(sleep(delay)).await;
            delay = MAX_RELINK_DELAY.min(2 * delay);
        }
        self.retired_memory.lock().extend(memory.map(Mutex::into_inner));
    }

    /// Returns the first connection that either end makes.
    async fn connect(&self, peer: &Introduction) -> PeerSocket {
        let (sender, mut accepted) = mpsc::channel(1);
        self.peers.lock().entry(peer.peer).and_modify(|known| known.accepted = sender);
        tokio::select! {
            Some(socket) = accepted.recv() => socket,
            socket = self.dial_repeatedly(peer) => socket,
        }
    }

    async fn dial_repeatedly(&self, peer: &Introduction) -> PeerSocket {
        let mut delay = FIRST_DIAL_DELAY;
        let mut reported = String::new();
        loop {
            let dialling = peer::dial(self.settings.own_id, peer, self.tls.is_some());
            let cause = match timeout(HANDSHAKE_TIMEOUT, dialling).await {
                Ok(Ok(socket)) => return socket,
                // The peer has not been introduced yet, or has chosen another connection.
                Ok(Err(HandshakeError::Refused)) if delay < MAX_DIAL_DELAY => reported.clone(),
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("it did not answer within {HANDSHAKE_TIMEOUT:?}"),
            };
            if cause != reported {
                let reason = format!("it cannot dial {}: {cause}", peer.address);
                self.exchange.lock().report(PeerReport::Unlinked { peer: peer.peer, reason }, Vec::new());
                reported = cause;
            }
            sleep(delay).await;
            delay = MAX_DIAL_DELAY.min(2 * delay);
        }
    }

    /// Carries blocks until the link fails, or the peer is forgotten.
    async fn serve(
        &self,
        mut socket: PeerSocket,
        peer: &Introduction,
        memory: &mut Option<Mutex<PeerMemory>>,
        forgotten: &CancellationToken,
    ) {
        let sharing = peer::share_memory(&mut socket, peer, &self.settings, memory, SHARED_BUFFERS);
        let Ok(shares_memory) = sharing.await else { return };
        let (sender, outgoing) = peer::block_channel();
        self.exchange.lock().add_link(peer.peer, sender);
        let is_metered = !peer.is_on_same_machine;
        let carrying = peer::carry_blocks(
            socket,
            memory.as_ref().filter(|_| shares_memory),
            outgoing,
            &self.settings,
            |message| self.exchange.lock().is_open(message.round_id),
            |event| match event {
                LinkEvent::Received(frame) => self.exchange.lock().handle_frame(peer.peer, frame, is_metered),
                LinkEvent::Sent(bytes) if is_metered => self.exchange.lock().record_sent(bytes),
                LinkEvent::Sent(_) => {}
            },
        );
        let error = forgotten.run_until_cancelled(carrying).await;
        self.exchange.lock().remove_link(peer.peer, error.map(|error| error.to_string()).unwrap_or_default());
    }
}
