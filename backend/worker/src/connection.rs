//! One connection of a worker to its run, and the thread that computes for it.

use std::{any::Any, pin::pin, thread};

use shoal_buffers::BufferPool;
use shoal_protocol::{FromWorker, RunId, WorkerWelcome};
use shoal_wire::{BoxFuture, Traffic, WorkerLink, dial::Endpoint, session::LinkEnd};
use tokio::sync::oneshot;

use crate::{
    Error, TaskQueue,
    routes::{ServerDialer, route_to_servers},
};

/// The code that computes for one connection. It prepares its model, and pulls tasks until there are no more.
pub type WorkerMain = Box<dyn FnOnce(&WorkerWelcome, TaskQueue) -> Result<LinkEnd, Error> + Send>;

pub struct WorkerConnection {
    /// The endpoint of `shoal serve`. Parameter servers are dialled with the same trusted certificates.
    pub server: Endpoint,
    pub run: RunId,
    pub welcome: WorkerWelcome,
    pub link: WorkerLink,
    /// The pool that gradients are written to.
    pub pool: BufferPool,
    /// This is made to observe the sockets to parameter servers too.
    pub traffic: Traffic,
}

impl WorkerConnection {
    /// Runs `main` on a thread of its own until the link ends.
    pub fn run(self, main: WorkerMain) -> BoxFuture<'static, Result<LinkEnd, Error>> {
        Box::pin(self.serve(|welcome, link, pool| compute_on_thread(main, welcome, link, pool)))
    }

    /// Awaits `work`, whose link also reaches any parameter servers. If it fails, the run is told why.
    pub(crate) async fn serve<Work: Future<Output = Result<LinkEnd, Error>>>(
        self,
        work: impl FnOnce(WorkerWelcome, WorkerLink, BufferPool) -> Work,
    ) -> Result<LinkEnd, Error> {
        let Self { server, run, welcome, link, pool, traffic } = self;
        let to_run = link.sender.clone();
        let outcome = if welcome.spec.param_servers.count == 0 {
            work(welcome, link, pool).await
        } else {
            let (link, routing) = route_to_servers(ServerDialer::new(server, run, &welcome, traffic), link);
            let mut working = pin!(work(welcome, link, pool));
            tokio::select! {
                outcome = &mut working => outcome,
                // The end of the routing closes the link, so the work ends soon after.
                routed = routing => routed.and(working.await),
            }
        };
        outcome.inspect_err(|error| to_run.send(FromWorker::Failed(error.to_string()).into()))
    }
}

async fn compute_on_thread(
    main: WorkerMain,
    welcome: WorkerWelcome,
    link: WorkerLink,
    pool: BufferPool,
) -> Result<LinkEnd, Error> {
    let (end_signal, ended) = oneshot::channel::<()>();
    let spawned = thread::Builder::new().name(format!("worker-{}", welcome.worker)).spawn(move || {
        let _dropped_even_by_a_panic = end_signal;
        // Pinning comes first, so that the worker's memory is first touched from the NUMA node that will use it.
        let cpus = &welcome.cpus;
        if !cpus.is_empty() {
            shoal_hardware::pin(cpus).map_err(|error| Error::Pin(cpus.clone(), error))?;
            link.sender.send(FromWorker::Log(format!("pinned to the CPUs {cpus:?}")).into());
        }
        main(&welcome, TaskQueue::new(link, welcome.layout.clone(), welcome.spec.compression.codec, pool))
    });
    let thread = spawned.map_err(|error| Error::Threads(1, error.into()))?;
    ended.await.ok();
    thread.join().unwrap_or_else(|panic| Err(Error::Panicked(panic_message(&*panic).to_owned())))
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default()
}
