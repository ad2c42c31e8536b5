//! A replica's port and its links to the other replicas, over which they sum a pass without the server.
//!
//! `links.rs` keeps the links open, and `exchange.rs` passes blocks between them and the worker's slice. They have threads
//! of their own, so they work whatever the script is doing, and never delay the connection to the run.

mod exchange;
mod links;
mod meter;

use std::sync::Arc;

use exchange::Exchange;
use links::PeerLinks;
use parking_lot::{Mutex, MutexGuard};
use shoal_buffers::{Buffer, BufferPool, Frame, FromWorkerFrame};
use shoal_param_server::{BlockCodec, PeerSlice};
use shoal_protocol::{PeerOrder, PeerPort, PeerReport, WorkerWelcome};
use shoal_wire::{
    LinkSender,
    dial::Endpoint,
    peer::{AddressOptions, LinkSettings},
    tls,
};
use tokio::{
    net::TcpListener,
    runtime::{Builder, Runtime},
};

use crate::Error;

/// The links get one thread for this many of the machine's cores, and at most `MAX_THREADS`.
const CORES_PER_THREAD: u32 = 4;
const MAX_THREADS: u32 = 4;

pub struct Peers {
    exchange: Arc<Mutex<Exchange>>,
    links: Arc<PeerLinks>,
    /// The buffers that go to peers. Those on the same machine read them in place.
    pool: BufferPool,
    run_pool: BufferPool,
    /// It is `None` once the connection to the run has closed.
    runtime: Mutex<Option<Runtime>>,
}

impl Peers {
    /// Opens the worker's port, which has TLS if the server does.
    pub fn start(
        addresses: &AddressOptions,
        server: &Endpoint,
        welcome: &WorkerWelcome,
        to_run: LinkSender<FromWorkerFrame>,
        run_pool: BufferPool,
    ) -> Result<(Self, PeerPort), Error> {
        let (listener, address) = addresses.bind(server)?;
        let (acceptor, certificate) = server.has_tls().then(tls::self_signed).unzip();
        shoal_wire::accept::raise_file_limit();

        let pool = BufferPool::for_run(&welcome.spec, &welcome.layout, welcome.buffer_pool_bytes);
        let codec = BlockCodec { codec: welcome.spec.compression.codec, pool: pool.clone() };
        let exchange = Exchange::new(PeerSlice::new(welcome.worker, codec), to_run, run_pool.clone());
        let exchange = Arc::new(Mutex::new(exchange));
        let WorkerWelcome { worker: own_id, heartbeat, eviction, .. } = *welcome;
        let settings = LinkSettings { own_id, pool: pool.clone(), heartbeat, eviction };
        let links = Arc::new(PeerLinks::new(settings, acceptor, exchange.clone()));

        let threads = (shoal_hardware::cores() / CORES_PER_THREAD).clamp(1, MAX_THREADS);
        let failure = |error: std::io::Error| Error::Threads(threads, error.into());
        let mut builder = Builder::new_multi_thread();
        let runtime =
            builder.worker_threads(threads as usize).thread_name("shoal-peers").enable_all().build();
        let peers =
            Self { exchange, links, pool, run_pool, runtime: Mutex::new(Some(runtime.map_err(failure)?)) };
        listener.set_nonblocking(true).map_err(failure)?;
        if let Some(runtime) = &*peers.runtime.lock() {
            let _in_runtime = runtime.enter();
            runtime
                .spawn(peers.links.clone().accept_forever(TcpListener::from_std(listener).map_err(failure)?));
        }
        Ok((peers, PeerPort { address, certificate, secret: rand::random() }))
    }

    pub fn exchange(&self) -> MutexGuard<'_, Exchange> {
        self.exchange.lock()
    }

    pub fn pool(&self) -> &BufferPool {
        &self.pool
    }

    pub fn handle_order(&self, order: PeerOrder, tensors: Vec<Arc<Buffer>>) {
        match order {
            PeerOrder::Introduce(peer) => {
                self.runtime.lock().as_ref().inspect(|runtime| self.links.introduce(peer, runtime.handle()));
            }
            PeerOrder::Forget(peer) => self.links.forget(peer),
            PeerOrder::Open(round) => {
                self.links.free_retired_memory();
                self.exchange().open(round);
            }
            PeerOrder::Flush(round_id) => self.exchange().flush(round_id),
            PeerOrder::Close(round_id) => self.exchange().close(round_id),
            PeerOrder::Relayed { from, message } => {
                // The server may have lent the tensor, and would free it with this worker's link.
                let tensors = tensors.iter().map(|tensor| Arc::new(self.pool.copy(tensor))).collect();
                self.exchange().handle_frame(from, Frame { message, tensors }, false);
            }
            PeerOrder::SendSample { buffers } => {
                for left in (0..buffers).rev() {
                    let mut zeros = self.run_pool.take(self.run_pool.capacity());
                    zeros.fill(0.0);
                    self.exchange().report(PeerReport::Sample { is_last: left == 0 }, vec![zeros]);
                }
            }
        }
    }

    /// Closes the port and every link.
    pub fn close(&self) {
        self.exchange().disconnect();
        if let Some(runtime) = self.runtime.lock().take() {
            runtime.shutdown_background();
        }
    }
}

impl Drop for Peers {
    fn drop(&mut self) {
        self.close();
    }
}
