//! Creates a run. The pass over its data and the writing of its files hold up no other request.

use std::{mem, sync::Arc};

use shoal_protocol::{
    Device, ForkRequest, Invalid, MANUAL_PROVIDER, NoticeKind, Run, RunId, RunState, Spec, WorkersSpec,
};
use shoal_store::{PoolSize, RunIntent, StoredRun};
use tokio::sync::Semaphore;

use super::{
    fork::Parent,
    planning::{NewPlan, Planner},
    recovery::{reopen_run, start_fork},
    starter::RunStarter,
};
use crate::{
    Actor, Error,
    context::{Context, blocking},
    plan::{
        devices::{self, DeviceChoice},
        strategy,
    },
    run::{
        RunStart,
        claims::{check_can_fit, claim},
    },
};

/// How many new runs may pass over their data at one time.
const MAX_CONCURRENT_PLANS: usize = 8;

pub enum Created {
    New(Run),
    /// The same spec, with the same id, was sent before.
    Existing(Run),
}

/// A run that has passed every check on its spec, and is not stored yet.
struct CheckedRun {
    run: Run,
    intent: RunIntent,
    plan: NewPlan,
}

pub struct RunCreator {
    context: Arc<Context>,
    planner: Planner,
    starter: RunStarter,
    planning_permits: Semaphore,
}

impl RunCreator {
    pub fn new(planner: Planner, starter: RunStarter) -> Self {
        let planning_permits = Semaphore::new(MAX_CONCURRENT_PLANS);
        Self { context: planner.context.clone(), planner, starter, planning_permits }
    }

    pub async fn create(&self, spec: Spec, actor: &Actor) -> Result<Created, Error> {
        self.create_from(spec, None, actor).await
    }

    pub async fn fork(&self, parent: &RunId, request: ForkRequest, actor: &Actor) -> Result<Created, Error> {
        let permit = self.planning_permits.acquire().await;
        let parent = Parent::open(&self.context.store, &self.starter.registry, parent, request).await?;
        drop(permit);
        self.create_from(parent.fork_spec(actor.is_admin)?, Some(&parent), actor).await
    }

    async fn create_from(
        &self,
        spec: Spec,
        parent: Option<&Parent>,
        actor: &Actor,
    ) -> Result<Created, Error> {
        let id = spec.id.clone().unwrap_or_else(RunId::random);
        if let Some(run) = self.find_existing(&id, &spec, parent, actor).await? {
            return Ok(Created::Existing(run));
        }
        actor.check_priority(0, spec.priority)?;
        self.check_run_limit()?;
        let checked = self
            .context
            .closing
            .run_until_cancelled(self.plan_and_check(id, spec.clone(), parent, actor))
            .await;
        let CheckedRun { run, intent, plan } = checked.ok_or(Error::Closing)??;
        self.context.disk.check()?;

        let runs = self.context.store.runs();
        let stored = runs.reserve(run, intent).await?;
        let key = stored.key;
        let created = self.publish_and_start(&spec, stored, plan, parent, actor).await;
        if !matches!(created, Ok(Created::New(_))) && runs.unlist(key).await.is_ok() {
            // The next start removes whatever this leaves.
            runs.remove(key).await.ok();
        }
        created
    }

    /// Starts a script's run again if it has failed, and does nothing to any other.
    pub async fn reopen(&self, id: &RunId) -> Result<(), Error> {
        let registry = &self.starter.registry;
        let has_failed = |run: &Run| run.state == RunState::Failed && run.spec.is_external();
        if !has_failed(&registry.find(id).await?.1) {
            return Ok(());
        }
        registry.wait_until_stored(id).await;
        let _listing = registry.lock_listing().await;
        let (key, _) = registry.find(id).await?;
        match self.context.store.runs().load(key).await? {
            Some(stored) if has_failed(&stored.run) && registry.handle(id).is_none() => {
                self.check_run_limit()?;
                reopen_run(&self.planner, &self.starter, stored).await
            }
            _ => Ok(()),
        }
    }

