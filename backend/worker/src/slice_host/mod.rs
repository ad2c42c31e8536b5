//! Runs a parameter server in a process of its own.
//!
//! One thread owns the `SliceServer` (`server_thread.rs`). The link to the run, which this file serves, and the links
//! from workers, which `acceptor.rs` serves, all send their frames to that thread.

mod acceptor;
mod server_thread;

use acceptor::JoinedRun;
pub use acceptor::WorkerAcceptor;
use server_thread::{Input, ServerThread, input_sender};
use shoal_buffers::{BufferPool, HelperPool};
use shoal_param_server::SliceConfig;
use shoal_protocol::{
    FromParamServer, HeartbeatHello, PROTOCOL_VERSION, ParamServerHello, ParamServerWelcome, ServerId,
};
use shoal_wire::{
    BoxFuture, Link, Traffic, channel,
    dial::{Error, Socket},
    forward,
    session::{Heartbeats, LinkEnd, Participant, Session},
};

/// Serve the acceptor's router on a port, and pass this to `Session::run`.
pub struct SliceHost {
    /// The address at which workers reach that port.
    pub url: String,
    pub acceptor: WorkerAcceptor,
}

impl Participant for SliceHost {
    type Hello = ParamServerHello;
    type Welcome = ParamServerWelcome;
    type Error = Error;
    const LINK_ROUTE: &str = "server-link";

    fn hello(&self, session: &Session) -> ParamServerHello {
        ParamServerHello {
            protocol: PROTOCOL_VERSION,
            host: shoal_hardware::host_name(),
            pid: std::process::id(),
            url: self.url.clone(),
            server: session.launched_as.map(ServerId),
        }
    }

    fn serve<'a>(
        &'a self,
        session: &'a Session,
        welcome: ParamServerWelcome,
        socket: Socket,
    ) -> BoxFuture<'a, Result<LinkEnd, Error>> {
        Box::pin(self.serve_connection(session, welcome, socket))
    }

    fn into_network_error(error: Error) -> Result<Error, Error> {
        Ok(error)
    }
}

impl SliceHost {
    async fn serve_connection(
        &self,
        session: &Session,
        welcome: ParamServerWelcome,
        socket: Socket,
    ) -> Result<LinkEnd, Error> {
        tracing::info!("joined run {} as parameter server {}, at {}", session.run, welcome.server, self.url);
        let pool = BufferPool::for_run(&welcome.spec, &welcome.layout, welcome.buffer_pool_bytes);
        let (inbox, inputs) = flume::unbounded();
        self.acceptor.set_run(Some(JoinedRun {
            run: session.run.clone(),
            ticket: welcome.ticket,
            server: welcome.server,
            inbox: inbox.clone(),
            pool: pool.clone(),
        }));

        let config = SliceConfig {
            layout: welcome.layout,
            optimizer: welcome.spec.server_optimizer(),
            is_for_replicas: welcome.spec.is_external(),
            codec: welcome.spec.compression.codec,
            pool: pool.clone(),
            helpers: HelperPool::default(),
        };
        let (to_run, outgoing) = channel();
        let thread = ServerThread::new(config, to_run.clone());
        let serving = tokio::task::spawn_blocking(move || thread.run(&inputs));

        let traffic = Traffic::default();
        let orders = input_sender(inbox, Input::Order, || Input::RunDisconnected);
        let forwarding = forward(traffic.observe(socket), Link { sender: orders, receiver: outgoing }, &pool);
        let heartbeats = Heartbeats {
            route: "server-heartbeat",
            hello: HeartbeatHello { id: welcome.server.0, incarnation: welcome.incarnation },
            interval: welcome.heartbeat,
            eviction: welcome.eviction,
            traffic,
            measure: None,
        };
        let request_drain = move || to_run.send(FromParamServer::Drain.into());
        let end = session.supervise(serving, forwarding, heartbeats, request_drain).await;
        self.acceptor.set_run(None);
        Ok(end.unwrap_or(LinkEnd::Disconnected))
    }
}
