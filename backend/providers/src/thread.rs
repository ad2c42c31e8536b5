//! Workers as threads of the server, linked to it by channels.

use std::{path::PathBuf, pin::Pin};

use shoal_control::{Connection, Launch, Provider};
use shoal_worker::{DataFiles, hello, work};

pub struct Threads {
    pub datasets: PathBuf,
}

impl Provider for Threads {
    /// A thread cannot be killed. It ends when it finds its link closed, after the task at hand.
    fn run(&self, Launch { run, worker, .. }: Launch) -> Pin<Box<dyn Future<Output = String> + Send>> {
        let datasets = self.datasets.clone();
        Box::pin(async move {
            let Connection { welcome, link, .. } = match run.connect(hello(Some(worker), None), false).await {
                Ok(connection) => connection,
                Err(error) => return error.to_string(),
            };
            let files = DataFiles::in_folder(&datasets, &welcome);
            work(welcome, files, link)
                .await
                .map_or_else(|error| error.to_string(), |_| "its thread ended".to_owned())
        })
    }
}
