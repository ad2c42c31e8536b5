//! A worker's end of its link, as a queue that the computing thread pulls tasks from.
//!
//! The caller reports `ready`, and then repeats these calls until `next_work` returns `None`:
//!
//! 1. `next_work` blocks until there is a task.
//! 2. `weights` blocks until a layer's weights for that task have arrived, so a forward pass can start on the first
//!    layer while the others are still on their way.
//! 3. `push` sends a layer's gradient, as soon as the backward pass has finished that layer.
//! 4. `answer` ends the task.
//!
//! `next_work` also yields the orders for a GPU's fused steps, in turn with the tasks, and `report` answers those.
//! `finish` then says why there are no more tasks.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use shoal_buffers::{Buffer, BufferPool, Compressor, Frame, ToTrainerFrame};
use shoal_model::GradientBlocks;
use shoal_protocol::{
    BlockLayout, Codec, FromTrainer, FromWorker, Incarnation, LossSum, Pass, RoundId, RowOutcome, Task,
    TaskAnswer, ToWorker, WorkerGpu, WorkerStats,
};
use shoal_wire::{WorkerLink, session::LinkEnd};

use crate::{Error, ProtocolViolation};

/// What a worker reports once it has computed one batch for practice. `FromWorker::Ready` explains the fields.
pub struct WarmUp {
    pub fingerprint: u32,
    pub arithmetic: String,
    pub duration: Duration,
    pub threads: u32,
    pub gpu: Option<WorkerGpu>,
}

#[derive(Default)]
pub struct TaskResult {
    /// The loss of each piece of the task's shards.
    pub losses: Vec<LossSum>,
    /// The outcome of each row, in a validation.
    pub outcomes: Vec<RowOutcome>,
    pub rows: u64,
    /// The number of times that the model was run.
    pub passes: u64,
}

/// The run has gone back to a checkpoint or the link has ended, so the task needs no answer.
#[derive(Debug)]
pub struct TaskCancelled;

pub enum Work {
    Task(Task),
    Fused(ToTrainerFrame),
}

enum QueuedWork {
    /// A task, with the round id under which its weights are sent.
    Task(Task, RoundId),
    Fused(ToTrainerFrame),
}

struct CurrentTask {
    task: Task,
    started: Instant,
    /// The time spent waiting for weights, which does not count as computing.
    waited: Duration,
}

/// The blocks of weights that have arrived.
#[derive(Default)]
struct WeightCache {
    /// The version that the current task computes with.
    id: RoundId,
    /// The first blocks of that version, in order. The model reads them where they are.
    in_order: Vec<Arc<Buffer>>,
    /// All other blocks. With several parameter servers, the blocks of two versions may arrive mixed.
    others: BTreeMap<(RoundId, usize), Arc<Buffer>>,
}

impl WeightCache {
    /// Makes `id` the current version, and drops the older ones.
    fn select(&mut self, id: RoundId) {
        if self.id != id {
            self.id = id;
            self.in_order.clear();
            self.others = self.others.split_off(&(id, 0));
        }
    }

    /// Whether the first `count` blocks of the current version are in `in_order`, after moving there those that can be.
    fn has_first(&mut self, count: usize) -> bool {
        while self.in_order.len() < count {
            let Some(block) = self.others.remove(&(self.id, self.in_order.len())) else { return false };
            self.in_order.push(block);
        }
        true
    }
}

pub struct TaskQueue {
    link: WorkerLink,
    layout: BlockLayout,
    pool: BufferPool,
    compressor: Compressor,
    queued: VecDeque<QueuedWork>,
    current: Option<CurrentTask>,
    /// The tasks of any earlier incarnation are cancelled.
    incarnation: Incarnation,
    weights: WeightCache,
    stats: WorkerStats,
    end: Option<Result<LinkEnd, Error>>,
}

impl TaskQueue {
    /// Gradients are written to buffers from `pool`.
    pub fn new(link: WorkerLink, layout: BlockLayout, codec: Codec, pool: BufferPool) -> Self {
        Self {
            link,
            compressor: Compressor::new(codec, layout.parameters(), pool.clone()),
            layout,
            pool,
            queued: VecDeque::new(),
            current: None,
            incarnation: Incarnation(0),
            weights: WeightCache::default(),
            stats: WorkerStats::default(),
            end: None,
        }
    }

    /// Adds a line to the worker's log on the server.
    pub fn log(&self, line: String) {
        self.send(FromWorker::Log(line));
    }

    /// Asks to join the group at the next step boundary.
    pub fn ready(&self, WarmUp { fingerprint, arithmetic, duration, threads, gpu }: WarmUp) {
        self.log(format!("warmed up on one batch in {duration:.1?}"));
        self.send(FromWorker::Ready { fingerprint, arithmetic, warm_up: duration, threads, gpu });
    }

