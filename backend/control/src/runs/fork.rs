//! The run that a fork goes on from: its checkpoint, and what the fork takes over of its files, its view and its history.

use std::sync::Arc;

use shoal_protocol::{
    Choice, DataPosition, Decay, Event, ForkPoint, ForkRequest, Invalid, NoticeKind, Run, RunId, Spec, Step,
    StepReport, TrainingPosition,
};
use shoal_store::{Checkpoint, LogQuery, Paging, RunFolder, RunIntent, RunKey, Store};

use crate::{
    Blob, Error,
    context::blocking,
    models::{Model, ScriptState, check_params, checkpoint_shape, unusable_checkpoint},
    plan::{RunPlan, external::SCRIPTS_CHOICE},
    registry::RunRegistry,
    stored_events::{checkpoint_steps, events, finish_validation},
};

/// The keys whose values, if they were chosen for the parent, the fork shows with the same reasons.
const INHERITED_CHOICES: [&str; 9] =
    ["model", "bins", "batch_size", "shards", "seed", "validation", "early_stopping", "epochs", "max_steps"];

/// Its files are open, so the parent may go on and prune them meanwhile.
pub struct Parent {
    key: RunKey,
    pub run: Run,
    pub model: Model,
    pub request: ForkRequest,
    fingerprint: Option<u32>,
    position: TrainingPosition,
    /// The record of the checkpoint's step, unless that has been folded.
    last_step: Option<StepReport>,
    state: SavedState,
}

#[derive(Clone)]
enum SavedState {
    Builtin { checkpoint: Blob, has_unfinished_batches: bool },
    Script { origin: Blob, state: Arc<ScriptState> },
}

impl Parent {
    pub async fn open(
        store: &Store,
        registry: &RunRegistry,
        id: &RunId,
        request: ForkRequest,
    ) -> Result<Self, Error> {
        let key = registry.find_with_history(id).await?;
        let stored = store.runs().load(key).await?.ok_or_else(|| Error::not_found("run", id))?;
        let run = registry.handle(id).map_or(stored.run, |handle| handle.view());
        let step = choose_step(id, checkpoint_steps(store, key).await?, request.step)?;

        let folder = store.folder.run(key);
        let view = run.clone();
        let (model, mut header, state) = blocking(move || read_checkpoint(&view, &folder, step)).await?;
        let every_steps = run.spec.validation.as_ref().and_then(|validation| validation.every_steps);
        // A validation that the parent had only because it ended must not count towards the fork's early stopping.
        if header.position.has_scheduled_validation(every_steps) {
            finish_validation(store, key, &mut header).await?;
        }
        let paging = Paging { after: Some(step.0 - 1), limit: 1, ..Paging::ALL };
        let last_step = match events(store, key, LogQuery::Steps, paging).await?.pop() {
            Some(Event::Step(report)) if report.step == step => Some(report),
            _ => None,
        };
        let fingerprint = stored.intent.fingerprint;
        Ok(Self { key, run, model, request, fingerprint, position: header.position, last_step, state })
    }

    pub fn point(&self) -> ForkPoint {
        let TrainingPosition { step, epoch, offset, .. } = self.position;
        ForkPoint { run: self.run.id.clone(), position: DataPosition { step, epoch, offset } }
    }

    /// Returns whether the same request could have forked at this point, when the newest checkpoint was another.
    pub fn may_have_given(&self, point: &ForkPoint) -> bool {
        point.run == self.run.id && self.request.step.is_none_or(|step| step == point.position.step)
    }

    fn changes(&self, key: &str) -> bool {
        self.request.changes.contains_key(key)
    }

    /// Returns the fork's spec. A fork for someone who may not have the parent's priority gets the default one.
    pub fn fork_spec(&self, may_raise_priority: bool) -> Result<Spec, Invalid> {
        let mut spec = self.request.apply_to(&self.run.spec)?;
        if !may_raise_priority && !self.changes("priority") {
            spec.priority = spec.priority.min(0);
        }
        self.request
            .params
            .as_ref()
            .map_or(Ok(()), check_params)
            .map_err(|error| Invalid::new("params", error))?;
        self.check_position(&spec)?;
        Ok(spec)
    }

    /// Checks that the spec has a step to take from the checkpoint's position.
    fn check_position(&self, spec: &Spec) -> Result<(), Invalid> {
        let TrainingPosition { step, epoch, offset, plateau, .. } = self.position;
        let parent = &self.run.spec;
        // A script gives its own length once it joins.
        let is_binding = |key| !spec.is_external() || self.changes(key);
        let has_unfinished = matches!(self.state, SavedState::Builtin { has_unfinished_batches: true, .. });
        let (key, problem) = if is_binding("epochs") && spec.epochs <= epoch {
            (
                "epochs",
                format!(
                    "it is {}, and the checkpoint has done {epoch} of them, so give more than that",
                    spec.epochs
                ),
            )
        } else if is_binding("max_steps") && spec.max_steps.is_some_and(|limit| limit <= step) {
            ("max_steps", format!("the checkpoint is from step {step}, so give more than that, or null"))
        } else if spec.early_stopping.is_some_and(|rule| rule.patience <= plateau.length) {
            let waited =
                format!("the checkpoint has had {} validations without an improvement", plateau.length);
            ("early_stopping", format!("{waited}, so give more patience than that, or null"))
        } else if spec.pause_at_step.is_some_and(|pause| pause < step) {
            ("pause_at_step", format!("the checkpoint is from step {step}, which is later"))
        } else if spec.seed != parent.seed && offset > 0 {
            ("seed", "the checkpoint is from the middle of an epoch, whose order would change".to_owned())
        } else if has_unfinished && (spec.sync != parent.sync || spec.batch_size != parent.batch_size) {
            let key = if spec.sync == parent.sync { "batch_size" } else { "sync" };
            (key, "the checkpoint has batches that were still under way".to_owned())
        } else {
            return Ok(());
        };
        Err(Invalid::new(key, problem))
    }

