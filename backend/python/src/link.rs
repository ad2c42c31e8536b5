//! A script's link to its run, as Python sees it. `shoal_worker::replica` explains the methods.
//!
//! Messages are JSON, in the form that `shoal_protocol::replica` gives them. No method holds the GIL while it waits,
//! and each lets Python's signal handlers run meanwhile.

use std::{env, fmt::Display, mem, path::PathBuf, sync::Arc, thread, time::Duration};

use bytes::Bytes;
use pyo3::{
    buffer::PyBuffer,
    exceptions::{PyConnectionError, PyRuntimeError, PyValueError},
    prelude::*,
    types::PyBytes,
};
use serde_json::json;
use shoal_protocol::{
    Device, FromReplica, FromWorker, RoundId, ShardRange, ToReplica, TransferId, WorkerGpu,
};
use shoal_wire::{
    dial::Endpoint,
    peer::AddressOptions,
    session::{ExitReason, Session},
};
use shoal_worker::{
    Error, WorkerProcess, Workload,
    replica::{Connection, ReplicaEvent, ReplicaLink, Segment},
};
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;

use crate::arrays;

/// How long a script keeps trying to join again after it has lost the server.
const RECONNECT_FOR: Duration = Duration::from_secs(300);

/// Some shards of a round that this replica is to compute.
#[pyclass(frozen)]
pub struct Task(shoal_protocol::Task);

#[pymethods]
impl Task {
    /// The first shard and the end of each piece.
    #[getter]
    fn pieces(&self) -> Vec<(u32, u32)> {
        self.0.plan.summation.pieces(self.0.shards).map(|piece| (piece.start, piece.end)).collect()
    }
}

/// A round that has been committed, with each shard's note.
#[pyclass(frozen)]
pub struct Round {
    id: RoundId,
    #[pyo3(get)]
    notes: Vec<Py<PyBytes>>,
}

#[pyclass(frozen)]
pub struct Link {
    /// The token that the script was given, or the run's ticket if that was a launch ticket.
    #[pyo3(get)]
    token: String,
    /// Whether a provider started this script.
    #[pyo3(get)]
    is_launched: bool,
    session: Arc<Session>,
    link: ReplicaLink,
}

fn new_runtime() -> PyResult<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

fn invalid_argument(name: &str, error: impl Display) -> PyErr {
    PyValueError::new_err(format!("{name}: {error}"))
}

fn run_signal_handlers() -> PyResult<()> {
    Python::attach(|py| py.check_signals())
}

fn describe_end(outcome: Result<ExitReason, Error>) -> serde_json::Value {
    let (cause, reason) = match outcome {
        Ok(ExitReason::Dismissed(goodbye)) if goodbye.run_has_ended => ("run_ended", goodbye.reason),
        Ok(exit) => ("left", exit.to_string()),
        Err(error @ Error::Network(_)) => ("unreachable", error.to_string()),
        Err(error @ Error::Expelled(_)) => ("expelled", error.to_string()),
        Err(error) => ("error", error.to_string()),
    };
    json!({"type": "ended", "cause": cause, "reason": reason})
}

impl Link {
    fn connection(&self) -> PyResult<Arc<Connection>> {
        self.link.connection().ok_or_else(|| PyRuntimeError::new_err("the link has not connected yet"))
    }
}

