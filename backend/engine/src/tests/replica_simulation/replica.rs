//! A replica, which follows the engine's messages in their order as the Python package does.

use std::time::Duration;

use bytes::Bytes;
use shoal_buffers::{BufferPool, Frame, FromWorkerFrame};
use shoal_protocol::{
    EdgeReport, FromReplica, FromWorker, JoinRequest, Point, RoundId, ScriptValidation, StateHeader, Step,
    StepOutcome, Task, TaskAnswer, ToReplica, TransferMessage, WorkerStats,
};

use super::{script::Script, store::TransferEnd};

/// What the script is waiting for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Awaiting {
    Go,
    Open(Point),
    Commit(Point),
    StepEnded(Point),
    Goodbye,
}

pub struct SimReplica {
    script: Script,
    pool: BufferPool,
    pub weight: f32,
    pub held: Option<Step>,
    pub is_main: bool,
    pub is_rehearsed: bool,
    is_over: bool,
    awaiting: Awaiting,
    /// Whether it will change the next gradient that it pushes early, and so must retract that.
    pub revises: bool,
    /// The message that ends its task, which follows the pushes a little later.
    pub ending: Option<FromWorker>,
    /// The latest round whose commit it does not wait for.
    unawaited_round: Option<RoundId>,
    received: Option<Box<StateHeader>>,
    outcomes: Vec<StepOutcome>,
    transfers: TransferEnd,
    pub sent: Vec<FromWorkerFrame>,
}

impl SimReplica {
    pub fn new(script: Script, pool: BufferPool) -> Self {
        let mut replica = Self {
            script,
            pool,
            weight: f32::NAN,
            held: None,
            is_main: false,
            is_rehearsed: false,
            is_over: false,
            awaiting: Awaiting::Go,
            revises: false,
            ending: None,
            unawaited_round: None,
            received: None,
            outcomes: Vec::new(),
            transfers: TransferEnd::default(),
            sent: Vec::new(),
        };
        replica.send(FromReplica::Enter { hosts_server: false });
        replica.ask_to_join();
        replica
    }

    fn send(&mut self, message: FromReplica) {
        self.sent.push(FromWorker::Replica(message).into());
    }

    pub fn is_in_step(&self) -> bool {
        matches!(self.awaiting, Awaiting::Open(_) | Awaiting::Commit(_))
    }

    fn ask_to_join(&mut self) {
        self.send(FromReplica::Join(JoinRequest {
            held: self.held,
            is_over: self.is_over,
            received: self.received.clone(),
            outcomes: self.outcomes.clone(),
            length: self.script.length(),
            is_rehearsed: self.is_rehearsed,
            hosts_server: false,
            was_main: self.is_main,
        }));
        self.is_main = false;
        self.awaiting = Awaiting::Go;
    }

    /// Finishes the step alone, and asks to join again. Only that request is left to be sent.
    pub fn rejoin(&mut self) {
        self.ending = None;
        if let Awaiting::Open(point) | Awaiting::Commit(point) = self.awaiting {
            (point.passes..self.script.passes).for_each(|passes| {
                self.apply(&self.script.whole_gradient(Point { passes, ..point }, self.weight))
            });
            self.finish_step(point.step);
        }
        self.ask_to_join();
    }

    fn apply(&mut self, gradient: &[f32]) {
        self.weight = Script::updated(self.weight, gradient);
    }

    fn finish_step(&mut self, step: Step) -> StepOutcome {
        let loss = Some(f64::from(self.weight));
        let validation = step.0.is_multiple_of(self.script.validate_every);
        let validation =
            validation.then(|| ScriptValidation { rows: 1, values: [("loss".to_owned(), loss)].into() });
        self.held = Some(step);
        self.is_over = step == self.script.last_step;
        self.outcomes.push_mut(StepOutcome { step, loss, validation, ..StepOutcome::default() }).clone()
    }

    fn come_to(&mut self, point: Point) {
        if point.passes < self.script.passes {
            self.awaiting = Awaiting::Open(point);
            return self.send(FromReplica::Pass { point, shape: self.script.shape() });
        }
        let outcome = Some(self.finish_step(point.step));
        let digest = Some(self.weight.to_string());
        self.awaiting = Awaiting::StepEnded(point);
        self.send(FromReplica::Edge(EdgeReport {
            point,
            outcome,
            digest,
            is_last: self.script.breaks_in(point.step),
        }));
    }

