//! The requests that work on any run, whether it is live or only stored.

use std::{sync::Arc, time::Duration};

use shoal_protocol::{
    Block, ForkRequest, ParamServer, Run, RunEdit, RunId, RunReport, RunState, ServerId, Spec, Step,
    Timeline, TokenName, Worker, WorkerId,
};
use shoal_store::{FoundRuns, JournalRecord, Page, Paging, RunFilter, RunIntent, RunKey, StoredRun};

use super::{
    creation::{Created, RunCreator},
    planning::Planner,
    starter::RunStarter,
};
use crate::{
    Actor, Blob, Counters, Error, RunHandle, Until,
    context::{Context, uninterrupted},
    models::UnstoredModels,
    registry::{END_TIMEOUT, RunRegistry},
    stored_events,
    team::Webhooks,
};

#[derive(Clone)]
pub struct Runs {
    context: Arc<Context>,
    registry: RunRegistry,
    unstored: UnstoredModels,
    webhooks: Webhooks,
    creator: Arc<RunCreator>,
}

impl Runs {
    pub(crate) fn new(planner: Planner, starter: RunStarter, webhooks: Webhooks) -> Self {
        Self {
            context: planner.context.clone(),
            registry: starter.registry.clone(),
            unstored: starter.services.unstored.clone(),
            webhooks,
            creator: Arc::new(RunCreator::new(planner, starter)),
        }
    }

    pub async fn create(&self, spec: Spec, actor: Actor) -> Result<Created, Error> {
        let creator = self.creator.clone();
        uninterrupted(self.context.tasks.track_future(async move { creator.create(spec, &actor).await }))
            .await
    }

    pub async fn fork(&self, parent: RunId, request: ForkRequest, actor: Actor) -> Result<Created, Error> {
        let creator = self.creator.clone();
        let fork = async move { creator.fork(&parent, request, &actor).await };
        uninterrupted(self.context.tasks.track_future(fork)).await
    }

    pub async fn get(&self, id: &RunId) -> Result<Run, Error> {
        Ok(self.registry.find(id).await?.1)
    }

    /// Returns the handle of a run that can still take commands, or an error that says why it cannot.
    pub async fn live(&self, id: &RunId) -> Result<RunHandle, Error> {
        self.registry.live(id).await
    }

    /// Returns the run once it has ended, or as it is after `timeout`.
    pub async fn wait(&self, id: &RunId, timeout: Duration) -> Result<Run, Error> {
        if !timeout.is_zero()
            && let Some(handle) = self.registry.handle(id)
        {
            tokio::time::timeout(timeout, handle.ended()).await.ok();
        }
        self.get(id).await
    }

    /// Resumes a run that is paused, or a script's run that has failed.
    pub async fn resume(&self, id: &RunId, until: Until) -> Result<Run, Error> {
        let creator = self.creator.clone();
        let owned_id = id.clone();
        uninterrupted(self.context.tasks.track_future(async move { creator.reopen(&owned_id).await }))
            .await?;
        self.live(id).await?.resume(until).await
    }

    /// Stops a run, and waits briefly for its model to be stored. A run that has ended already stays as it is.
    pub async fn stop(&self, id: &RunId, by: TokenName) -> Result<Run, Error> {
        self.context.store.folder.disk.release_ballast_if_full();
        self.ask_if_live(id, async |run| run.stop(by).await).await?;
        self.wait(id, END_TIMEOUT).await
    }

    /// Changes a run's name, tags or priority, whether it is live or has ended.
    pub async fn edit(&self, id: &RunId, edit: RunEdit, actor: &Actor) -> Result<Run, Error> {
        if let Some(priority) = edit.priority {
            actor.check_priority(self.get(id).await?.priority, priority)?;
        }
        if let Some(run) = self.ask_if_live(id, async |run| run.edit(edit.clone()).await).await? {
            return Ok(run);
        }
        self.registry.wait_until_stored(id).await;
        let _listing = self.registry.lock_listing().await;
        if self.registry.handle(id).is_some() {
            return Err(Error::Conflict(format!("the run {id} is ending or resuming; try again shortly")));
        }
        let store = &self.context.store;
        let stored = store.runs().load(self.registry.find(id).await?.0).await?;
        let StoredRun { key, mut run, intent, .. } = stored.ok_or_else(|| Error::not_found("run", id))?;
        run.apply(edit)?;
        store.journal.record(key, JournalRecord::ViewAndIntent(Box::new(run.clone()), intent));
        if store.journal.catch_up().await {
            Ok(run)
        } else {
            Err(Error::NotDurable(store.journal.write_failure()))
        }
    }

