//! Creating, finding and deleting runs, whether they are live or only stored.

use std::{sync::Arc, time::Duration};

use shoal_protocol::{
    Device, Invalid, MANUAL, Run, RunId, RunState, Spec, Step, Time, Timeline, Worker, WorkerId, WorkersSpec,
};
use shoal_store::{Intent, Page, Paging, PoolSize, RunKey};

use crate::{
    Control, Error, RunHandle, blocking,
    budget::Demand,
    devices::{self, Devices},
    recovery::Past,
    run, strategy, uninterrupted,
};

/// How long `stop` waits for the model to be stored, before it answers with the run as it is.
pub const STOPPING: Duration = Duration::from_secs(10);

pub enum Created {
    New(Run),
    /// The same spec was sent before, with this id.
    Before(Run),
}

impl Control {
    pub async fn create_run(self: &Arc<Self>, spec: Spec) -> Result<Created, Error> {
        let control = self.clone();
        uninterrupted(async move { control.create(spec).await }).await
    }

    async fn create(self: Arc<Self>, mut spec: Spec) -> Result<Created, Error> {
        let _alone = self.changes.lock().await;
        let id = spec.id.clone().unwrap_or_else(RunId::random);
        match self.find(&id).await {
            Ok((_, run)) if spec.made(&run) => return Ok(Created::Before(run)),
            Ok(_) => return Err(Error::Conflict(format!("id: the run {id} exists, with a different spec"))),
            Err(Error::NotFound { .. }) => {}
            Err(error) => return Err(error),
        }
        let (blueprint, from_data) = self.design(&id, &mut spec).await?;
        let (flops, is_local) = (blueprint.flops(), self.is_local(&spec.workers.provider));
        let looks = is_local && !spec.is_external();
        let (mut spec, Devices { gpus, choice, warning }) = blocking(move || {
            let devices = devices::choose(&mut spec, flops, |gpu| looks.then(|| devices::usable(gpu)))?;
            Ok((spec, devices))
        })
        .await?;
        let of_workers = strategy::resolve(&mut spec, &blueprint, gpus);
        let choices =
            [from_data, Vec::from_iter(choice), of_workers, blueprint.tuning.choices.clone()].concat();
        blueprint.tuning.check_pinning(spec.parallel.optimization.pinning)?;
        self.check_server_provider(&spec.param_servers.provider)?;
        let mut pools = Vec::new();
        if spec.workers.provider != MANUAL {
            self.check_provider("workers.provider", &spec.workers.provider, &spec)?;
            pools = first_pools(&spec.workers, gpus);
        }
        let workers = if is_local { spec.workers.count } else { 0 };
        blueprint.check_memory("model", &spec, workers, 0)?;
        let alone = self.budget.fits(blueprint.demand(&spec, workers), Demand::default());
        alone.map_err(|shortage| Invalid::new("workers", shortage))?;
        self.disk_room()?;
        self.store.folder.restock();
        if self.closing.is_cancelled() {
            return Err(Error::Closing);
        }
        if self.live.lock().len() >= self.settings.limits.live_runs {
            return Err(Error::TooManyRuns(self.settings.limits.live_runs));
        }

        let layout = blueprint.model.layout();
        let open_keys = spec.omitted.iter().map(|key| key.to_string()).collect();
        let total_steps = blueprint.schedule.total_steps().filter(|_| !spec.is_external());
        let intent = Intent { pools, pause_at: spec.pause_at_step, layout, open_keys, ..Intent::default() };
        let run = Run { choices, ..unstarted(id, spec, total_steps) };
        let stored = self.store.add_run(run, intent).await?;
        let key = stored.key;
        let folder = self.store.folder.run(key);
        let blueprint = blocking(move || blueprint.store(&folder).map(|()| blueprint)).await;
        match blueprint
            .and_then(|blueprint| run::spawn(&self, stored, blueprint, Past { warning, ..Past::default() }))
        {
            Ok(handle) => Ok(Created::New(handle.view())),
            Err(error) => self.store.delete_run(key).await.map_err(Error::from).and(Err(error)),
        }
    }

    /// Whether this provider's workers use the server's machine.
    pub(crate) fn is_local(&self, provider: &str) -> bool {
        self.providers.get(provider).is_some_and(|provider| provider.is_local())
    }

    pub(crate) fn check_provider(&self, field: &str, name: &str, spec: &Spec) -> Result<(), Invalid> {
        match self.providers.get(name) {
            Some(provider) if spec.is_external() && !provider.has_command() => {
                let problem = format!(
                    "{name:?} cannot run an `external` model; that takes a provider whose `command` is the script"
                );
                return Err(Invalid::new(field, problem));
            }
            Some(_) => return Ok(()),
            None => {}
        }
        let known = self.providers().map(|(name, _)| name).collect::<Vec<_>>().join(", ");
        let problem = format!(
            "the server cannot start {name:?} workers; it starts {known}, and you start `{MANUAL}` ones"
        );
        Err(Invalid::new(field, problem))
    }

    fn check_server_provider(&self, name: &str) -> Result<(), Invalid> {
        if name == MANUAL || self.providers.get(name).is_some_and(|provider| provider.starts_servers()) {
            return Ok(());
        }
        let able = self.providers.iter().filter(|(_, provider)| provider.starts_servers());
        let known = able.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
        let problem = format!(
            "the server cannot start {name:?} parameter servers; it starts {known}, and you start `{MANUAL}` ones"
        );
        Err(Invalid::new("param_servers.provider", problem))
    }

