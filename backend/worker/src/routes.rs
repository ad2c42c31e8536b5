//! A worker's links to parameter servers that run in processes of their own.
//!
//! `route_to_servers` makes them look like the one link that a worker has to the embedded server. A push goes to the
//! server that owns its block, an answer goes to every server, and anything else goes to the run.

use std::{mem, ops::Range, sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use parking_lot::Mutex;
use shoal_buffers::{BufferPool, FromWorkerFrame, ToWorkerFrame};
use shoal_protocol::{
    FromWorker, ParamServerAddress, RunId, ServerId, SliceHello, TaskAnswer, ToWorker, WorkerId,
    WorkerWelcome,
};
use shoal_wire::{
    Link, LinkReceiver, LinkSender, Traffic, WorkerLink, channel, dial::Endpoint, forward, push_channel,
};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::Instant,
};

use crate::Error;

const DIAL_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(5))
    .with_max_delay(Duration::from_millis(500))
    .without_max_times();

/// The route to each slice's server, in the order of the slices.
type RouteTable = Arc<Mutex<Vec<Route>>>;

struct Route {
    server: ServerId,
    blocks: Range<usize>,
    sender: LinkSender<FromWorkerFrame>,
    /// The task that dials the server and forwards this route's frames.
    connection: AbortHandle,
}

#[derive(Clone)]
pub struct ServerDialer {
    run_server: Endpoint,
    run: RunId,
    worker: WorkerId,
    ticket: String,
    pool: BufferPool,
    traffic: Traffic,
    /// This is long enough for the run to give up on a server that has died, so that the worker is not blamed for it.
    dial_timeout: Duration,
}

impl ServerDialer {
    pub fn new(run_server: Endpoint, run: RunId, welcome: &WorkerWelcome, traffic: Traffic) -> Self {
        Self {
            run_server,
            run,
            worker: welcome.worker,
            ticket: welcome.ticket.clone(),
            pool: BufferPool::for_run(&welcome.spec, &welcome.layout, welcome.buffer_pool_bytes),
            traffic,
            dial_timeout: welcome.eviction + 3 * welcome.heartbeat,
        }
    }

    /// Dials a server and forwards `link` to it. A connection that closes is no error here, because the run then
    /// replaces the server or drops this worker.
    async fn connect(
        self,
        ParamServerAddress { id, url }: ParamServerAddress,
        link: Link<ToWorkerFrame, FromWorkerFrame>,
    ) -> Result<(), Error> {
        let unreachable = |error| Error::UnreachableServer(id, error);
        let server = self.run_server.param_server(&url, self.ticket.clone()).map_err(unreachable)?;
        let hello = SliceHello { server: id, worker: self.worker };
        let started = Instant::now();
        let path = format!("runs/{}/slice", self.run);
        let dialling = (|| server.upgrade(&path, &hello))
            .retry(DIAL_BACKOFF)
            .when(|_| started.elapsed() <= self.dial_timeout);
        let socket = dialling.await.map_err(unreachable)?;
        forward(self.traffic.observe(socket), link, &self.pool).await.ok();
        Ok(())
    }
}

/// Returns the link for the computing thread, and the future that serves it. That link closes when the future ends or
/// is dropped.
pub fn route_to_servers(
    dialer: ServerDialer,
    run_link: WorkerLink,
) -> (WorkerLink, impl Future<Output = Result<(), Error>> + use<>) {
    let Link { sender: to_run, receiver: from_run } = run_link;
    let routes = RouteTable::default();
    let sender = routing_sender(routes.clone(), to_run);
    let (to_thread, receiver) = channel();
    (Link { sender, receiver }, follow_run(from_run, to_thread, routes, dialer))
}

fn routing_sender(routes: RouteTable, to_run: LinkSender<FromWorkerFrame>) -> LinkSender<FromWorkerFrame> {
    LinkSender::from_fn(move |mut frame: FromWorkerFrame| match &mut frame.message {
        FromWorker::Push { block, .. } => {
            let routes = routes.lock();
            // A script's pass may have more blocks than the run's layout, and the last slice takes those.
            if let Some(route) = routes.iter().find(|route| route.blocks.contains(block)).or(routes.last()) {
                route.sender.send(frame);
            }
        }
        FromWorker::Answer(answer) => {
            for route in routes.lock().iter() {
                // Only the first server is sent a replica's notes, which may be large.
                let notes = mem::take(&mut answer.notes);
                route.sender.send(FromWorker::Answer(TaskAnswer { notes, ..answer.clone() }).into());
            }
        }
        _ => to_run.send(frame),
    })
}

/// Passes the run's frames on to the thread, and updates the routes whenever the run names its servers.
async fn follow_run(
    from_run: LinkReceiver<ToWorkerFrame>,
    to_thread: LinkSender<ToWorkerFrame>,
    routes: RouteTable,
    dialer: ServerDialer,
) -> Result<(), Error> {
    let mut connections = JoinSet::new();
    loop {
        let frame = tokio::select! {
            frame = from_run.receive_async() => frame,
            Some(ended) = connections.join_next() => {
                // A task that was aborted has no error of its own.
                ended.unwrap_or(Ok(()))?;
                continue;
            }
        };
        let Some(frame) = frame else { return Ok(()) };
        if let ToWorker::UseServers { servers, slices, .. } = &frame.message {
            update_routes(&mut routes.lock(), servers.iter().zip(slices), |address, blocks| {
                let (sender, receiver) = push_channel(false);
                let link = Link { sender: to_thread.clone(), receiver };
                let connection = connections.spawn(dialer.clone().connect(address.clone(), link));
                Route { server: address.id, blocks, sender, connection }
            });
        }
        to_thread.send(frame);
    }
}

/// Keeps the routes to servers that stay, opens routes to new ones, and closes the rest.
fn update_routes<'a>(
    routes: &mut Vec<Route>,
    servers: impl Iterator<Item = (&'a ParamServerAddress, &'a Range<usize>)>,
    mut open: impl FnMut(&ParamServerAddress, Range<usize>) -> Route,
) {
    let mut old_routes = mem::take(routes);
    for (address, blocks) in servers {
        let existing = old_routes.extract_if(.., |route| route.server == address.id).next();
        routes.push(existing.unwrap_or_else(|| open(address, blocks.clone())));
    }
    old_routes.iter().for_each(|route| route.connection.abort());
}
