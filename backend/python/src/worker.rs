//! A script's membership of a run. It is served by other threads, so that Python's main one stays free for signals.

use std::{
    fmt::Display,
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
use shoal_wire::{
    dial::Endpoint,
    session::{ExitReason, Session},
};
use shoal_worker::{WorkerProcess, Workload};
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;

use crate::fit;

/// How long a script keeps trying to join again after it has lost the server.
const RECONNECT_FOR: Duration = Duration::from_secs(300);

type SessionOutcome = Result<ExitReason, shoal_worker::Error>;

/// Why a worker has left its run.
#[pyclass(frozen, get_all)]
pub struct WorkerExit {
    reason: String,
    /// Whether the run has ended, as opposed to going on without this worker.
    run_has_ended: bool,
}

#[pyclass(frozen)]
pub struct Worker {
    /// The token that the worker was given, or the run's ticket if that was a launch ticket.
    #[pyo3(get)]
    token: String,
    /// Whether a provider started this script.
    #[pyo3(get)]
    is_launched: bool,
    /// `start` takes this.
    session: Mutex<Option<Session>>,
    drain: CancellationToken,
    outcome_sender: mpsc::Sender<SessionOutcome>,
    outcome: Mutex<mpsc::Receiver<SessionOutcome>>,
}

fn new_runtime() -> PyResult<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

fn invalid_argument(name: &str, error: impl Display) -> PyErr {
    PyValueError::new_err(format!("{name}: {error}"))
}

#[pymethods]
impl Worker {
    #[new]
    fn new(py: Python, url: &str, token: String, run: &str, ca: Option<PathBuf>) -> PyResult<Self> {
        let url = url::Url::parse(url).map_err(|error| invalid_argument("SHOAL_URL", error))?;
        let mut session = Session {
            server: Endpoint::new(url, token, ca).map_err(|error| invalid_argument("SHOAL_CA", error))?,
            run: run.parse().map_err(|error| invalid_argument("run", error))?,
            launched_as: None,
            reconnect_for: RECONNECT_FOR,
            drain: CancellationToken::new(),
        };
        let runtime = new_runtime()?;
        py.detach(|| runtime.block_on(session.redeem_launch_ticket()))
            .map_err(|error| PyConnectionError::new_err(error.to_string()))?;
        let (outcome_sender, outcome) = mpsc::channel();
        Ok(Self {
            token: session.server.token.clone(),
            is_launched: session.launched_as.is_some(),
            drain: session.drain.clone(),
            session: Mutex::new(Some(session)),
            outcome_sender,
            outcome: Mutex::new(outcome),
        })
    }

    /// Joins the run, and computes its tasks with `source`, which `shoal/_fit/gradient_source.py` defines.
    fn start(&self, source: Py<PyAny>, on_gpu: bool) -> PyResult<()> {
        let session = self.session.lock().ok().and_then(|mut session| session.take());
        let session =
            session.ok_or_else(|| PyRuntimeError::new_err("the worker has been started already"))?;
        let source = Arc::new(source);
        let process = WorkerProcess {
            device: if on_gpu { Device::Gpu } else { Device::Cpu },
            workload: Workload::Script(Box::new(move || fit::script_worker(source.clone()))),
        };
        let runtime = new_runtime()?;
        let outcome_sender = self.outcome_sender.clone();
        thread::Builder::new().name("shoal-links".to_owned()).spawn(move || {
            let outcome = runtime.block_on(session.run(&process));
            // The script's source is released before the script goes on, and perhaps exits.
            drop(process);
            outcome_sender.send(outcome).ok();
        })?;
        Ok(())
    }

    /// Returns why the worker has left the run, or `None` if it has not within `seconds`.
    fn wait(&self, py: Python, seconds: f64) -> PyResult<Option<WorkerExit>> {
        let receive = || self.outcome.lock().ok()?.recv_timeout(Duration::from_secs_f64(seconds)).ok();
        let Some(outcome) = py.detach(receive) else { return Ok(None) };
        let exit = outcome.map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
        let run_has_ended = matches!(&exit, ExitReason::Dismissed(goodbye) if goodbye.run_has_ended);
        Ok(Some(WorkerExit { reason: exit.to_string(), run_has_ended }))
    }

    /// Asks to leave at the next step boundary.
    fn drain(&self) {
        self.drain.cancel();
    }
}