#[pymethods]
impl Link {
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
        let variable = |name| env::var(name).unwrap_or_default();
        let addresses = AddressOptions::parse(&variable("SHOAL_LISTEN"), &variable("SHOAL_ADVERTISE"))
            .map_err(|error| PyValueError::new_err(error.to_string()))?;
        let runtime = new_runtime()?;
        py.detach(|| runtime.block_on(session.redeem_launch_ticket()))
            .map_err(|error| PyConnectionError::new_err(error.to_string()))?;
        Ok(Self {
            token: session.server.token.clone(),
            is_launched: session.launched_as.is_some(),
            link: ReplicaLink::new(session.drain.clone(), addresses),
            session: Arc::new(session),
        })
    }

    /// Starts the network thread, which connects to the run. Call it once.
    fn start(&self, on_gpu: bool) -> PyResult<()> {
        let inbox = self.link.inbox().clone();
        let device = if on_gpu { Device::Gpu } else { Device::Cpu };
        let process = WorkerProcess { device, workload: Workload::Script(inbox.clone()) };
        let session = self.session.clone();
        let runtime = new_runtime()?;
        let serve = move || inbox.report_end(runtime.block_on(session.run(&process)));
        thread::Builder::new().name("shoal-links".to_owned()).spawn(serve)?;
        Ok(())
    }

    fn drain(&self) {
        self.link.inbox().drain();
    }

    fn close(&self) {
        self.link.inbox().close();
    }

    /// Returns the next event as JSON, with its `Task` or `Round` if it has one, or `None` after `seconds`.
    fn receive(&self, py: Python, seconds: f64) -> PyResult<Option<(String, Option<Py<PyAny>>)>> {
        let Some(event) = py.detach(|| self.link.next_event(Duration::from_secs_f64(seconds))) else {
            return Ok(None);
        };
        let mut attachment = None;
        let json = match event {
            ReplicaEvent::Connected => json!({"type": "connected"}),
            ReplicaEvent::Cut => json!({"type": "cut"}),
            ReplicaEvent::Ended(outcome) => describe_end(outcome),
            ReplicaEvent::Message(ToReplica::Task { task, is_alone, answer_commits, pushes_early }) => {
                attachment = Some(Py::new(py, Task(task))?.into_any());
                json!({
                    "type": "task",
                    "is_alone": is_alone,
                    "answer_commits": answer_commits,
                    "pushes_early": pushes_early,
                })
            }
            ReplicaEvent::Message(mut message) => {
                if let ToReplica::Commit { round_id, notes, .. } = &mut message {
                    let notes = mem::take(notes).iter().map(|note| PyBytes::new(py, note).unbind()).collect();
                    attachment = Some(Py::new(py, Round { id: *round_id, notes })?.into_any());
                }
                json!(message)
            }
        };
        Ok(Some((json.to_string(), attachment)))
    }

    fn send(&self, message: &str) -> PyResult<()> {
        let message: FromReplica =
            serde_json::from_str(message).map_err(|error| invalid_argument("message", error))?;
        self.connection()?.send(FromWorker::Replica(message));
        Ok(())
    }

    /// Adds a line to the worker's log on the server.
    fn log(&self, line: String) -> PyResult<()> {
        self.connection()?.send(FromWorker::Log(line));
        Ok(())
    }

    fn report_arithmetic(
        &self,
        fingerprint: u32,
        arithmetic: String,
        threads: u32,
        adapter: Option<String>,
        uuid: Option<String>,
    ) -> PyResult<()> {
        let warm_up = Duration::ZERO;
        let gpu = adapter.map(|name| WorkerGpu { name, uuid, ..WorkerGpu::default() });
        self.connection()?.send(FromWorker::Ready { fingerprint, arithmetic, warm_up, threads, gpu });
        Ok(())
    }

    fn is_main(&self) -> bool {
        self.link.connection().is_some_and(|connection| connection.is_main())
    }

    fn is_wanted(&self, task: &Task) -> PyResult<bool> {
        Ok(self.connection()?.is_round_open(task.0.plan.round_id))
    }

    /// `blocks` are the first and the end. Each segment is an offset, the values from there on, and their weight.
    #[expect(clippy::too_many_arguments, reason = "Python passes each by itself")]
    fn push(
        &self,
        py: Python,
        task: &Task,
        piece: (u32, u32),
        length: usize,
        blocks: (usize, usize),
        segments: Vec<(usize, PyBuffer<f32>, f32)>,
        allows_non_finite: bool,
    ) -> PyResult<bool> {
        let borrowed = segments.iter().map(|(offset, values, weight)| {
            Ok(Segment { offset: *offset, values: arrays::read(values)?, weight: *weight })
        });
        let segments = borrowed.collect::<PyResult<Vec<_>>>()?;
        let connection = self.connection()?;
        let piece = (task.0.plan.round_id, ShardRange::new(piece.0, piece.1));
        Ok(py.detach(|| connection.push(piece, length, blocks.0..blocks.1, &segments, allows_non_finite)))
    }

    fn answer(&self, task: &Task, notes: Vec<Bound<PyBytes>>, busy_seconds: f64) -> PyResult<()> {
        let notes = notes.iter().map(|note| Bytes::copy_from_slice(note.as_bytes())).collect();
        self.connection()?.answer(task.0, notes, Duration::from_secs_f64(busy_seconds));
        Ok(())
    }

    fn skip(&self, task: &Task) -> PyResult<()> {
        self.connection()?.send(FromWorker::Replica(FromReplica::Skipped { task: task.0 }));
        Ok(())
    }

    fn retract(&self, task: &Task) -> PyResult<()> {
        self.connection()?.send(FromWorker::Replica(FromReplica::Retracted { task: task.0 }));
        Ok(())
    }

    fn report_non_finite(&self, task: &Task) -> PyResult<()> {
        self.connection()?.send(FromWorker::Replica(FromReplica::NonFinite { task: task.0 }));
        Ok(())
    }

    fn wait_for_sum(&self, py: Python, round: &Round, length: usize) -> PyResult<bool> {
        let connection = self.connection()?;
        py.detach(|| connection.wait_for_sum(round.id, length, &run_signal_handlers))
    }

    /// Each part is an offset, the array to fill from there on, and its divisor. The sum is freed afterwards.
    fn take_sum(
        &self,
        py: Python,
        round: &Round,
        mut parts: Vec<(usize, PyBuffer<f32>, f32)>,
    ) -> PyResult<bool> {
        let connection = self.connection()?;
        py.detach(|| {
            let mut is_finite = true;
            for (offset, out, divisor) in &mut parts {
                is_finite &= connection.read_sum(round.id, *offset, arrays::write(out)?, *divisor);
            }
            connection.release_sums(round.id);
            Ok(is_finite)
        })
    }

    fn send_tensor(&self, py: Python, transfer: u64, bytes: PyBuffer<u8>) -> PyResult<bool> {
        let connection = self.connection()?;
        py.detach(|| {
            connection.send_tensor(TransferId(transfer), arrays::read(&bytes)?, &run_signal_handlers)
        })
    }

    fn receive_tensor(&self, py: Python, transfer: u64, mut out: PyBuffer<u8>) -> PyResult<bool> {
        let connection = self.connection()?;
        py.detach(|| {
            connection.receive_tensor(TransferId(transfer), arrays::write(&mut out)?, &run_signal_handlers)
        })
    }

    fn end_transfer(&self, transfer: u64) -> PyResult<()> {
        self.connection()?.end_transfer(TransferId(transfer));
        Ok(())
    }
}
