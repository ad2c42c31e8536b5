//! How the rest of the server reaches a run's thread.

use std::sync::{Arc, mpsc};

use shoal_protocol::{
    CheckpointInfo, Device, HeartbeatHello, Hello, Incarnation, Run, RunId, Step, Welcome, Worker, WorkerId,
};
use shoal_store::RunKey;
use shoal_wire::{Link, Outlet, Pool, WorkerLink};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::driver::{Driver, Input};
use crate::{Error, blocking};

#[derive(Clone)]
pub struct RunHandle(Arc<Shared>);

struct Shared {
    id: RunId,
    key: RunKey,
    incarnation: Incarnation,
    inbox: mpsc::Sender<Input>,
    view: watch::Receiver<Run>,
    closing: CancellationToken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Which {
    Last,
    Best,
}

impl Which {
    pub(crate) fn no_best() -> Error {
        Error::Conflict("at: the run has no best weights, since it has not been validated".to_owned())
    }
}

/// A worker's end of its link. Dropping the link tells the run that the worker is gone.
pub struct Connection {
    pub welcome: Welcome,
    pub link: WorkerLink,
    /// For gradients that arrive on a socket.
    pub pool: Pool,
}

/// The server's end of a heartbeat link.
pub struct Pulse {
    run: RunHandle,
    worker: WorkerId,
    /// Cancelled when the worker is no longer part of the run.
    pub ended: CancellationToken,
}

impl Pulse {
    pub fn beat(&self) {
        self.run.send(Input::Heartbeat(self.worker));
    }
}

struct Uplink {
    run: RunHandle,
    worker: WorkerId,
}

impl Drop for Uplink {
    fn drop(&mut self) {
        self.run.send(Input::Disconnected(self.worker));
    }
}

impl RunHandle {
    pub(super) fn new(
        id: RunId,
        key: RunKey,
        incarnation: Incarnation,
        inbox: mpsc::Sender<Input>,
        view: watch::Receiver<Run>,
        closing: CancellationToken,
    ) -> Self {
        Self(Arc::new(Shared { id, key, incarnation, inbox, view, closing }))
    }

    pub fn id(&self) -> &RunId {
        &self.0.id
    }

    pub(crate) fn key(&self) -> RunKey {
        self.0.key
    }

    pub(super) fn incarnation(&self) -> Incarnation {
        self.0.incarnation
    }

    pub fn view(&self) -> Run {
        self.0.view.borrow().clone()
    }

    /// Resolves when the run has ended or the server has suspended it.
    pub(crate) async fn ended(&self) {
        self.0.view.clone().wait_for(|run| run.state.has_ended()).await.ok();
    }

    /// An input to a run that has ended is dropped.
    pub(super) fn send(&self, input: Input) {
        self.0.inbox.send(input).ok();
    }

    /// Makes the thread look whether the server is closing.
    pub(crate) fn wake(&self) {
        self.send(Input::Call(Box::new(|_| ())));
    }

    fn gone(&self) -> Error {
        if self.0.closing.is_cancelled() { Error::Closing } else { Error::Ended(self.0.id.clone()) }
    }

    /// Runs `command` on the run's thread. The view shows its effect by the time this returns.
    async fn call<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Driver) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.send(Input::Call(Box::new(move |driver| {
            let outcome = command(driver);
            driver.settle();
            reply.send(outcome).ok();
        })));
        answer.await.map_err(|_| self.gone())?
    }

    /// Like `call`, for a command whose effect should outlive a crash. It does not wait out a locked database.
    async fn steer<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Driver) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let saved = self.call(|driver| {
            let outcome = command(driver)?;
            driver.save_intent();
            Ok((outcome, driver.control.store.journal.clone()))
        });
        let (outcome, journal) = saved.await?;
        journal.catch_up().await;
        Ok(outcome)
    }

    pub async fn pause(&self) -> Result<Run, Error> {
        self.steer(|driver| driver.pause()).await.map(|()| self.view())
    }

    pub async fn resume(&self, until: Option<Step>) -> Result<Run, Error> {
        self.steer(move |driver| driver.resume(until)).await.map(|()| self.view())
    }

    pub async fn pace(&self, steps_per_second: Option<f64>) -> Result<Run, Error> {
        self.steer(move |driver| driver.pace(steps_per_second)).await.map(|()| self.view())
    }

    pub async fn scale(&self, workers: u32) -> Result<Run, Error> {
        self.steer(move |driver| driver.scale(workers)).await.map(|()| self.view())
    }

    pub async fn add_worker(&self, provider: Option<String>, device: Device) -> Result<Worker, Error> {
        self.steer(move |driver| driver.add_worker(provider, device)).await
    }

    pub async fn remove_worker(&self, worker: WorkerId, force: bool) -> Result<(), Error> {
        self.steer(move |driver| driver.remove_worker(worker, force)).await
    }

    pub(crate) async fn stop(&self) -> Result<(), Error> {
        self.call(|driver| driver.stop()).await
    }

    /// Those that have not ended, by id.
    pub(crate) async fn workers(&self) -> Result<Vec<Worker>, Error> {
        self.call(|driver| Ok(driver.roster.values().map(|entry| entry.view.clone()).collect())).await
    }

    pub async fn checkpoint(&self) -> Result<CheckpointInfo, Error> {
        let (written, journal) = self
            .call(|driver| Ok((driver.request_checkpoint()?, driver.control.store.journal.clone())))
            .await?;
        let checkpoint = written.await.map_err(|_| self.gone())?.map_err(Error::Checkpoint)?;
        journal.catch_up().await.then_some(checkpoint).ok_or_else(|| {
            Error::Checkpoint(
                "the database is locked or slow; the checkpoint counts once that is over".to_owned(),
            )
        })
    }

    pub(crate) async fn model(&self, which: Which) -> Result<Vec<u8>, Error> {
        let (network, weights) =
            self.call(move |driver| Ok((driver.blueprint.network.clone(), driver.weights(which)?))).await?;
        blocking(move || Ok(network.to_safetensors(&weights))).await
    }

    /// Lets a worker in. Only a thread is trusted without heartbeats.
    pub async fn connect(&self, hello: Hello, sends_heartbeats: bool) -> Result<Connection, Error> {
        let run = self.clone();
        self.call(move |driver| {
            let (welcome, inlet) = driver.connect(hello, sends_heartbeats)?;
            let uplink = Uplink { run, worker: welcome.worker };
            let outlet = Outlet::from_fn(move |frame| uplink.run.send(Input::Frame(uplink.worker, frame)));
            Ok(Connection { welcome, link: Link { outlet, inlet }, pool: driver.expander.compressed.clone() })
        })
        .await
    }

    pub async fn pulse(
        &self,
        HeartbeatHello { worker, incarnation }: HeartbeatHello,
    ) -> Result<Pulse, Error> {
        let current = incarnation == self.0.incarnation;
        let ended = self.call(move |driver| {
            let link = driver.roster.get(&worker).and_then(|entry| entry.link.as_ref()).filter(|_| current);
            link.map(|(_, closed)| closed.clone()).ok_or_else(|| Error::not_found("connected worker", worker))
        });
        Ok(Pulse { run: self.clone(), worker, ended: ended.await? })
    }

    /// Adds a line of a worker's output to its log.
    pub fn log(&self, worker: WorkerId, line: String) {
        self.send(Input::Log(worker, line));
    }
}