    /// Blocks until there is a task or an order. Returns `None` once the link has ended.
    pub fn next_work(&mut self) -> Option<Work> {
        while self.end.is_none() {
            match self.queued.pop_front() {
                Some(QueuedWork::Task(task, weights_id)) => {
                    self.weights.select(weights_id);
                    self.current =
                        Some(CurrentTask { task, started: Instant::now(), waited: Duration::ZERO });
                    return Some(Work::Task(task));
                }
                Some(QueuedWork::Fused(order)) => return Some(Work::Fused(order)),
                None => self.receive_frame(),
            }
        }
        None
    }

    /// The tensors of a report must come from `pool`.
    pub fn report(&self, Frame { message, tensors }: Frame<FromTrainer, Buffer>) {
        self.link.sender.send(Frame { message: FromWorker::Fused(message), tensors });
    }

    pub fn pool(&self) -> &BufferPool {
        &self.pool
    }

    /// Blocks until a layer's weights for the current task have arrived, and returns their blocks.
    pub fn weights(&mut self, layer: usize) -> Result<Vec<&[f32]>, TaskCancelled> {
        let blocks = self.layout.blocks_of(layer);
        while !self.weights.has_first(blocks.end) {
            let since = Instant::now();
            self.receive_frame();
            let current = self.current.as_mut().expect("`next_work` has returned a task");
            current.waited += since.elapsed();
            if self.end.is_some() || self.incarnation > current.task.plan.round_id.incarnation {
                return Err(TaskCancelled);
            }
        }
        Ok(self.weights.in_order[blocks].iter().map(|block| &block[..]).collect())
    }

    /// Sends a layer's gradient for the current task. `fill` is called with the index of each piece of the task's
    /// shards, and must overwrite that piece's blocks.
    pub fn push(&mut self, layer: usize, fill: &mut dyn FnMut(usize, GradientBlocks)) {
        let Task { plan, shards } = self.current.as_ref().expect("`next_work` has returned a task").task;
        let mut blocks: Vec<(usize, Vec<Buffer>)> =
            self.layout.blocks_of(layer).map(|block| (block, Vec::new())).collect();
        for piece in 0..plan.summation.pieces(shards).count() {
            let buffers = blocks.iter_mut().map(|(block, pieces)| {
                &mut pieces.push_mut(self.pool.take(self.layout.values(*block).len()))[..]
            });
            fill(piece, &mut buffers.collect::<Vec<_>>());
        }
        for (block, pieces) in blocks {
            let start = self.layout.values(block).start;
            let tensors: Vec<Buffer> =
                pieces.into_iter().map(|gradient| self.compressor.compress(gradient, start)).collect();
            self.stats.bytes_sent += tensors.iter().map(Buffer::bytes).sum::<u64>();
            let message = FromWorker::Push { round_id: plan.round_id, shards, block };
            self.link.sender.send(Frame { message, tensors });
        }
    }

    /// Ends the current task. In training, every layer must have been pushed.
    pub fn answer(&mut self, TaskResult { losses, outcomes, rows, passes }: TaskResult) {
        let CurrentTask { task, started, waited } =
            self.current.take().expect("`next_work` has returned a task");
        let busy = started.elapsed().saturating_sub(waited);
        if task.plan.pass != Pass::Validate {
            self.stats.samples_processed += rows;
            self.stats.gradient_computations += passes;
        }
        self.stats.compute_time_ms += busy.as_secs_f64() * 1e3;
        self.stats.communication_rounds += 1;
        self.send(FromWorker::Answer(TaskAnswer {
            task,
            losses,
            outcomes,
            notes: Vec::new(),
            busy,
            stats: self.stats,
        }));
    }

    /// Returns why `next_work` returned `None`, and closes the link.
    pub fn finish(self) -> Result<LinkEnd, Error> {
        self.end.unwrap_or(Ok(LinkEnd::Disconnected))
    }

    fn send(&self, message: FromWorker) {
        self.link.sender.send(message.into());
    }