    pub async fn list(&self, filter: &RunFilter, paging: Paging) -> Result<FoundRuns, Error> {
        if filter.state.is_some() || filter.has_ended.is_some() {
            self.context.store.journal.catch_up().await;
        }
        let FoundRuns { mut page, total } = self.context.store.runs().list(filter, paging).await?;
        for run in &mut page.items {
            if let Some(handle) = self.registry.handle(&run.id) {
                *run = handle.view();
            }
        }
        page.items.retain(|run| filter.state.is_none_or(|state| run.state == state));
        page.items.retain(|run| filter.has_ended.is_none_or(|has_ended| run.state.has_ended() == has_ended));
        Ok(FoundRuns { page, total })
    }

    /// Returns the runs that have not ended. Their counters are durable, so not even a crash lowers them.
    pub async fn unended(&self) -> Vec<(Run, Counters)> {
        let mut runs: Vec<_> =
            self.registry.unended().iter().map(|handle| (handle.view(), handle.counters())).collect();
        runs.retain(|(run, _)| !run.state.has_ended());
        self.context.store.journal.catch_up().await;
        runs
    }

    pub async fn count_ended(&self, state: RunState) -> Result<u64, Error> {
        Ok(self.context.store.runs().count_ended(state).await?)
    }

    /// Returns a page of the run's workers, including those that have ended.
    pub async fn workers(&self, id: &RunId, paging: Paging) -> Result<Page<Worker>, Error> {
        // The run is asked before the store, so that a worker that ends meanwhile is found ended there.
        let present = match self.registry.handle(id) {
            Some(handle) => handle.workers().await.unwrap_or_default(),
            None => Vec::new(),
        };
        let key = self.registry.find_with_history(id).await?;
        let mut page = self.context.store.runs().workers(key, paging).await?;
        for worker in page.items.iter_mut().filter(|worker| !worker.state.has_ended()) {
            if let Ok(index) = present.binary_search_by_key(&worker.id, |present| present.id) {
                *worker = present[index].clone();
            }
        }
        Ok(page)
    }

    pub async fn worker(&self, id: &RunId, worker: WorkerId) -> Result<Worker, Error> {
        let paging = Paging { after: u64::from(worker.0).checked_sub(1), limit: 1, ..Paging::ALL };
        let found = self.workers(id, paging).await?.items.pop().filter(|found| found.id == worker);
        found.ok_or_else(|| Error::not_found("worker", worker))
    }

    /// Returns the run's parameter servers by id, including those that have ended.
    pub async fn servers(&self, id: &RunId) -> Result<Vec<ParamServer>, Error> {
        // The run is asked before the store, so that a server that ends meanwhile is found ended there.
        let present = match self.registry.handle(id) {
            Some(handle) => handle.servers().await.unwrap_or_default(),
            None => Vec::new(),
        };
        let key = self.registry.find_with_history(id).await?;
        let mut servers = stored_events::param_servers(&self.context.store, key).await?;
        for server in present {
            // Each embedded server has the id 0, so an ended one with that id may be from before a restart.
            let has_ended_meanwhile = servers
                .get(&server.id)
                .is_some_and(|stored| stored.created_at == server.created_at && stored.state.has_ended());
            if !has_ended_meanwhile {
                servers.insert(server.id, server);
            }
        }
        Ok(servers.into_values().collect())
    }

    pub async fn server(&self, id: &RunId, server: ServerId) -> Result<ParamServer, Error> {
        let found = self.servers(id).await?.into_iter().find(|found| found.id == server);
        found.ok_or_else(|| Error::not_found("parameter server", server))
    }

