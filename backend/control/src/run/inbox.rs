//! Everything that a run's thread can be sent, and the queue that it is sent through.

use std::{
    sync::{Arc, mpsc},
    time::Instant,
};

use crossbeam_utils::sync::{Parker, Unparker};
use shoal_buffers::{Buffer, Frame, FromParamServerFrame, FromWorkerFrame, FusedReport};
use shoal_protocol::{
    Admission, Block, CheckpointInfo, Device, FromParamServer, FromReplica, FromWorker, ParamServer,
    ParamServerHello, ParamServerWelcome, Role, RunEdit, ServerId, Step, Timeline, TokenName,
    TransferMessage, Worker, WorkerHello, WorkerId, WorkerWelcome,
};
use shoal_wire::{LinkSender, ParamServerLink, WorkerLink};
use tempfile::NamedTempFile;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{
    job::{JobExit, JobProgress},
    links::{Connection, Transport},
};
use crate::{
    Error,
    models::{ModelState, Origin, ScriptState},
};

pub type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub enum Input {
    WorkerFrame(WorkerId, FromWorkerFrame),
    ServerFrame(ServerId, FromParamServerFrame),
    Fused(FusedReport),
    /// The `StateStore`'s part of a transfer.
    StoreFrame(Frame<FromReplica, Buffer>),
    /// The store has received this state whole. The frame that tells the engine so follows.
    StateReceived(Arc<ScriptState>),
    Heartbeat(Role, shoal_wire::Heartbeat),
    Disconnected(Role),
    /// A line that a launched worker has printed.
    WorkerOutput(WorkerId, String),
    JobProgress(Role, JobProgress),
    JobExited(Role, JobExit),
    /// The reply is sent once the run's view shows the command's effect. It has the worker that `AddWorker` added.
    Command(Command, Reply<Option<Worker>>),
    Query(Query),
    Join(Join),
    /// Asks for a checkpoint of the history's last step, or of a later one.
    Checkpoint(Reply<CheckpointInfo>),
    /// Asks for the model's state at the history's last step, or at a later one.
    Download(Reply<ModelState>),
    CheckpointWritten,
    CheckpointsPruned,
    /// The scheduler has changed the run's grant, or slots that the run was granted have become free.
    ShareChanged,
    /// The server has started to shut down.
    Shutdown,
}

/// What a user can ask a live run to do.
pub enum Command {
    Pause,
    Resume(Until),
    SetPace(Option<f64>),
    Stop(TokenName),
    Edit(RunEdit),
    Scale(u32),
    /// The provider and the device default to the spec's.
    AddWorker {
        provider: Option<String>,
        device: Option<Device>,
    },
    RemoveWorker {
        worker: WorkerId,
        force: bool,
    },
    RemoveServer {
        server: ServerId,
        force: bool,
    },
    SupplyModel(SuppliedModel),
}

/// How far a run goes when it is resumed.
#[derive(Clone, Copy)]
pub enum Until {
    Step(Step),
    /// It goes to the spec's `pause_at_step` if that is still in force and ahead, and else to the end.
    SpecsPause,
    End,
}

/// A file that a script has sent, and the model that it holds.
pub struct SuppliedModel {
    /// The file has been synced already.
    pub file: NamedTempFile,
    pub origin: Arc<Origin>,
}

/// A read, which changes nothing in the run.
pub enum Query {
    /// Asks for the workers that have not ended, by id.
    Workers(Reply<Vec<Worker>>),
    Servers(Reply<Vec<ParamServer>>),
    Timeline(Reply<Timeline>),
    TimeSpent(Reply<Option<shoal_store::TimeSpent>>),
    Blocks(Reply<Vec<Block>>),
    /// Asks for a token that is cancelled when this worker's or server's link closes, if it has a link.
    LinkClosed(Role, Reply<Option<CancellationToken>>),
}

/// The steps by which a worker or a parameter server enters the run.
pub enum Join {
    /// The reply is `None` unless this is the unused ticket of a job that is still wanted.
    RedeemTicket(Vec<u8>, Reply<Option<Admission>>),
    Worker(WorkerHello, Transport, Reply<Connection<WorkerWelcome, WorkerLink>>),
    Server(ParamServerHello, Reply<Connection<ParamServerWelcome, ParamServerLink>>),
}

