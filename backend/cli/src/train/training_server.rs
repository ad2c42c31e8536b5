//! The server that `shoal train` trains on: one that is embedded in this process, or a remote one. The command uses the
//! REST API of either, except that it hands files to an embedded server directly.

use std::{fs::File, io::Write, os::unix::fs::symlink, path::PathBuf, time::Duration};

use anyhow::Context;
use indicatif::ProgressBar;
use reqwest::{Method, RequestBuilder, Response, StatusCode, multipart::Form};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use shoal_control::{Paging, RunFilter, Upload};
use shoal_ingest::Request;
use shoal_protocol::{Conversion, Dataset, DatasetId, MANUAL_PROVIDER, Run, RunId, RunState, TokenName};
use shoal_wire::dial::{Endpoint, Error};
use tokio::time::sleep;
use url::Url;

use super::{fingerprint::upload_key, progress_bar, state::StateFolder, upload};
use crate::{
    client::{Page, connect, plain_error},
    join_file::JoinFile,
    listener::IfPortTaken,
    serve::{self, LocalServer},
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct AddedDataset {
    pub dataset: Dataset,
    /// This is false if the server had it already.
    pub is_new: bool,
}

pub struct TrainingServer {
    pub endpoint: Endpoint,
    embedded: Option<LocalServer>,
}

impl TrainingServer {
    /// Starts a server in this process, with its state in the folder `state`.
    pub async fn embedded(state: PathBuf, listen: Option<String>) -> anyhow::Result<Self> {
        let server = LocalServer::start(
            serve::ServeArgs { listen, state_dir: Some(state), ..Default::default() },
            IfPortTaken::PickAnother,
        )
        .await?;
        Ok(Self {
            endpoint: Endpoint::without_read_timeout(server.local_url.parse()?, server.token.clone(), None)?,
            embedded: Some(server),
        })
    }

    pub fn remote(url: Url, ca: Option<PathBuf>) -> anyhow::Result<Self> {
        Ok(Self { endpoint: connect(url, ca)?, embedded: None })
    }

    pub fn is_embedded(&self) -> bool {
        self.embedded.is_some()
    }

    /// Closes the server and removes what this command has stored for the run. Call it when nothing is left to resume.
    pub async fn close_and_clear(self, run: &RunId, state: StateFolder) -> anyhow::Result<()> {
        // Holding this keeps the server's lock on the folder until its files are gone.
        let control = self.embedded.as_ref().map(|server| server.control.clone());
        let is_empty = self.clear_embedded(run, &state.datasets).await.unwrap_or(false);
        let closed = self.close().await;
        if is_empty && closed.is_ok() {
            state.remove_server_files();
        }
        state.release();
        drop(control);
        closed
    }

    /// Deletes the run and its data sets from the embedded server, and returns whether that is now empty. If the server
    /// has any other run or data set, as it may after its dashboard was used, nothing is deleted.
    async fn clear_embedded(&self, id: &RunId, recorded: &[DatasetId]) -> anyhow::Result<bool> {
        let Some(LocalServer { control, .. }) = &self.embedded else { return Ok(false) };
        let runs = control.runs.list(&RunFilter::default(), Paging::ALL).await?.page.items;
        let datasets = control.datasets.list(None, Paging::ALL).await?.items;
        let expected: Vec<&DatasetId> =
            runs.iter().flat_map(|run| run.spec.datasets()).chain(recorded).collect();
        if runs.iter().any(|run| run.id != *id)
            || datasets.iter().any(|dataset| !expected.contains(&&dataset.id))
        {
            return Ok(false);
        }
        if !runs.is_empty() {
            self.send(self.endpoint.request(Method::DELETE, &format!("runs/{id}"))).await?;
        }
        for dataset in datasets {
            self.delete_dataset(&dataset.id).await?;
        }
        Ok(true)
    }

    /// Shuts an embedded server down, which checkpoints its run.
    pub async fn close(self) -> anyhow::Result<()> {
        match self.embedded {
            Some(server) => server.shut_down().await,
            None => Ok(()),
        }
    }

    pub fn dashboard_link(&self, run: &RunId) -> String {
        let token = self.embedded.as_ref().map(|server| server.token_suffix('?')).unwrap_or_default();
        format!("{}/#/runs/{run}{token}", self.endpoint.base())
    }

    /// Sends a request. If the server refuses it, the error is the server's message alone.
    async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        self.endpoint.send(request).await.map_err(plain_error)
    }

    pub async fn find_run(&self, id: &RunId) -> anyhow::Result<Option<Run>> {
        self.get_if_exists(&format!("runs/{id}")).await
    }

    pub async fn dataset(&self, id: &DatasetId) -> anyhow::Result<Option<Dataset>> {
        self.get_if_exists(&format!("datasets/{id}")).await
    }

    pub async fn delete_dataset(&self, id: &DatasetId) -> anyhow::Result<()> {
        self.send(self.endpoint.request(Method::DELETE, &format!("datasets/{id}"))).await.map(drop)
    }

    async fn get_if_exists<T: DeserializeOwned>(&self, route: &str) -> anyhow::Result<Option<T>> {
        match self.endpoint.send(self.endpoint.get(route)).await {
            Err(Error::Refused { status: 404, .. }) => Ok(None),
            found => Ok(found?.json().await?),
        }
    }

    pub async fn create_run(&self, spec: &Value) -> anyhow::Result<Run> {
        Ok(self.send(self.endpoint.request(Method::POST, "runs").json(spec)).await?.json().await?)
    }

    pub async fn token_name(&self) -> anyhow::Result<TokenName> {
        #[derive(serde::Deserialize)]
        struct Session {
            name: Option<TokenName>,
        }
        let session: Session = self.send(self.endpoint.get("session")).await?.json().await?;
        session.name.context("this token is read-only")
    }

    /// Sets the number of workers if it was given, and resumes the run if it is paused.
    pub async fn resume_run(&self, run: &Run, workers: Option<u32>) -> anyhow::Result<()> {
        let request =
            |method, route: &str| self.endpoint.request(method, &format!("runs/{}/{route}", run.id));
        if let Some(workers) = workers
            && run.spec.workers.provider != MANUAL_PROVIDER
        {
            self.send(request(Method::PUT, "scale").json(&json!({"workers": workers}))).await?;
        }
        if run.state == RunState::Paused {
            self.send(request(Method::POST, "resume")).await?;
        }
        Ok(())
    }

    /// Returns the contents of a join file for the run, or `None` if the run has ended.
    pub async fn join_file(&self, run: &RunId) -> anyhow::Result<Option<JoinFile>> {
        #[derive(serde::Deserialize)]
        struct TicketResponse {
            ticket: String,
        }
        let request = self.endpoint.request(Method::POST, &format!("runs/{run}/ticket"));
        let TicketResponse { ticket } = match self.endpoint.send(request).await {
            Err(Error::Refused { status: 409, .. }) => return Ok(None),
            response => response?.json().await?,
        };
        let url =
            self.embedded.as_ref().map_or_else(|| self.endpoint.base(), |server| server.external_url.clone());
        Ok(Some(JoinFile { format: JoinFile::FORMAT, url, run: run.clone(), ticket }))
    }

    /// Writes the run's `model.zip` to `file` as it arrives.
    pub async fn download_model(&self, id: &RunId, mut file: File) -> anyhow::Result<File> {
        let mut response = self.send(self.endpoint.get(&format!("runs/{id}/model.zip"))).await?;
        while let Some(chunk) = response.chunk().await.map_err(|error| self.endpoint.unreachable(&error))? {
            file.write_all(&chunk).context("cannot write the model in --out")?;
        }
        Ok(file)
    }

    /// Converts a file to a data set, and shows the progress. For validation data, `like` is the training data set that
    /// it is read in the same way as.
    pub async fn add_dataset(
        &self,
        request: Request,
        like: Option<&DatasetId>,
        state: Option<&mut StateFolder>,
    ) -> anyhow::Result<AddedDataset> {
        let bar = progress_bar::reading_bar(&request.file.name);
        let Some(LocalServer { control, .. }) = &self.embedded else {
            return self.upload_once(request, like, &bar).await;
        };
        // Symbolic links take the place of uploaded files, which a run may read again for its validation rows.
        let folder = control.disk().upload_folder()?;
        for (field_name, source) in [("file", Some(&request.file)), ("labels", request.labels.as_ref())] {
            if let Some(source) = source {
                symlink(std::path::absolute(&source.path)?, folder.path().join(field_name))?;
            }
        }
        let mut converting = control.datasets.add(Upload { request, folder }, TokenName::server(), None);
        let id = converting.id.clone();
        state.map(|state| state.record_dataset(&id)).transpose()?;
        loop {
            tokio::select! {
                dataset = converting.finish() => return Ok(AddedDataset { dataset: dataset?, is_new: true }),
                () = sleep(POLL_INTERVAL) => {}
            }
            if let Ok(Some(conversion)) = control.datasets.conversion(&id) {
                progress_bar::set_fraction(&bar, conversion.progress);
            }
        }
    }

    async fn upload_once(
        &self,
        request: Request,
        like: Option<&DatasetId>,
        bar: &ProgressBar,
    ) -> anyhow::Result<AddedDataset> {
        let key = upload_key(&request, like)?;
        if let Some(dataset) = self.oldest_with_key(&key).await? {
            return Ok(AddedDataset { dataset, is_new: false });
        }
        let own = self.upload(upload::form(request, like).await?.text("key", key.clone()), bar).await?;
        // Of the commands that have uploaded the same at the same time, all take the first one's copy.
        match self.oldest_with_key(&key).await?.filter(|oldest| oldest.id != own.id) {
            Some(dataset) => {
                self.delete_dataset(&own.id).await.map(|()| AddedDataset { dataset, is_new: false })
            }
            None => Ok(AddedDataset { dataset: own, is_new: true }),
        }
    }

    async fn oldest_with_key(&self, key: &str) -> anyhow::Result<Option<Dataset>> {
        let found = self.send(self.endpoint.get("datasets").query(&[("key", key), ("limit", "1")])).await?;
        Ok(found.json::<Page<Dataset>>().await?.items.pop())
    }

    async fn upload(&self, form: Form, bar: &ProgressBar) -> anyhow::Result<Dataset> {
        let post =
            self.endpoint.request(Method::POST, "datasets").header("prefer", "respond-async").multipart(form);
        let id: DatasetId = self.send(post).await?.json::<Conversion>().await?.id;
        loop {
            let response = self.send(self.endpoint.get(&format!("datasets/{id}"))).await?;
            if response.status() != StatusCode::ACCEPTED {
                return Ok(response.json().await?);
            }
            progress_bar::set_fraction(bar, response.json::<Conversion>().await?.progress);
            sleep(POLL_INTERVAL).await;
        }
    }
}
