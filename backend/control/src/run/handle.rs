//! How the rest of the server reaches a live run. Each request becomes an `Input` of the run's thread.

use std::{sync::Arc, time::Duration};

use shoal_model::ModelCard;
use shoal_protocol::{
    Admission, Block, CheckpointInfo, Device, Incarnation, ParamServer, ParamServerHello, ParamServerWelcome,
    Role, Run, RunEdit, RunId, ServerId, Timeline, TokenName, Which, Worker, WorkerHello, WorkerId,
    WorkerWelcome,
};
use shoal_store::{RunKey, TimeSpent, WriteFailureCause};
use shoal_wire::{ParamServerLink, WorkerLink};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{
    inbox::{Command, InboxSender, Input, Join, Query, Reply, SuppliedModel, Until},
    job::JobProgress,
    links::{Connection, Transport},
    recorder::{Counters, PublishedRun},
};
use crate::{Blob, CheckpointFailure, Error, context::Context, models::Exports};

const PAUSE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct RunHandle(Arc<Shared>);

pub(super) struct Shared {
    pub context: Arc<Context>,
    pub id: RunId,
    pub key: RunKey,
    /// The incarnation in which `shoal serve` started or resumed the run. Unlike the engine's, it does not change when a
    /// parameter server is lost.
    pub start_incarnation: Incarnation,
    pub inbox: InboxSender,
    pub published: PublishedRun,
    /// A script's run has no card.
    pub card: Option<Arc<ModelCard>>,
    pub exports: Exports,
}

/// The server's end of the socket on which a worker or a parameter server sends its heartbeats.
pub struct HeartbeatLink {
    inbox: InboxSender,
    role: Role,
    /// This is cancelled when the sender is no longer part of the run.
    pub ended: CancellationToken,
}

impl HeartbeatLink {
    pub fn report(&self, heartbeat: shoal_wire::Heartbeat) {
        self.inbox.send(Input::Heartbeat(self.role, heartbeat));
    }
}

/// What the run shows without being asked.
impl RunHandle {
    pub(super) fn new(shared: Shared) -> Self {
        Self(Arc::new(shared))
    }

    pub fn id(&self) -> &RunId {
        &self.0.id
    }

    pub fn view(&self) -> Run {
        self.0.published.view()
    }

    pub(crate) fn key(&self) -> RunKey {
        self.0.key
    }

    pub(super) fn start_incarnation(&self) -> Incarnation {
        self.0.start_incarnation
    }

    pub(super) fn inbox(&self) -> &InboxSender {
        &self.0.inbox
    }

    pub(crate) fn card(&self) -> Option<Arc<ModelCard>> {
        self.0.card.clone()
    }

    pub(crate) fn counters(&self) -> Counters {
        self.0.published.counters()
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.0.published.is_stalled()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.0.published.has_ended()
    }

    /// Resolves when the run has ended, or the server has suspended it.
    pub(crate) async fn ended(&self) {
        self.0.published.ended().await;
    }
}

/// A user's commands. Those that return a `Run` return it with the command's effect.
impl RunHandle {
    pub async fn pause(&self) -> Result<Run, Error> {
        self.durable_command(Command::Pause).await?;
        // A script finishes the step that it has begun, and the run shows as paused only after that.
        tokio::time::timeout(PAUSE_TIMEOUT, self.0.published.stands_still()).await.ok();
        Ok(self.view())
    }

    pub async fn resume(&self, until: Until) -> Result<Run, Error> {
        self.durable_command(Command::Resume(until)).await.map(|_| self.view())
    }

    pub async fn set_pace(&self, steps_per_second: Option<f64>) -> Result<Run, Error> {
        self.durable_command(Command::SetPace(steps_per_second)).await.map(|_| self.view())
    }

    pub async fn scale(&self, workers: u32) -> Result<Run, Error> {
        self.durable_command(Command::Scale(workers)).await.map(|_| self.view())
    }

    pub async fn add_worker(
        &self,
        provider: Option<String>,
        device: Option<Device>,
    ) -> Result<Worker, Error> {
        if device == Some(Device::Gpu) {
            // Loading the drivers would hold up a step if the run's thread did it.
            tokio::task::spawn_blocking(shoal_gpu::adapters).await.map_err(std::io::Error::from)?;
        }
        let added = self.durable_command(Command::AddWorker { provider, device }).await?;
        Ok(added.expect("the reply to this command has the worker"))
    }

    pub async fn remove_worker(&self, worker: WorkerId, force: bool) -> Result<(), Error> {
        self.durable_command(Command::RemoveWorker { worker, force }).await.map(drop)
    }

    /// The parameter server is replaced, so this changes nothing that a restart would need to know.
    pub async fn remove_server(&self, server: ServerId, force: bool) -> Result<(), Error> {
        self.request(|reply| Input::Command(Command::RemoveServer { server, force }, reply)).await.map(drop)
    }

    pub(crate) async fn supply_model(&self, model: SuppliedModel) -> Result<Run, Error> {
        self.durable_command(Command::SupplyModel(model)).await.map(|_| self.view())
    }

    pub(crate) async fn edit(&self, edit: RunEdit) -> Result<Run, Error> {
        self.durable_command(Command::Edit(edit)).await.map(|_| self.view())
    }

