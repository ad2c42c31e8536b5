//! A worker in a process of its own: how it introduces itself, finds its data, and connects its link to a socket.

use std::{path::PathBuf, sync::Arc};

use shoal_buffers::{BufferPool, Frame};
use shoal_hardware::Usage;
use shoal_protocol::{
    Device, FromWorker, HeartbeatHello, PROTOCOL_VERSION, ToWorker, WorkerHello, WorkerId, WorkerWelcome,
};
use shoal_wire::{
    BoxFuture, Link, Traffic, WorkerLink, channel,
    dial::{self, Socket},
    forward, forward_as_guest, push_channel,
    session::{Heartbeats, LinkEnd, Participant, Session},
};

use crate::{
    DataCache, DataFiles, Error, WorkerConnection,
    compute::{DeviceOptions, builtin_worker},
    replica::ReplicaInbox,
};

pub enum DataSource {
    /// The worker is on the server's machine, and reads the data in this state folder.
    StateDir(PathBuf),
    Download(DataCache),
}

pub enum Workload {
    Builtin(DataSource, DeviceOptions),
    Script(Arc<ReplicaInbox>),
}

/// Pass this to `Session::run`, which works until the run no longer wants the worker.
pub struct WorkerProcess {
    pub device: Device,
    pub workload: Workload,
}

/// Returns how a worker that is a thread of the server introduces itself.
pub fn thread_hello(worker: WorkerId) -> WorkerHello {
    WorkerHello {
        protocol: PROTOCOL_VERSION,
        host: shoal_hardware::host_name(),
        pid: None,
        device: Device::Cpu,
        worker: Some(worker),
        shares_memory: false,
        external: false,
    }
}

impl Participant for WorkerProcess {
    type Hello = WorkerHello;
    type Welcome = WorkerWelcome;
    type Error = Error;
    const LINK_ROUTE: &str = "link";

    fn hello(&self, session: &Session) -> WorkerHello {
        WorkerHello {
            protocol: PROTOCOL_VERSION,
            host: shoal_hardware::host_name(),
            pid: Some(std::process::id()),
            device: self.device,
            worker: session.launched_as.map(WorkerId),
            shares_memory: match &self.workload {
                Workload::Builtin(data, _) => matches!(data, DataSource::StateDir(_)),
                Workload::Script(_) => session.server.is_loopback(),
            },
            external: matches!(self.workload, Workload::Script(_)),
        }
    }

    fn serve<'a>(
        &'a self,
        session: &'a Session,
        welcome: WorkerWelcome,
        socket: Socket,
    ) -> BoxFuture<'a, Result<LinkEnd, Error>> {
        Box::pin(self.serve_connection(session, welcome, socket))
    }

    fn into_network_error(error: Error) -> Result<dial::Error, Error> {
        match error {
            Error::Network(error) => Ok(error),
            other => Err(other),
        }
    }
}

impl WorkerProcess {
    async fn serve_connection(
        &self,
        session: &Session,
        welcome: WorkerWelcome,
        socket: Socket,
    ) -> Result<LinkEnd, Error> {
        tracing::info!("joined run {} as worker {}", session.run, welcome.worker);
        let traffic = Traffic::default();
        let heartbeats = Heartbeats {
            route: "heartbeat",
            hello: HeartbeatHello { id: welcome.worker.0, incarnation: welcome.incarnation },
            interval: welcome.heartbeat,
            eviction: welcome.eviction,
            traffic: traffic.clone(),
            measure: Some(if self.device == Device::Gpu { Usage::measure_with_gpus } else { Usage::measure }),
        };
        let memory = welcome.memory.clone();
        let (to_run, outgoing) = push_channel(memory.is_some());
        let (incoming, from_run) = channel();
        let pool = BufferPool::for_run(&welcome.spec, &welcome.layout, welcome.buffer_pool_bytes);
        let connection = WorkerConnection {
            server: session.server.clone(),
            run: session.run.clone(),
            welcome,
            link: Link { sender: to_run.clone(), receiver: from_run },
            pool: pool.clone(),
            traffic: traffic.clone(),
        };
        let forwarding = async move {
            let socket = traffic.observe(socket);
            let socket_end = Link { sender: incoming, receiver: outgoing };
            match memory {
                Some(memory) => forward_as_guest(socket, socket_end, &pool, &memory).await,
                None => forward(socket, socket_end, &pool).await,
            }
        };
        let request_drain = move || to_run.send(FromWorker::Drain.into());
        session.supervise(self.work(connection), forwarding, heartbeats, request_drain).await
    }

    async fn work(&self, connection: WorkerConnection) -> Result<LinkEnd, Error> {
        let WorkerConnection { server, welcome, link, .. } = &connection;
        let main = match &self.workload {
            Workload::Script(inbox) => {
                let server = server.clone();
                return connection
                    .serve(|welcome, link, pool| inbox.serve(&server, welcome, link, pool))
                    .await;
            }
            Workload::Builtin(DataSource::StateDir(folder), options) => {
                builtin_worker(DataFiles::in_state_dir(folder, welcome), options.clone())
            }
            Workload::Builtin(DataSource::Download(cache), options) => {
                let fetching = cache.fetch(server, &welcome.data, &link.sender);
                let Some(fetched) = link.receiver.closed().run_until_cancelled(fetching).await else {
                    return Ok(read_to_end(link).await);
                };
                let files = fetched
                    .inspect_err(|error| link.sender.send(FromWorker::Failed(error.to_string()).into()))?;
                // The spec's number of threads was chosen for the server's machine, which may have more cores.
                let threads =
                    options.threads.unwrap_or(welcome.spec.workers.threads.min(shoal_hardware::cores()));
                builtin_worker(files, DeviceOptions { threads: Some(threads), ..options.clone() })
            }
        };
        connection.run(main).await
    }
}

/// Returns how a link that has already closed ended.
async fn read_to_end(link: &WorkerLink) -> LinkEnd {
    while let Some(Frame { message, .. }) = link.receiver.receive_async().await {
        if let ToWorker::Goodbye(goodbye) = message {
            return LinkEnd::Dismissed(goodbye);
        }
    }
    LinkEnd::Disconnected
}