    /// Fills in what a fork's view and intent have from its parent.
    pub fn pass_on(&self, run: &mut Run, intent: &mut RunIntent, plan: &RunPlan) {
        let parent = &self.run;
        let is_inherited = |key: &str| INHERITED_CHOICES.contains(&key) && !self.changes(key);
        run.choices.extend(parent.choices.iter().filter(|choice| is_inherited(&choice.key)).cloned());
        if run.spec.is_external() && is_inherited("epochs") {
            run.choices.retain(|choice| choice.key != "epochs");
            run.choices.push(Choice::new("epochs", run.spec.epochs, SCRIPTS_CHOICE));
        }
        run.forked_from = Some(self.point());
        run.total_steps = plan.schedule.total_steps();
        run.params = self.request.params.clone().unwrap_or_else(|| parent.params.clone());
        run.metrics.clone_from(&parent.metrics);
        if let Some(report) = &self.last_step {
            run.loss = Some(report.loss);
            run.latest_metrics.clone_from(&report.metrics);
        }
        if !parent.reproducible {
            run.reproducible = false;
            let message = format!("the run is not reproducible: it goes on from {}, which is not", parent.id);
            run.add_notice(NoticeKind::Irreproducible.saying(message));
        }
        let has_cosine = |spec: &Spec| {
            spec.optimizer.schedule.is_some_and(|schedule| matches!(schedule.decay, Decay::Cosine { .. }))
        };
        let is_other_length =
            (run.spec.epochs, run.spec.max_steps) != (parent.spec.epochs, parent.spec.max_steps);
        if has_cosine(&run.spec) && has_cosine(&parent.spec) && is_other_length {
            run.add_notice(NoticeKind::Other.saying(format!(
                "the cosine schedule now spans the fork's length, so the rate jumps after step {}",
                self.position.step
            )));
        }
        intent.fingerprint = self.fingerprint;
        intent.unlisted_checkpoint = Some(self.position.step);
    }

    /// Copies the checkpoint, and the history up to it, to a run that is reserved.
    pub async fn copy_to(&self, store: &Store, fork: RunKey) -> Result<(), Error> {
        let folder = store.folder.run(fork);
        let step = self.position.step;
        let state = self.state.clone();
        blocking(move || state.write(&folder, step)).await?;
        let validated_through = Step(step.0 - u64::from(self.position.validation_due));
        store.runs().copy_history(self.key, fork, step, validated_through).await?;
        match store.runs().has_ended(self.key).await? {
            Some(_) => Ok(()),
            None => Err(Error::Conflict(format!("the run {} has just been deleted", self.run.id))),
        }
    }
}

impl SavedState {
    fn write(&self, folder: &RunFolder, step: Step) -> Result<(), Error> {
        let path = folder.checkpoint(step);
        match self {
            Self::Builtin { checkpoint, .. } => folder.write(&path, |out| checkpoint.copy_to(out))?,
            Self::Script { origin, state } => {
                folder.write(&folder.first_model(), |out| origin.copy_to(out))?;
                folder.write(&path, |out| state.write_checkpoint(out))?;
            }
        }
        Ok(())
    }
}

fn choose_step(id: &RunId, mut kept: Vec<Step>, asked: Option<Step>) -> Result<Step, Error> {
    kept.retain(|step| *step > Step(0));
    let Some(newest) = kept.last() else {
        return Err(Error::Conflict(format!(
            "the run {id} has no checkpoint after its first step; while it trains, POST /runs/{id}/checkpoints writes one"
        )));
    };
    match asked {
        Some(step) if !kept.contains(&step) => {
            let steps = kept.iter().map(Step::to_string).collect::<Vec<_>>().join(", ");
            Err(Invalid::new(
                "step",
                format!("the run {id} has kept no checkpoint of step {step}; choose one of {steps}"),
            )
            .into())
        }
        _ => Ok(asked.unwrap_or(*newest)),
    }
}

/// Checks the whole file. The `Checkpoint` that it returns has no vectors.
fn read_checkpoint(
    run: &Run,
    folder: &RunFolder,
    step: Step,
) -> Result<(Model, Checkpoint, SavedState), Error> {
    let path = folder.checkpoint(step);
    let unusable = |error| unusable_checkpoint(&path, &error);
    let model = Model::read(run, folder)?;
    let (header, state) = match &model {
        Model::Builtin { network, .. } => {
            let checkpoint = Blob::open(&path)?;
            let header =
                Checkpoint::read_header(&path, checkpoint_shape(network, &run.spec)).map_err(unusable)?;
            let has_unfinished_batches = !header.unfinished.is_empty();
            (header, SavedState::Builtin { checkpoint, has_unfinished_batches })
        }
        Model::Script(origin) => {
            let mut state = origin.read_checkpoint(&path).map_err(unusable)?;
            // A loop that has ended with `break` goes on in the fork.
            state.header.has_left_loop = false;
            let header = Checkpoint { position: state.header.position, ..Checkpoint::default() };
            (header, SavedState::Script { origin: Blob::open(&folder.first_model())?, state: state.into() })
        }
        Model::Awaited => return Err(Error::NoModel),
    };
    Ok((model, header, state))
}