    fn handle(&self, id: &RunId) -> Option<RunHandle> {
        self.live.lock().get(id).cloned()
    }

    pub async fn find(&self, id: &RunId) -> Result<(RunKey, Run), Error> {
        match self.handle(id) {
            Some(handle) => Ok((handle.key(), handle.view())),
            None => self.store.run(id).await?.ok_or_else(|| Error::not_found("run", id)),
        }
    }

    /// For reading a run's history, which then holds all that the run has shown so far.
    pub async fn history(&self, id: &RunId) -> Result<RunKey, Error> {
        let (key, run) = self.find(id).await?;
        if !run.state.has_ended() {
            self.store.journal.catch_up().await;
        }
        Ok(key)
    }

    /// A run that can still be steered.
    pub async fn live(&self, id: &RunId) -> Result<RunHandle, Error> {
        if let Some(handle) = self.handle(id) {
            return Ok(handle);
        }
        self.find(id).await?;
        Err(if self.closing.is_cancelled() { Error::Closing } else { Error::Ended(id.clone()) })
    }

    /// The run once it has ended, or as it is after `patience`.
    pub async fn wait(&self, id: &RunId, patience: Duration) -> Result<Run, Error> {
        if let Some(handle) = self.handle(id).filter(|_| !patience.is_zero()) {
            tokio::time::timeout(patience, handle.ended()).await.ok();
        }
        Ok(self.find(id).await?.1)
    }

    /// A run that has ended already stays as it is.
    pub async fn stop(&self, id: &RunId) -> Result<Run, Error> {
        self.store.folder.make_room();
        match async { self.live(id).await?.stop().await }.await {
            Ok(()) | Err(Error::Ended(_)) => self.wait(id, STOPPING).await,
            Err(error) => Err(error),
        }
    }

    pub async fn runs(&self, paging: Paging) -> Result<Page<Run>, Error> {
        let mut page = self.store.runs(paging).await?;
        for run in &mut page.items {
            if let Some(handle) = self.handle(&run.id) {
                *run = handle.view();
            }
        }
        Ok(page)
    }

    pub async fn workers(&self, id: &RunId, paging: Paging) -> Result<Page<Worker>, Error> {
        // Asked first, so that a worker that ends meanwhile is found ended in the store.
        let present = match self.handle(id) {
            Some(handle) => handle.workers().await.unwrap_or_default(),
            None => Vec::new(),
        };
        let mut page = self.store.workers(self.history(id).await?, paging).await?;
        for worker in page.items.iter_mut().filter(|worker| !worker.state.has_ended()) {
            if let Ok(index) = present.binary_search_by_key(&worker.id, |present| present.id) {
                *worker = present[index].clone();
            }
        }
        Ok(page)
    }

    pub async fn worker(&self, id: &RunId, worker: WorkerId) -> Result<Worker, Error> {
        let paging = Paging { after: u64::from(worker.0).checked_sub(1), limit: 1, newest_first: false };
        let found = self.workers(id, paging).await?.items.pop().filter(|found| found.id == worker);
        found.ok_or_else(|| Error::not_found("worker", worker))
    }

    pub async fn timeline(&self, id: &RunId) -> Result<Timeline, Error> {
        match async { self.live(id).await?.timeline().await }.await {
            Err(Error::Ended(_)) => self.wait(id, STOPPING).await?,
            outcome => return outcome,
        };
        Ok(self.store.intent(self.find(id).await?.0).await?.unwrap_or_default().timeline)
    }

    /// Those that have not ended.
    pub fn live_runs(&self) -> Vec<Run> {
        self.live.lock().values().map(RunHandle::view).filter(|run| !run.state.has_ended()).collect()
    }

    pub async fn delete_run(self: &Arc<Self>, id: RunId) -> Result<(), Error> {
        let control = self.clone();
        uninterrupted(async move {
            let _alone = control.changes.lock().await;
            let (key, run) = control.find(&id).await?;
            if !run.state.has_ended() {
                return Err(Error::Conflict(format!("the run {id} has not ended; stop it first")));
            }
            control.live.lock().remove(&id);
            Ok(control.store.delete_run(key).await?)
        })
        .await
    }
}

/// A run with CPU workers and `gpus` keeps at least one of each, if its count allows.
fn first_pools(workers: &WorkersSpec, gpus: u32) -> Vec<PoolSize> {
    let on_gpus = match workers.device {
        Device::Gpu => workers.count,
        Device::Cpu => gpus.min(workers.count - u32::from(workers.count > 1)),
    };
    let pool = |(device, count)| PoolSize { provider: workers.provider.clone(), device, count };
    let counts = [(Device::Cpu, workers.count - on_gpus), (Device::Gpu, on_gpus)];
    counts.into_iter().filter(|(_, count)| *count > 0).map(pool).collect()
}

fn unstarted(id: RunId, spec: Spec, total_steps: Option<Step>) -> Run {
    Run {
        id,
        name: spec.name.clone(),
        state: RunState::Waiting,
        reason: Some("it is starting".to_owned()),
        warnings: Vec::new(),
        created_at: Time::now(),
        finished_at: None,
        training_seconds: 0.0,
        bytes: 0,
        choices: Vec::new(),
        step: Step(0),
        total_steps,
        epoch: 0,
        samples_seen: 0,
        loss: None,
        world_size: 0,
        max_steps_per_second: spec.max_steps_per_second,
        // Until `run::spawn` has said why it is not.
        reproducible: true,
        weights_sha256: None,
        validation: None,
        best_validation: None,
        spec,
    }
}
