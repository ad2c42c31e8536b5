//! The server's state as its API sees it, and its start and shutdown.

use std::{sync::Arc, time::Duration};

use shoal_hardware::Hardware;
use shoal_protocol::{LendWelcome, Queue, SHARED_PROVIDER};
use shoal_store::{Retention, Store};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Backups, Datasets, DiskSpace, Error, History, Keys, Models, Provider, Providers, Runs, Settings, Shares,
    context::Context,
    models::UnstoredModels,
    registry::RunRegistry,
    resources::{Resource, Scheduler},
    run::{ProviderRegistry, RunServices},
    runs::{Planner, RunStarter, recover_runs, write_missing_cards},
    team::{Audit, LentWorkers, Tokens, describe_queue, start_webhooks},
};

/// How long a shutdown waits for the requests that are under way.
const REQUEST_GRACE: Duration = Duration::from_secs(3);

pub struct Control {
    pub runs: Runs,
    pub history: History,
    pub models: Models,
    pub datasets: Datasets,
    pub shares: Shares,
    pub tokens: Tokens,
    pub audit: Audit,
    pub lent: LentWorkers,
    pub backups: Backups,
    /// The requests that are being answered.
    pub requests: TaskTracker,
    /// This is cancelled when a shutdown stops waiting for those requests.
    pub requests_overdue: CancellationToken,
    context: Arc<Context>,
    registry: RunRegistry,
    providers: Arc<ProviderRegistry>,
}

impl Control {
    /// Resumes every run that had not ended.
    pub async fn start(
        store: Store,
        settings: Settings,
        keys: Keys,
        mut providers: Providers,
    ) -> Result<Arc<Self>, Error> {
        let slots = providers.iter().filter_map(|(name, provider)| {
            Some((Resource::Provider(name.clone()), provider.slots()?.into()))
        });
        let scheduler = Arc::new(Scheduler::new(&settings.limits, &Hardware::detect(), slots.collect()));
        let timers =
            LendWelcome { heartbeat: settings.timeouts.heartbeat, eviction: settings.timeouts.eviction };
        let lent = LentWorkers::new(scheduler.clone(), timers);
        providers.insert(SHARED_PROVIDER.to_owned(), Arc::new(lent.clone()));
        let context = Arc::new(Context::new(store, settings, keys, scheduler)?);
        let registry = RunRegistry::new(context.clone());
        let unstored = UnstoredModels::new(context.clone());
        let datasets = Datasets::new(context.clone(), registry.clone());
        let models = Models::new(context.clone(), registry.clone(), unstored.clone());
        let planner =
            Planner { context: context.clone(), datasets: datasets.clone(), models: models.clone() };
        let providers = Arc::new(ProviderRegistry::new(providers));
        let services = RunServices {
            context: context.clone(),
            providers: providers.clone(),
            unstored: unstored.clone(),
        };
        let starter = RunStarter { services, registry: registry.clone() };

        write_missing_cards(&planner).await?;
        let webhooks = start_webhooks(context.clone(), registry.clone()).await?;
        recover_runs(&planner, &starter).await?;
        context.resources.scheduler.open();
        unstored.recover().await?;
        let history = &context.settings.history;
        let retention = Retention { samples: history.keep_statistics, age: history.keep_statistics_for };
        tokio::spawn(context.store.clone().enforce_retention(retention));

        Ok(Arc::new(Self {
            runs: Runs::new(planner, starter, webhooks),
            history: History::new(context.store.clone(), registry.clone()),
            shares: Shares::new(context.store.clone(), registry.clone()),
            tokens: Tokens::load(context.store.clone()).await?,
            audit: Audit::new(context.store.clone()),
            backups: Backups::new(context.clone()),
            lent,
            models,
            datasets,
            requests: TaskTracker::new(),
            requests_overdue: CancellationToken::new(),
            context,
            registry,
            providers,
        }))
    }

    pub fn settings(&self) -> &Settings {
        &self.context.settings
    }

    pub fn keys(&self) -> &Keys {
        &self.context.keys
    }

    pub fn disk(&self) -> &DiskSpace {
        &self.context.disk
    }

    pub fn queue(&self) -> Queue {
        describe_queue(&self.context.resources.scheduler, &self.registry, &self.lent)
    }

    /// Returns each provider with its name.
    pub fn providers(&self) -> impl Iterator<Item = (&str, &dyn Provider)> {
        self.providers.iter()
    }

    /// Returns a token that is cancelled when the server starts to shut down.
    pub fn closing(&self) -> &CancellationToken {
        &self.context.closing
    }

    /// Checkpoints every run, stops its workers, and closes the database. The runs go on at the next start.
    pub async fn shut_down(&self) {
        let Context { store, closing, tasks, .. } = &*self.context;
        store.folder.disk.release_ballast_if_full();
        closing.cancel();
        self.datasets.abort_conversions();
        self.registry.notify_shutdown().await;
        tasks.close();
        tasks.wait().await;

        self.requests.close();
        if tokio::time::timeout(REQUEST_GRACE, self.requests.wait()).await.is_err() {
            self.requests_overdue.cancel();
            self.requests.wait().await;
        }
        store.journal.wait_until_durable(store.journal.position()).await;
        store.close().await;
    }
}
