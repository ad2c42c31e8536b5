//! The server that a run is trained on: one in this process, or one that is already running.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{anyhow, ensure};
use indicatif::ProgressBar;
use reqwest::{
    Method, RequestBuilder, Response, StatusCode,
    multipart::{Form, Part},
};
use serde_json::{Value, json};
use shoal_control::Upload;
use shoal_ingest::{Purpose, Request, Source};
use shoal_protocol::{
    ColumnKind, Conversion, Dataset, DatasetId, MANUAL, ReadingOptions, Run, RunId, RunState,
};
use shoal_wire::dial::{Endpoint, Error};
use tokio::time::sleep;
use url::Url;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::{folder::files_in, watch};
use crate::{
    join_file::JoinFile,
    joining,
    listener::IfTaken,
    serve::{self, Server},
};

const LOOK: Duration = Duration::from_millis(100);

pub struct Host {
    pub endpoint: Endpoint,
    own: Option<Server>,
}

impl Host {
    pub async fn own(state: PathBuf, listen: Option<String>) -> anyhow::Result<Self> {
        // Made first, since the state folder would give its parents its own closed mode.
        state
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .map_err(|error| anyhow!("cannot make --out: {error}"))?;
        let server = Server::start(
            serve::Options { listen, state_dir: Some(state), ..Default::default() },
            IfTaken::PickAnother,
        )
        .await?;
        Ok(Self {
            endpoint: Endpoint::patient(server.url.parse()?, server.token.clone(), None)?,
            own: Some(server),
        })
    }

    pub fn remote(url: Url, ca: Option<PathBuf>) -> anyhow::Result<Self> {
        ensure!(["http", "https"].contains(&url.scheme()), "--server must start with http:// or https://");
        Ok(Self { endpoint: Endpoint::patient(url, joining::token()?, ca)?, own: None })
    }

    pub async fn close(self) -> anyhow::Result<()> {
        match self.own {
            Some(server) => server.shut_down().await,
            None => Ok(()),
        }
    }

    pub fn link(&self, run: &RunId) -> String {
        let token =
            self.own.as_ref().map(|server| format!("?{}", server.token_parameter())).unwrap_or_default();
        format!("{}/#/runs/{run}{token}", self.endpoint.base())
    }