    /// Returns the model's blocks, in the order of their priority.
    pub async fn blocks(&self, id: &RunId) -> Result<Vec<Block>, Error> {
        if let Some(blocks) = self.ask_if_live(id, async |run| run.blocks().await).await? {
            return Ok(blocks);
        }
        let step = self.get(id).await?.step;
        Ok(self.stored_intent(id).await?.layout.idle_blocks(step))
    }

    pub async fn timeline(&self, id: &RunId) -> Result<Timeline, Error> {
        if let Some(timeline) = self.ask_if_live(id, async |run| run.timeline().await).await? {
            return Ok(timeline);
        }
        // The last timeline is stored together with the run's end.
        self.wait(id, END_TIMEOUT).await?;
        Ok(self.stored_intent(id).await?.timeline)
    }

    pub async fn report(&self, id: &RunId) -> Result<RunReport, Error> {
        let key = self.registry.find_with_history(id).await?;
        let (run, spent) = match self.ask_if_live(id, async |run| run.time_spent().await).await? {
            Some(spent) => (self.get(id).await?, spent),
            None => (self.wait(id, END_TIMEOUT).await?, self.stored_intent(id).await?.time_spent),
        };
        super::report::report(self.context.store.history(), key, &run, spent).await
    }

    /// Returns the converted file of the validation rows that belong to this run alone.
    pub async fn validation_file(&self, id: &RunId) -> Result<Blob, Error> {
        let (key, _) = self.registry.find(id).await?;
        let path = self.context.store.folder.run(key).validation_file();
        if !path.exists() {
            return Err(Error::not_found("validation file of the run", id));
        }
        Blob::open(&path)
    }

    pub async fn checkpoint_file(&self, id: &RunId, step: Step) -> Result<Blob, Error> {
        let store = &self.context.store;
        let key = self.registry.find_with_history(id).await?;
        if !stored_events::checkpoint_steps(store, key).await?.contains(&step) {
            return Err(Error::not_found("checkpoint of step", step));
        }
        Blob::open(&store.folder.run(key).checkpoint(step))
    }

    pub async fn delete(&self, id: RunId) -> Result<(), Error> {
        let this = self.clone();
        uninterrupted(async move {
            let key = this.unlist(&id).await?;
            this.unstored.give_up(key).await;
            if let Err(error) = this.context.store.runs().remove(key).await {
                tracing::warn!("the rest of the deleted run {id} is removed at the next start: {error}");
            }
            Ok(())
        })
        .await
    }

    async fn unlist(&self, id: &RunId) -> Result<RunKey, Error> {
        let _listing = self.registry.lock_listing().await;
        let key = match self.registry.find(id).await {
            Ok((key, run)) if run.state.has_ended() => key,
            Ok(_) => return Err(Error::Conflict(format!("the run {id} has not ended; stop it first"))),
            // A run whose row is damaged is not running, and deleting it is all that can be done with it.
            Err(error) if error.is_permanent() => {
                self.context.store.runs().find_key(id).await?.ok_or(error)?
            }
            Err(error) => return Err(error),
        };
        if let Err(error) = self.webhooks.report_ends().await {
            tracing::warn!("the webhooks may miss the end of the deleted run {id}: {error}");
        }
        self.context.store.runs().unlist(key).await?;
        self.registry.remove(key);
        Ok(key)
    }

    /// Returns `None` if the run has ended, whether before or during the request.
    async fn ask_if_live<T>(
        &self,
        id: &RunId,
        ask: impl AsyncFnOnce(RunHandle) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let answer = match self.live(id).await {
            Ok(handle) => ask(handle).await,
            Err(error) => Err(error),
        };
        match answer {
            Err(Error::Ended(_)) => Ok(None),
            answer => answer.map(Some),
        }
    }

    async fn stored_intent(&self, id: &RunId) -> Result<RunIntent, Error> {
        let (key, _) = self.registry.find(id).await?;
        let stored = self.context.store.runs().load(key).await?;
        Ok(stored.ok_or_else(|| Error::not_found("run", id))?.intent)
    }
}
