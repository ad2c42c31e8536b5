//! Runs workers as threads of the server, which talk to it over channels.

use std::{path::PathBuf, pin::Pin};

use shoal_buffers::BufferPool;
use shoal_control::{Connection, JobExit, Launch, Provider, Transport};
use shoal_protocol::Role;
use shoal_wire::dial::Endpoint;
use shoal_worker::{
    DataFiles, WorkerConnection,
    compute::{DeviceOptions, builtin_worker},
    thread_hello,
};

pub struct ThreadProvider {
    /// The state folder, from which workers read data sets in place.
    pub state_dir: PathBuf,
    /// The credentials with which workers reach parameter servers that run in processes of their own.
    pub endpoint: Endpoint,
}

impl Provider for ThreadProvider {
    /// A thread cannot be killed, so `stop` is ignored. The worker ends after its current task, when it finds its link
    /// closed.
    fn run(&self, Launch { run, role, .. }: Launch) -> Pin<Box<dyn Future<Output = JobExit> + Send>> {
        let state_dir = self.state_dir.clone();
        let server = self.endpoint.clone();
        let working = async move {
            let Role::Worker(worker) = role else { return "a thread can only be a worker".to_owned() };
            let Connection { welcome, link, .. } =
                match run.connect_worker(thread_hello(worker), Transport::Thread).await {
                    Ok(connection) => connection,
                    Err(error) => return error.to_string(),
                };
            tracing::debug!(run = %run.id(), %role, "started a thread");
            let main =
                builtin_worker(DataFiles::in_state_dir(&state_dir, &welcome), DeviceOptions::default());
            let pool = BufferPool::new(&welcome.layout, welcome.buffer_pool_bytes);
            let outcome = WorkerConnection {
                server,
                run: run.id().clone(),
                welcome,
                link,
                pool,
                traffic: Default::default(),
            }
            .run(main)
            .await;
            tracing::debug!(run = %run.id(), %role, "the thread has ended");
            outcome.map_or_else(|error| error.to_string(), |_| "its thread ended".to_owned())
        };
        Box::pin(async { working.await.into() })
    }

    fn starts_servers(&self) -> bool {
        false
    }
}