    /// A refusal is shown in the server's words alone.
    async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        self.endpoint.send(request).await.map_err(|error| match error {
            Error::Refused { detail, .. } => anyhow!(detail),
            other => other.into(),
        })
    }

    pub async fn find(&self, id: &RunId) -> anyhow::Result<Option<Run>> {
        match self.endpoint.send(self.endpoint.get(&format!("runs/{id}"))).await {
            Err(Error::Refused { status: 404, .. }) => Ok(None),
            found => Ok(found?.json().await?),
        }
    }

    pub async fn create(&self, spec: &Value) -> anyhow::Result<()> {
        self.send(self.endpoint.request(Method::POST, "runs").json(spec)).await.map(drop)
    }

    pub async fn resume(&self, run: &Run, workers: Option<u32>) -> anyhow::Result<()> {
        let ask = |method, route: &str| self.endpoint.request(method, &format!("runs/{}/{route}", run.id));
        if let Some(workers) = workers.filter(|_| run.spec.workers.provider != MANUAL) {
            self.send(ask(Method::PUT, "scale").json(&json!({"workers": workers}))).await?;
        }
        if run.state == RunState::Paused {
            self.send(ask(Method::POST, "resume")).await?;
        }
        Ok(())
    }

    /// None if the run has ended.
    pub async fn join_file(&self, run: &RunId) -> anyhow::Result<Option<JoinFile>> {
        #[derive(serde::Deserialize)]
        struct Granted {
            ticket: String,
        }
        let ask = self.endpoint.request(Method::POST, &format!("runs/{run}/ticket"));
        let Granted { ticket } = match self.endpoint.send(ask).await {
            Err(Error::Refused { status: 409, .. }) => return Ok(None),
            answer => answer?.json().await?,
        };
        let url = self.own.as_ref().map_or_else(|| self.endpoint.base(), |server| server.outer_url.clone());
        Ok(Some(JoinFile { format: JoinFile::FORMAT, url, run: run.clone(), ticket }))
    }

    pub async fn model(&self, id: &RunId) -> anyhow::Result<Vec<u8>> {
        Ok(self.send(self.endpoint.get(&format!("runs/{id}/model.zip"))).await?.bytes().await?.into())
    }

    pub async fn add(&self, request: Request) -> anyhow::Result<Dataset> {
        let bar = watch::reading_bar(&request.file.name);
        let Some(Server { control, .. }) = &self.own else { return self.upload(request, &bar).await };
        let mut converting = control.add_dataset(Upload { request, folder: control.upload_folder()? });
        let id = converting.id.clone();
        loop {
            tokio::select! {
                dataset = converting.finish() => return Ok(dataset?),
                () = sleep(LOOK) => control.conversion(&id).into_iter().flatten().for_each(|conversion| watch::show_share(&bar, conversion.progress)),
            }
        }
    }

    async fn upload(&self, request: Request, bar: &ProgressBar) -> anyhow::Result<Dataset> {
        let mut form = Form::new().part("file", part(&request.file).await?);
        if let Some(labels) = &request.labels {
            form = form.part("labels", part(labels).await?);
        }
        for (name, value) in json!(options_for_upload(request)).as_object().into_iter().flatten() {
            let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            match value {
                Value::Null => {}
                Value::Array(items) => {
                    form = form.text(name.clone(), items.iter().map(text).collect::<Vec<_>>().join(","))
                }
                other => form = form.text(name.clone(), text(other)),
            }
        }
        let post =
            self.endpoint.request(Method::POST, "datasets").header("prefer", "respond-async").multipart(form);
        let id: DatasetId = self.send(post).await?.json::<Conversion>().await?.id;
        loop {
            let answer = self.send(self.endpoint.get(&format!("datasets/{id}"))).await?;
            if answer.status() != StatusCode::ACCEPTED {
                return Ok(answer.json().await?);
            }
            watch::show_share(bar, answer.json::<Conversion>().await?.progress);
            sleep(LOOK).await;
        }
    }
}

/// An upload stands alone, so a validation file is given the kinds of the training file's columns as options.
fn options_for_upload(Request { options, purpose, .. }: Request) -> ReadingOptions {
    let Purpose::Evaluation(like) = purpose else { return options };
    let ReadingOptions { target, task, date_format, na, shape, delimiter, .. } = like.reading;
    let is_table = delimiter.is_some() || like.reading.format == Some(shoal_protocol::Format::Parquet);
    let of_kind = |kind| {
        let columns = like
            .columns
            .iter()
            .filter(|column| is_table && column.kind == kind && Some(&column.name) != target.as_ref());
        columns.map(|column| column.name.clone()).filter(|name| !name.contains(',')).collect()
    };
    let (categorical, numeric) = (of_kind(ColumnKind::Category), of_kind(ColumnKind::Number));
    ReadingOptions {
        target: target.filter(|_| is_table),
        task,
        categorical,
        numeric,
        date_format,
        na,
        shape,
        ..options
    }
}

/// A folder goes as a zip.
async fn part(Source { path, name }: &Source) -> anyhow::Result<Part> {
    let path = path.clone();
    let file =
        tokio::task::spawn_blocking(move || if path.is_dir() { zipped(&path) } else { File::open(path) })
            .await??;
    let length = file.metadata()?.len();
    Ok(Part::stream_with_length(tokio::fs::File::from(file), length).file_name(name.clone()))
}

fn zipped(folder: &Path) -> io::Result<File> {
    let mut zip = ZipWriter::new(tempfile::tempfile()?);
    for file in files_in(folder) {
        let (path, name) = file?;
        zip.start_file(
            name,
            SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true),
        )?;
        io::copy(&mut File::open(path)?, &mut zip)?;
    }
    let mut file = zip.finish()?;
    io::Seek::rewind(&mut file).map(|()| file)
}