    pub(crate) async fn stop(&self, by: TokenName) -> Result<(), Error> {
        self.durable_command(Command::Stop(by)).await.map(drop)
    }

    /// Returns once the checkpoint is written and the database lists it.
    pub async fn checkpoint(&self) -> Result<CheckpointInfo, Error> {
        self.0.context.disk.check()?;
        let checkpoint = self.request(Input::Checkpoint).await?;
        if !self.0.context.store.journal.catch_up().await {
            return Err(CheckpointFailure::NotDurable.into());
        }
        Ok(checkpoint)
    }

    /// Sends a command whose effect must outlast a crash, and waits until that is stored. It does not wait while another
    /// program has locked the database.
    async fn durable_command(&self, command: Command) -> Result<Option<Worker>, Error> {
        let outcome = self.request(|reply| Input::Command(command, reply)).await?;
        let store = &self.0.context.store;
        if store.journal.catch_up().await {
            return Ok(outcome);
        }
        // The write has failed or is slow. Free the disk space that is set aside for this, and wait through the retries.
        store.folder.disk.release_ballast_if_full();
        if store.journal.catch_up_unless(|failure| failure.cause == WriteFailureCause::Locked).await {
            return Ok(outcome);
        }
        match store.journal.write_failure() {
            Some(failure) if failure.cause == WriteFailureCause::Locked => Ok(outcome),
            failure => Err(Error::NotDurable(failure)),
        }
    }

    /// Sends an input, and waits for its reply. The thread drops the reply if the run ends first.
    async fn request<T>(&self, make_input: impl FnOnce(Reply<T>) -> Input) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.0.inbox.send(make_input(reply));
        answer.await.unwrap_or_else(|_| {
            self.0.context.check_not_closing()?;
            Err(Error::Ended(self.0.id.clone()))
        })
    }
}

/// Reads that the run's thread answers.
impl RunHandle {
    pub(crate) async fn workers(&self) -> Result<Vec<Worker>, Error> {
        self.request(|reply| Input::Query(Query::Workers(reply))).await
    }

    pub(crate) async fn servers(&self) -> Result<Vec<ParamServer>, Error> {
        self.request(|reply| Input::Query(Query::Servers(reply))).await
    }

    pub(crate) async fn timeline(&self) -> Result<Timeline, Error> {
        self.request(|reply| Input::Query(Query::Timeline(reply))).await
    }

    pub(crate) async fn time_spent(&self) -> Result<Option<TimeSpent>, Error> {
        self.request(|reply| Input::Query(Query::TimeSpent(reply))).await
    }

    pub(crate) async fn blocks(&self) -> Result<Vec<Block>, Error> {
        self.request(|reply| Input::Query(Query::Blocks(reply))).await
    }

    /// Returns a safetensors file of weights that are no older than this call.
    pub(crate) async fn export_weights(&self, which: Option<Which>) -> Result<Blob, Error> {
        self.0.exports.get(&self.0.context, which, self.request(Input::Download)).await
    }
}

/// What providers, workers and parameter servers tell the run.
impl RunHandle {
    /// Returns `None` unless this is the unused ticket of a job that is still wanted.
    pub async fn redeem_launch_ticket(&self, ticket: Vec<u8>) -> Result<Option<Admission>, Error> {
        self.request(|reply| Input::Join(Join::RedeemTicket(ticket, reply))).await
    }

    pub async fn connect_worker(
        &self,
        hello: WorkerHello,
        transport: Transport,
    ) -> Result<Connection<WorkerWelcome, WorkerLink>, Error> {
        self.request(|reply| Input::Join(Join::Worker(hello, transport, reply))).await
    }

    pub async fn connect_server(
        &self,
        hello: ParamServerHello,
    ) -> Result<Connection<ParamServerWelcome, ParamServerLink>, Error> {
        self.request(|reply| Input::Join(Join::Server(hello, reply))).await
    }

    /// A sender from before a restart of `shoal serve` is refused, since its id may be another's by now.
    pub async fn connect_heartbeats(
        &self,
        role: Role,
        incarnation: Incarnation,
    ) -> Result<HeartbeatLink, Error> {
        let link_closed = self.request(|reply| Input::Query(Query::LinkClosed(role, reply))).await?;
        match (link_closed, role) {
            (Some(ended), _) if incarnation == self.0.start_incarnation => {
                Ok(HeartbeatLink { inbox: self.0.inbox.clone(), role, ended })
            }
            (_, Role::Worker(worker)) => Err(Error::not_found("connected worker", worker)),
            (_, Role::Server(server)) => Err(Error::not_found("connected parameter server", server)),
        }
    }

    pub fn report_progress(&self, role: Role, progress: JobProgress) {
        self.0.inbox.send(Input::JobProgress(role, progress));
    }

    /// Adds a line that a launched worker has printed to its log.
    pub fn log_worker_output(&self, worker: WorkerId, line: String) {
        self.0.inbox.send(Input::WorkerOutput(worker, line));
    }

    pub(crate) fn notify_shutdown(&self) {
        self.0.inbox.send(Input::Shutdown);
    }
}
