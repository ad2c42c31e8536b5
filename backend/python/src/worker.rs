//! A script's part in a run. It goes on in other threads, so that Python's main one stays free for signals.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use pyo3::{
    exceptions::{PyConnectionError, PyRuntimeError, PyValueError},
    prelude::*,
};
use shoal_protocol::Device;
use shoal_wire::dial::{Endpoint, Membership};
use shoal_worker::{Remote, Work};
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;

use crate::script;

const RECONNECT: Duration = Duration::from_secs(300);

/// Why it has left, or why it has failed.
type Farewell = Result<String, String>;

#[pyclass(frozen)]
pub struct Worker {
    /// The one that it was given, or the run's ticket in exchange for a launch's.
    #[pyo3(get)]
    token: String,
    /// A provider started it.
    #[pyo3(get)]
    is_launched: bool,
    membership: Mutex<Option<Membership>>,
    drain: CancellationToken,
    ended: (mpsc::Sender<Farewell>, Mutex<mpsc::Receiver<Farewell>>),
}

fn runtime() -> PyResult<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

fn invalid(what: &str, error: impl std::fmt::Display) -> PyErr {
    PyValueError::new_err(format!("{what}: {error}"))
}

#[pymethods]
impl Worker {
    #[new]
    fn new(py: Python, url: &str, token: String, run: &str, ca: Option<PathBuf>) -> PyResult<Self> {
        let url = url::Url::parse(url).map_err(|error| invalid("SHOAL_URL", error))?;
        let mut membership = Membership {
            server: Endpoint::new(url, token, ca).map_err(|error| invalid("SHOAL_CA", error))?,
            run: run.parse().map_err(|error| invalid("run", error))?,
            launched_as: None,
            reconnect_for: RECONNECT,
            drain: CancellationToken::new(),
        };
        let runtime = runtime()?;
        py.detach(|| runtime.block_on(membership.redeem()))
            .map_err(|error| PyConnectionError::new_err(error.to_string()))?;
        let (sender, receiver) = mpsc::channel();
        Ok(Self {
            token: membership.server.token.clone(),
            is_launched: membership.launched_as.is_some(),
            drain: membership.drain.clone(),
            membership: Mutex::new(Some(membership)),
            ended: (sender, Mutex::new(receiver)),
        })
    }

    /// Joins the run, and computes with `source`, which `_source.py` defines.
    fn start(&self, source: Py<PyAny>, on_gpu: bool) -> PyResult<()> {
        let membership = self.membership.lock().ok().and_then(|mut held| held.take());
        let membership = membership.ok_or_else(|| PyRuntimeError::new_err("it has been started"))?;
        let (source, runtime, ended) = (Arc::new(source), runtime()?, self.ended.0.clone());
        let work = Work::External(Box::new(move || script::preparer(source.clone())));
        let worker = Remote { membership, device: if on_gpu { Device::Gpu } else { Device::Cpu }, work };
        thread::Builder::new().name("shoal-links".to_owned()).spawn(move || {
            let outcome = runtime.block_on(worker.run()).map_err(|error| error.to_string());
            drop(worker);
            ended.send(outcome).ok();
        })?;
        Ok(())
    }

    /// Why it has left the run. None if it has not within `seconds`.
    fn wait(&self, py: Python, seconds: f64) -> PyResult<Option<String>> {
        let wait = || self.ended.1.lock().ok()?.recv_timeout(Duration::from_secs_f64(seconds)).ok();
        py.detach(wait).transpose().map_err(PyRuntimeError::new_err)
    }

    /// Asks to leave at the next step boundary.
    fn drain(&self) {
        self.drain.cancel();
    }
}