    /// Returns the run that this spec has already created. It is an error if another spec has taken the id.
    async fn find_existing(
        &self,
        id: &RunId,
        spec: &Spec,
        parent: Option<&Parent>,
        actor: &Actor,
    ) -> Result<Option<Run>, Error> {
        let has_same_start = |run: &Run| match (parent, &run.forked_from) {
            (Some(parent), Some(point)) => parent.may_have_given(point),
            (None, None) => true,
            _ => false,
        };
        match self.starter.registry.find(id).await {
            Ok((_, run)) if !actor.is_admin && run.owner != actor.name => Err(Error::Conflict(format!(
                "id: the run {id} exists, and belongs to {}; choose another id",
                run.owner
            ))),
            Ok((_, run)) if run.was_created_from(spec) && has_same_start(&run) => Ok(Some(run)),
            Ok(_) => Err(Error::Conflict(format!("id: the run {id} exists, with a different spec"))),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn check_run_limit(&self) -> Result<(), Error> {
        self.context.check_not_closing()?;
        let limit = self.context.settings.limits.live_runs;
        if self.starter.registry.unended().len() >= limit { Err(Error::TooManyRuns(limit)) } else { Ok(()) }
    }

    /// Fills in what the spec omits, and checks that the server can run it.
    async fn plan_and_check(
        &self,
        id: RunId,
        mut spec: Spec,
        parent: Option<&Parent>,
        actor: &Actor,
    ) -> Result<CheckedRun, Error> {
        let permit = self.planning_permits.acquire().await;
        let mut new_plan = self.planner.plan_new_run(&id, &mut spec, parent).await?;
        drop(permit);
        let plan = &new_plan.plan;
        let providers = &self.starter.services.providers;

        let flops = plan.flops();
        let is_local = providers.is_local(&spec.workers.provider);
        let uses_local_gpus = is_local && !spec.is_external();
        // Looking for GPUs loads their drivers, which may block.
        let (mut spec, DeviceChoice { gpus, choice: device_choice, warning }) = blocking(move || {
            let choice = devices::choose(&mut spec, flops, |gpu| {
                uses_local_gpus.then(|| devices::usable_adapters(gpu))
            })?;
            Ok((spec, choice))
        })
        .await?;
        let mut choices = new_plan.choices.clone();
        choices.extend(device_choice);
        choices.extend(strategy::choose_workers(&mut spec, plan, gpus));
        choices.extend(plan.tuning.choices.iter().cloned());

        plan.tuning.check_pinning(spec.parallel.optimization.pinning)?;
        providers.check_starts_servers(&spec.param_servers.provider)?;
        let mut pools = Vec::new();
        if spec.workers.provider != MANUAL_PROVIDER {
            providers.check_starts_workers("workers.provider", &spec.workers.provider, &spec)?;
            pools = initial_pools(&spec.workers, gpus);
        }
        let local_workers = if is_local { spec.workers.count } else { 0 };
        plan.check_memory("model", &spec, local_workers, self.context.resources.scheduler.held_bytes())?;
        let total_steps = if spec.is_external() { None } else { plan.schedule.total_steps() };
        let mut run = Run { choices, ..Run::unstarted(id, spec, actor.name.clone(), total_steps) };
        let spec = &run.spec;
        // The script that supplies an external model may be one of the minimum.
        let claim = claim(&run, plan, providers, &pools, spec.is_external().into());
        check_can_fit(&self.context.resources.scheduler, &claim)
            .map_err(|shortage| Invalid::new("workers", shortage))?;

        let mut intent = RunIntent {
            pools,
            layout: plan.model.layout(),
            open_keys: spec.omitted.iter().map(|key| key.to_string()).collect(),
            validation_file: new_plan.validation_file(),
            time_spent: Some(Default::default()),
            ..RunIntent::default()
        };
        new_plan.warnings.extend(warning.map(|warning| NoticeKind::Other.saying(warning)));
        if let Some(parent) = parent {
            parent.pass_on(&mut run, &mut intent, &new_plan.plan);
        }
        Ok(CheckedRun { run, intent, plan: new_plan })
    }

    /// `sent_spec` is the spec as it was sent, before anything was chosen for it.
    async fn publish_and_start(
        &self,
        sent_spec: &Spec,
        mut stored: StoredRun,
        mut plan: NewPlan,
        parent: Option<&Parent>,
        actor: &Actor,
    ) -> Result<Created, Error> {
        let store = &self.context.store;
        let warnings = mem::take(&mut plan.warnings);
        let state_dir = store.folder.clone();
        let id = stored.run.id.clone();
        let key = stored.key;
        let plan = blocking(move || plan.write_files(&state_dir, key, &id)).await?;
        if let Some(parent) = parent {
            parent.copy_to(store, key).await?;
            stored.run.bytes = store.folder.run(key).bytes();
        }

        // Other requests may have been answered since the first checks.
        let _listing = self.starter.registry.lock_listing().await;
        if let Some(run) = self.find_existing(&stored.run.id, sent_spec, parent, actor).await? {
            return Ok(Created::Existing(run));
        }
        self.check_run_limit()?;
        for id in sent_spec.datasets() {
            if store.datasets().find(id).await?.is_none() {
                return Err(
                    Invalid::new("dataset", format!("the data set {id} has just been deleted")).into()
                );
            }
        }
        store.runs().publish(key, &stored.run.id).await?;
        if let Some(parent) = parent {
            let id = stored.run.id.clone();
            warnings.into_iter().for_each(|notice| stored.run.add_notice(notice));
            start_fork(&self.planner, &self.starter, stored, plan, &parent.run.id).await?;
            return Ok(Created::New(self.starter.registry.find(&id).await?.1));
        }
        let handle = self.starter.start(stored, plan, RunStart { warnings, ..RunStart::default() })?;
        Ok(Created::New(handle.view()))
    }
}

/// Divides the workers between the CPU and `gpus`. A run on both has at least one worker on each, if its count allows.
fn initial_pools(workers: &WorkersSpec, gpus: u32) -> Vec<PoolSize> {
    let on_gpus = match workers.device {
        Device::Gpu => workers.count,
        Device::Cpu => gpus.min(workers.count - u32::from(workers.count > 1)),
    };
    let pool = |(device, count)| PoolSize { provider: workers.provider.clone(), device, count };
    let counts = [(Device::Cpu, workers.count - on_gpus), (Device::Gpu, on_gpus)];
    counts.into_iter().filter(|(_, count)| *count > 0).map(pool).collect()
}