impl Input {
    /// Whether this is one of the many inputs that make up a step, or a read. Unless such an input ends a round, the
    /// driver has nothing to do after it but send the engine's outputs.
    pub fn is_routine(&self) -> bool {
        match self {
            Self::WorkerFrame(_, frame) => match &frame.message {
                FromWorker::Replica(message) => is_routine_for_replica(message),
                FromWorker::Fused(_) => true,
                other => {
                    matches!(other, FromWorker::Push { .. } | FromWorker::Answer(_) | FromWorker::Peers(_))
                }
            },
            Self::StoreFrame(frame) => is_routine_for_replica(&frame.message),
            Self::ServerFrame(_, frame) => {
                matches!(
                    frame.message,
                    FromParamServer::Received { .. }
                        | FromParamServer::Ready { .. }
                        | FromParamServer::Summed { .. }
                )
            }
            Self::Heartbeat(..) | Self::Query(_) | Self::Fused(FusedReport::Steps { failure: None, .. }) => {
                true
            }
            _ => false,
        }
    }
}

fn is_routine_for_replica(message: &FromReplica) -> bool {
    match message {
        FromReplica::Transfer { message, .. } => {
            matches!(message, TransferMessage::Chunk | TransferMessage::Ack { .. })
        }
        FromReplica::Edge(report) => !report.is_last,
        other => matches!(other, FromReplica::Pass { .. } | FromReplica::Skipped { .. } | FromReplica::Alive),
    }
}

pub struct Inbox {
    receiver: mpsc::Receiver<Input>,
    parker: Parker,
}

#[derive(Clone)]
pub struct InboxSender {
    sender: mpsc::Sender<Input>,
    unparker: Unparker,
}

impl Inbox {
    pub fn open() -> (InboxSender, Self) {
        let (sender, receiver) = mpsc::channel();
        let parker = Parker::new();
        (InboxSender { sender, unparker: parker.unparker().clone() }, Self { receiver, parker })
    }

    /// Returns `None` if nothing has come by the deadline. An input that is waiting is returned even after the deadline,
    /// since it may be the answer that was due.
    pub fn receive(&self, deadline: Instant) -> Option<Input> {
        loop {
            match self.receiver.try_recv() {
                Err(_) if Instant::now() < deadline => self.parker.park_deadline(deadline),
                received => return received.ok(),
            }
        }
    }
}

impl InboxSender {
    /// An input to a run that has ended is dropped.
    pub fn send(&self, input: Input) {
        self.sender.send(input).ok();
        self.unparker.unpark();
    }

    /// Returns the sender of a worker's link to the run. A script checks its own values. If it is on another machine, each
    /// of its pushes wakes the run, so that sums go down the link while later blocks still come up.
    pub fn worker_sender(
        &self,
        worker: WorkerId,
        is_script: bool,
        shares_memory: bool,
    ) -> LinkSender<FromWorkerFrame> {
        self.link_sender(Role::Worker(worker), move |inbox, mut frame: FromWorkerFrame| {
            // Look for values that are not finite now, while they are in this CPU's cache. `Buffer` remembers the result
            // for the parameter server.
            if !is_script {
                frame.tensors.iter_mut().for_each(|tensor| _ = tensor.is_finite());
            }
            if frame.may_skip_wake() && (shares_memory || !is_script) {
                inbox.sender.send(Input::WorkerFrame(worker, frame)).ok();
            } else {
                inbox.send(Input::WorkerFrame(worker, frame));
            }
        })
    }

    /// Returns the sender of a parameter server's link to the run.
    pub fn server_sender(&self, server: ServerId) -> LinkSender<FromParamServerFrame> {
        self.link_sender(Role::Server(server), move |inbox, frame| {
            inbox.send(Input::ServerFrame(server, frame))
        })
    }

    fn link_sender<Frame>(
        &self,
        role: Role,
        deliver: impl Fn(&Self, Frame) + Send + Sync + 'static,
    ) -> LinkSender<Frame> {
        let for_frames = self.clone();
        let for_closing = self.clone();
        LinkSender::with_on_close(
            move |frame| deliver(&for_frames, frame),
            move || for_closing.send(Input::Disconnected(role)),
        )
    }
}
