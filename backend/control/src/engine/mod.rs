//! The coordinator and the embedded parameter server as one machine, with no I/O and no clock.
//! It turns workers' answers into tasks for them and into events for the log.

mod replay;
#[cfg(test)]
mod simulation;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Instant,
};

pub use replay::Recorded;
use replay::{Replay, Verdict};
use shoal_coordinator::{Action, Commit, Config, Coordinator, Eviction};
use shoal_model::Optimizer;
use shoal_param_server::{ParamServer, PushError, Pushed};
use shoal_protocol::{
    Answer, Cause, EpochSnapshot, GroupVersion, Pass, Position, Rewound, Score, Step, StepReport, SyncSpec,
    ToWorker, Validation, WorkerId,
};
use shoal_store::Checkpoint;
use shoal_wire::{Buffer, Down, Frame, Pool};

pub enum Output {
    Send(WorkerId, Down),
    Step(StepReport),
    Validation(Validation),
    Snapshot(EpochSnapshot),
    Released(WorkerId),
    Evicted(WorkerId, Eviction),
    Rewound(Rewound),
    /// The run cannot go on. The weights are the last finite ones.
    Failed(String),
}

pub struct Engine {
    /// Membership is the caller's to report. Poll after each input, before the next.
    pub coordinator: Coordinator,
    server: ParamServer,
    config: Config,
    position: Position,
    /// Where the weights will be when a batch that is handed out now comes back, if others land first.
    forecast: Option<Arc<Buffer>>,
    /// The version of the weights that each worker was last sent, and whether it was the forecast.
    sent: HashMap<WorkerId, (Step, bool)>,
    /// Of the validation under way.
    tally: Score,
    latest: Option<Validation>,
    best: Option<(Validation, Arc<Buffer>)>,
    replay: Replay,
    /// When the previous step ended, or training was last idle.
    since: Instant,
    outputs: VecDeque<Output>,
}

impl Engine {
    /// Goes on from `start`. A reproducible run computes the `recorded` steps again in silence;
    /// any other is rewound.
    pub fn new(
        config: Config,
        version: GroupVersion,
        start: Checkpoint,
        recorded: Recorded,
        reproducible: bool,
        now: Instant,
    ) -> Self {
        let server = ParamServer::new(
            &start.weights,
            Optimizer::restore(config.server_optimizer.rule, start.optimizer),
        );
        let mut engine = Self {
            coordinator: Coordinator::new(config, version, start.position, &start.unfinished, now),
            position: start.position,
            forecast: None,
            sent: HashMap::new(),
            tally: Score::default(),
            latest: start.latest,
            best: start
                .best
                .map(|(validation, weights)| (validation, Arc::new(Pool::new(weights.len()).copy(&weights)))),
            server,
            config,
            replay: Replay::new(recorded),
            since: now,
            outputs: VecDeque::new(),
        };
        if !reproducible {
            engine
                .rewind("the run is not reproducible, so its steps since the checkpoint cannot be repeated");
        }
        engine
    }

    /// Where the weights are. During a replay this is behind the history.
    pub fn position(&self) -> Position {
        self.position
    }

    /// The last step of the history.
    pub fn frontier(&self) -> Step {
        Step(self.position.step.0 + self.replay.steps_left())
    }

    pub fn is_replaying(&self) -> bool {
        self.replay.steps_left() > 0
    }

    pub fn weights(&self) -> &Arc<Buffer> {
        self.server.weights()
    }

    pub fn latest(&self) -> Option<Validation> {
        self.latest
    }