    fn compute(&mut self, point: Point, task: Task, is_alone: bool, pushes_early: bool) {
        let revises = pushes_early && std::mem::take(&mut self.revises);
        for shards in task.plan.summation.pieces(task.shards).filter(|_| !is_alone) {
            for block in 0..self.script.blocks {
                let value =
                    if revises { 1e6 } else { self.script.gradient(point, block, shards, self.weight) };
                let message = FromWorker::Push { round_id: task.plan.round_id, shards, block };
                self.sent.push(Frame { message, tensors: vec![self.pool.copy(&[value])] });
            }
        }
        let answer = TaskAnswer {
            task,
            losses: Vec::new(),
            outcomes: Vec::new(),
            notes: (task.shards.start..task.shards.end).map(|shard| Bytes::from(vec![shard as u8])).collect(),
            busy: Duration::from_micros(500),
            stats: WorkerStats::default(),
        };
        let retraction = FromWorker::Replica(FromReplica::Retracted { task });
        self.ending = Some(if revises { retraction } else { FromWorker::Answer(answer) });
    }

    /// Sends the message that ends its task, if there is one. Returns whether there was.
    pub fn end_task(&mut self) -> bool {
        let Some(ending) = self.ending.take() else { return false };
        let ends_pass = matches!(&ending, FromWorker::Answer(answer)
            if Some(answer.task.plan.round_id) == self.unawaited_round);
        self.sent.push(ending.into());
        if let (true, Awaiting::Commit(point)) = (ends_pass, self.awaiting) {
            self.end_pass(point, &self.script.whole_gradient(point, self.weight));
        }
        true
    }

    fn end_pass(&mut self, point: Point, sum: &[f32]) {
        self.apply(sum);
        if !std::mem::replace(&mut self.is_rehearsed, true) {
            self.send(FromReplica::Rehearsed);
        }
        self.come_to(Point { passes: point.passes + 1, ..point });
    }

    /// `values` are a commit's sum, or a chunk of the state. A task is `is_stale` if its round's commit has arrived already.
    pub fn handle(&mut self, message: ToReplica, values: &[f32], is_stale: bool) {
        match (message, self.awaiting) {
            (ToReplica::Main { is_main }, _) => self.is_main = is_main,
            (ToReplica::Detached, _) => self.rejoin(),
            (ToReplica::Go { step, .. }, Awaiting::Go) => {
                assert_eq!(
                    self.held.map(Step::next),
                    Some(step),
                    "a replica takes the step after its state's"
                );
                self.come_to(Point { step, passes: 0 });
            }
            (ToReplica::Open { point, .. }, Awaiting::Open(expected)) if point == expected => {
                self.awaiting = Awaiting::Commit(point);
            }
            (ToReplica::Task { task, is_alone, answer_commits, pushes_early }, Awaiting::Commit(point))
                if !is_stale =>
            {
                self.unawaited_round = answer_commits.then_some(task.plan.round_id);
                self.compute(point, task, is_alone, pushes_early)
            }
            (ToReplica::Task { task, .. }, _) => self.send(FromReplica::Skipped { task }),
            (ToReplica::Commit { round_id, .. }, _) if Some(round_id) == self.unawaited_round => {}
            (ToReplica::Commit { is_alone, notes, .. }, Awaiting::Commit(point)) => {
                assert!(
                    notes.iter().map(|note| u32::from(note[0])).eq(0..self.script.config.summation.shards)
                );
                let sum =
                    if is_alone { self.script.whole_gradient(point, self.weight) } else { values.to_vec() };
                assert_eq!(sum.len(), self.script.blocks, "the whole sum comes before its commit");
                self.end_pass(point, &sum);
            }
            (ToReplica::StepEnded { point, digest }, Awaiting::StepEnded(expected)) if point == expected => {
                self.awaiting = Awaiting::Go;
                if digest != Some(self.weight.to_string()) {
                    self.send(FromReplica::Drifted);
                }
            }
            (ToReplica::End, Awaiting::Go) => {
                assert_eq!(
                    self.held,
                    Some(self.script.last_step),
                    "the loop ends with the last step's state"
                );
                self.is_over = true;
                self.awaiting = Awaiting::Goodbye;
                self.send(FromReplica::Finish);
            }
            (
                ToReplica::Transfer { message: TransferMessage::Cancel, .. }
                | ToReplica::Notice { .. }
                | ToReplica::Spare,
                _,
            ) => {}
            (message @ (ToReplica::Describe { .. } | ToReplica::Transfer { .. }), Awaiting::Go) => {
                self.take_part_in_transfer(message, values.first().copied());
            }
            (message, awaiting) => panic!("a replica that awaits {awaiting:?} was sent {message:?}"),
        }
    }

    fn take_part_in_transfer(&mut self, message: ToReplica, value: Option<f32>) {
        if let ToReplica::Transfer { message: TransferMessage::Offer { .. }, .. } = message {
            self.held = None;
            self.outcomes.clear();
        }
        let Some(reaction) = self.transfers.handle(message, value, self.weight, &self.pool) else { return };
        if let Some(state) = reaction.received {
            self.weight = state.weight;
            self.held = Some(state.header.position.step);
            self.is_over = self.held == Some(self.script.last_step);
            self.received = Some(Box::new(state.header));
        }
        let Frame { message, tensors } = reaction.reply;
        self.sent.push(Frame { message: FromWorker::Replica(message), tensors });
    }
}
