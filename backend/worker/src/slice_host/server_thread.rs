//! The thread that owns a hosted parameter server, and sends its outputs to the run and to workers.

use std::collections::HashMap;

use shoal_buffers::{BufferPool, FromParamServerFrame, FromWorkerFrame, ToParamServerFrame, ToWorkerFrame};
use shoal_param_server::{NonFiniteUpdate, SliceConfig, SliceOutput, SliceServer};
use shoal_protocol::{FromParamServer, Incarnation, ToParamServer, WorkerId};
use shoal_wire::{LinkReceiver, LinkSender, channel, session::LinkEnd};
use tokio::sync::oneshot;

pub enum Input {
    Order(ToParamServerFrame),
    RunDisconnected,
    /// A worker has dialled. It gets no reply if it has connected before.
    WorkerConnected(WorkerId, oneshot::Sender<LinkReceiver<ToWorkerFrame>>),
    WorkerFrame(WorkerId, FromWorkerFrame),
    WorkerDisconnected(WorkerId),
}

/// Returns a link's sender that turns each frame, and then the link's closing, into an input of the thread.
pub fn input_sender<Frame>(
    inbox: flume::Sender<Input>,
    on_frame: impl Fn(Frame) -> Input + Send + Sync + 'static,
    on_close: impl Fn() -> Input + Send + Sync + 'static,
) -> LinkSender<Frame> {
    let closing_inbox = inbox.clone();
    LinkSender::with_on_close(
        move |frame| drop(inbox.send(on_frame(frame))),
        move || drop(closing_inbox.send(on_close())),
    )
}

/// The queue of weights for one worker. The run may order weights for a worker before that has dialled.
struct WorkerQueue {
    sender: LinkSender<ToWorkerFrame>,
    /// The worker's connection takes this.
    receiver: Option<LinkReceiver<ToWorkerFrame>>,
}

pub struct ServerThread {
    server: SliceServer,
    pool: BufferPool,
    to_run: LinkSender<FromParamServerFrame>,
    workers: HashMap<WorkerId, WorkerQueue>,
    incarnation: Incarnation,
}

impl ServerThread {
    pub fn new(config: SliceConfig, to_run: LinkSender<FromParamServerFrame>) -> Self {
        Self {
            pool: config.pool.clone(),
            server: SliceServer::new(config),
            to_run,
            workers: HashMap::new(),
            incarnation: Incarnation::default(),
        }
    }

    /// Handles inputs until the run says goodbye or its link closes.
    pub fn run(mut self, inputs: &flume::Receiver<Input>) -> LinkEnd {
        for input in inputs {
            match input {
                Input::Order(ToParamServerFrame { message: ToParamServer::Goodbye(goodbye), .. }) => {
                    return LinkEnd::Dismissed(goodbye);
                }
                Input::Order(order) => self.handle_order(order),
                Input::RunDisconnected => break,
                Input::WorkerConnected(worker, reply) => {
                    if let Some(receiver) = self.queue_for(worker).receiver.take() {
                        reply.send(receiver).ok();
                    }
                }
                Input::WorkerFrame(worker, frame) => self.server.handle_worker_frame(worker, frame),
                Input::WorkerDisconnected(worker) => {
                    self.to_run.send(FromParamServer::Unlinked(worker).into())
                }
            }
            self.send_outputs();
        }
        LinkEnd::Disconnected
    }

    fn handle_order(&mut self, order: ToParamServerFrame) {
        match order.message {
            ToParamServer::Forget(worker) => drop(self.workers.remove(&worker)),
            ToParamServer::Load { incarnation, .. } => self.incarnation = incarnation,
            _ => {}
        }
        if let Err(NonFiniteUpdate(step)) = self.server.handle_order(order) {
            self.to_run.send(FromParamServer::Diverged { incarnation: self.incarnation, step }.into());
        }
    }

    fn send_outputs(&mut self) {
        while let Some(output) = self.server.poll_output() {
            match output {
                SliceOutput::ToWorker(worker, frame) => self.queue_for(worker).sender.send(frame),
                SliceOutput::ToEngine(frame) => self.to_run.send(frame),
                SliceOutput::SavedBlock(block) => self.to_run.send(block.to_frame(&self.pool)),
            }
        }
    }

    fn queue_for(&mut self, worker: WorkerId) -> &mut WorkerQueue {
        self.workers.entry(worker).or_insert_with(|| {
            let (sender, receiver) = channel();
            WorkerQueue { sender, receiver: Some(receiver) }
        })
    }
}