    pub fn best(&self) -> Option<&(Validation, Arc<Buffer>)> {
        self.best.as_ref()
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            position: self.position,
            unfinished: self.coordinator.unfinished(),
            weights: self.weights().to_vec(),
            optimizer: self.server.optimizer().state().to_vec(),
            latest: self.latest,
            best: self.best.as_ref().map(|(validation, weights)| (*validation, weights.to_vec())),
        }
    }

    /// Keeps time spent paused or waiting out of the next step's speed.
    pub fn resumed(&mut self, now: Instant) {
        self.since = now;
    }

    /// Gives up whatever is left to replay.
    pub fn rewind(&mut self, reason: &str) {
        if self.replay.abandon(self.position.step) {
            self.outputs
                .push_back(Output::Rewound(Rewound { step: self.position.step, reason: reason.to_owned() }));
        }
    }

    pub fn lost(&mut self, worker: WorkerId, cause: Cause, now: Instant) {
        self.sent.remove(&worker);
        self.coordinator.lost(worker, cause, now);
    }

    /// A malformed answer is the caller's to punish. A non-finite one is dealt with here.
    pub fn answer(
        &mut self,
        worker: WorkerId,
        Answer { task, scores, .. }: &Answer,
        gradients: Vec<Buffer>,
        now: Instant,
    ) -> Result<(), PushError> {
        let pushed = self.server.push(*task, scores, gradients);
        match pushed {
            Ok(_) => self.coordinator.answered(worker, *task, now),
            Err(PushError::NonFinite) => self.coordinator.rejected(worker, *task, now),
            Err(PushError::Malformed) => {}
        }
        if pushed? == Pushed::Ready {
            let clips = self.config.server_optimizer.clip_norm.is_some();
            let squared_norm = if clips { self.server.squared_norm(task.plan.stamp) } else { 0.0 };
            self.coordinator.summed(task.plan.stamp, squared_norm, now);
        }
        Ok(())
    }

    /// Stop polling after `Output::Failed`.
    pub fn poll(&mut self, now: Instant) -> Option<Output> {
        while self.outputs.is_empty() {
            let action = self.coordinator.poll()?;
            self.act(action, now);
        }
        self.outputs.pop_front()
    }

    fn act(&mut self, action: Action, now: Instant) {
        let output = match action {
            Action::Open(plan) => return self.server.open(plan),
            Action::Close(stamp) => return self.server.close(stamp),
            Action::Commit(commit) => return self.commit(commit, now),
            Action::Assign(worker, task) => {
                let forecast = self.forecast.as_ref().filter(|_| task.plan.pass != Pass::Validate);
                let edition = (task.plan.version, forecast.is_some());
                let is_new = self.sent.insert(worker, edition) != Some(edition);
                let tensors =
                    is_new.then(|| forecast.unwrap_or(self.weights()).clone()).into_iter().collect();
                Output::Send(worker, Frame { message: ToWorker::Task(task), tensors })
            }
            Action::Snapshot(snapshot) => {
                Output::Snapshot(EpochSnapshot { step: self.frontier(), ..snapshot })
            }
            Action::Released(worker) => {
                self.sent.remove(&worker);
                Output::Released(worker)
            }
            Action::Evicted(worker, why) => {
                self.sent.remove(&worker);
                Output::Evicted(worker, why)
            }
            Action::Diverged(plan, shards) => diverged(match plan.pass {
                Pass::Train { .. } => {
                    format!("the loss or gradient of step {} (shards {shards})", plan.version.next())
                }
                Pass::Validate => format!("the validation loss after step {}", plan.version),
            }),
        };
        self.outputs.push_back(output);
    }

    fn commit(
        &mut self,
        Commit { plan, staleness, ahead, clip, world_size, position }: Commit,
        now: Instant,
    ) {
        let lr =
            if let SyncSpec::Local { outer_lr, .. } = self.config.schedule.sync { outer_lr } else { plan.lr };
        let before = (ahead > 0).then(|| self.weights().clone());
        let Ok(score) = self.server.commit(plan.stamp, position.step, lr, clip) else {
            return self.outputs.push_back(diverged(format!("the update of step {}", position.step)));
        };
        let rows = u64::from(plan.rows);
        self.forecast =
            before.filter(|_| plan.pass != Pass::Validate).map(|before| self.server.forecast(&before, ahead));
        if plan.pass == Pass::Validate {
            self.position = position;
            self.tally += score;
            if !position.validation_due {
                self.validated(plan.offset + rows);
            }
            return;
        }

        let loss = score.loss / rows as f64;
        let verdict = self.replay.check(loss);
        if let Verdict::Differs(recorded) = verdict {
            self.rewind(&format!(
                "step {} gave the loss {loss} when replayed, and {recorded} before",
                position.step
            ));
        }
        let seconds = (now - std::mem::replace(&mut self.since, now)).as_secs_f64().max(1e-6);
        self.position = position;
        if verdict != Verdict::Repeats {
            let samples_per_second = rows as f64 / seconds;

            let report = StepReport {
                step: position.step,
                loss,
                lr: plan.lr,
                rows,
                world_size,
                staleness,
                samples_per_second,
            };
            self.outputs.push_back(Output::Step(report));
        }
    }

    fn validated(&mut self, rows: u64) {
        let (Score { loss, correct }, Position { step, epoch, .. }) =
            (std::mem::take(&mut self.tally), self.position);
        let validation = Validation {
            step,
            epoch,
            rows,
            loss: loss / rows as f64,
            accuracy: correct as f64 / rows as f64,
        };
        self.latest = Some(validation);
        if self.best.as_ref().is_none_or(|(best, _)| validation.beats(best)) {
            self.best = Some((validation, self.weights().clone()));
        }
        if !self.replay.has_validation(step) {
            self.outputs.push_back(Output::Validation(validation));
        }
    }
}

fn diverged(what: String) -> Output {
    Output::Failed(format!(
        "training diverged: {what} is not finite; lower optimizer.lr, or scale the inputs"
    ))
}