    /// Blocks until one frame arrives or the link closes.
    fn receive_frame(&mut self) {
        let Some(Frame { message, mut tensors }) = self.link.receiver.receive() else {
            self.end = Some(Ok(LinkEnd::Disconnected));
            return;
        };
        match message {
            ToWorker::Task { task, weights } => self.queued.push_back(QueuedWork::Task(task, weights)),
            ToWorker::Fused(message) => self.queued.push_back(QueuedWork::Fused(Frame { message, tensors })),
            ToWorker::Weights { round_id, block } => match tensors.pop() {
                Some(weights)
                    if block < self.layout.blocks() && weights.len() == self.layout.values(block).len() =>
                {
                    self.stats.bytes_received += weights.bytes();
                    self.weights.others.insert((round_id, block), weights);
                }
                _ => self.end = Some(Err(ProtocolViolation::BlockSize.into())),
            },
            ToWorker::UseServers { incarnation, .. } => {
                self.incarnation = incarnation;
                self.queued.clear();
            }
            ToWorker::Goodbye(goodbye) => self.end = Some(Ok(LinkEnd::Dismissed(goodbye))),
            ToWorker::Expelled { reason } => self.end = Some(Err(Error::Expelled(reason))),
            ToWorker::Replica(_) | ToWorker::Peers(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use shoal_buffers::{FromWorkerFrame, ToWorkerFrame};
    use shoal_protocol::{Goodbye, LayerSize, RoundPlan, Step, Summation};
    use shoal_wire::{Link, channel};

    use super::*;

    /// The run's end of the link to a worker whose model has two layers of one weight each.
    struct RunEnd {
        link: Link<ToWorkerFrame, FromWorkerFrame>,
        pool: BufferPool,
    }

    fn connect() -> (RunEnd, TaskQueue) {
        let layout: BlockLayout = vec![LayerSize { name: "layer".into(), values: 1 }; 2].into();
        let pool = BufferPool::new(&layout, 0);
        let (to_worker, from_run) = channel();
        let (to_run, from_worker) = channel();
        let tasks =
            TaskQueue::new(Link { sender: to_run, receiver: from_run }, layout, Codec::None, pool.clone());
        (RunEnd { link: Link { sender: to_worker, receiver: from_worker }, pool }, tasks)
    }

    fn round(incarnation: u32) -> RoundId {
        RoundId { incarnation: Incarnation(incarnation), round: 1 }
    }

    impl RunEnd {
        fn send_task(&self, round_id: RoundId) {
            let summation = Summation { shards: 1, along_tree: true };
            let pass = Pass::Train { epoch: 0 };
            let plan = RoundPlan { round_id, version: Step(0), pass, offset: 0, rows: 1, summation, lr: 0.0 };
            let task = Task { plan, shards: summation.root() };
            self.link.sender.send(ToWorker::Task { task, weights: round_id }.into());
        }

        fn send_weight(&self, round_id: RoundId, block: usize, value: f32) {
            let tensors = vec![self.pool.copy(&[value]).into()];
            self.link.sender.send(Frame { message: ToWorker::Weights { round_id, block }, tensors });
        }

        fn received(&self) -> Option<FromWorker> {
            self.link.receiver.try_receive().map(|frame| frame.message)
        }
    }

    #[test]
    fn a_layer_is_read_before_later_ones_arrive_and_is_sent_as_soon_as_it_is_pushed() {
        let (run, mut tasks) = connect();
        run.send_task(round(0));
        run.send_weight(round(0), 0, 1.0);
        tasks.next_work().unwrap();
        assert_eq!(tasks.weights(0).unwrap(), [[1.0]]);

        for layer in [1, 0] {
            tasks.push(layer, &mut |_, blocks| blocks[0].fill(2.0));
            assert!(matches!(run.received(), Some(FromWorker::Push { block, .. }) if block == layer));
        }
        tasks.answer(TaskResult { rows: 1, ..TaskResult::default() });
        assert!(
            matches!(run.received(), Some(FromWorker::Answer(answer)) if answer.stats.samples_processed == 1)
        );
    }

    #[test]
    fn a_restart_cancels_the_task_and_keeps_the_weights_that_overtook_it() {
        let (run, mut tasks) = connect();
        run.send_task(round(0));
        run.send_weight(round(0), 0, 1.0);
        // The second layer's server is lost, and its replacement's block arrives before the news.
        run.send_weight(round(1), 1, 4.0);
        run.link.sender.send(
            ToWorker::UseServers { incarnation: Incarnation(1), servers: Vec::new(), slices: Vec::new() }
                .into(),
        );
        run.send_task(round(1));
        run.send_weight(round(1), 0, 3.0);

        tasks.next_work().unwrap();
        assert!(tasks.weights(1).is_err());
        assert!(matches!(tasks.next_work(), Some(Work::Task(task)) if task.plan.round_id == round(1)));
        assert_eq!(tasks.weights(0).unwrap(), [[3.0]]);
        assert_eq!(tasks.weights(1).unwrap(), [[4.0]]);
    }

    #[test]
    fn the_queue_tells_a_goodbye_from_a_lost_link() {
        let (run, mut tasks) = connect();
        let goodbye = Goodbye { reason: "done".into(), run_has_ended: true };
        run.link.sender.send(ToWorker::Goodbye(goodbye.clone()).into());
        assert!(tasks.next_work().is_none());
        assert_eq!(tasks.finish().unwrap(), LinkEnd::Dismissed(goodbye));

        let (run, mut tasks) = connect();
        drop(run);
        assert!(tasks.next_work().is_none());
        assert_eq!(tasks.finish().unwrap(), LinkEnd::Disconnected);
    }
}
