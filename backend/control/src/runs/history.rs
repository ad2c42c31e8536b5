//! Reads what runs have recorded: their events, their series of metrics, and their workers' logs.

use shoal_protocol::{LogEntry, MembershipCost, RunId, Seq, WorkerId};
use shoal_store::{
    Bucket, JournalPosition, LogQuery, Page, Paging, RunKey, Series, SeriesName, StepRange, Store,
    WorkerMetric, WriteFailure,
};

use crate::{Error, registry::RunRegistry};

/// Most methods take a run's key and not its id, so that a long read never goes on in a later run of the same id.
#[derive(Clone)]
pub struct History {
    store: Store,
    registry: RunRegistry,
}

impl History {
    pub(crate) fn new(store: Store, registry: RunRegistry) -> Self {
        Self { store, registry }
    }

    /// Returns a run's key once its stored history holds all that its view has shown so far.
    pub async fn open(&self, id: &RunId) -> Result<RunKey, Error> {
        self.registry.find_with_history(id).await
    }

    /// Returns the events of one kind that still count: none that was rewound or pruned.
    pub async fn list(&self, run: RunKey, query: LogQuery, paging: Paging) -> Result<Page<LogEntry>, Error> {
        Ok(self.store.history().list(run, query, paging).await?)
    }

    pub async fn membership_costs(&self, run: RunKey, paging: Paging) -> Result<Page<MembershipCost>, Error> {
        super::costs::membership_costs(self.store.history(), run, paging).await
    }

    /// Returns every event of these types.
    pub async fn log(&self, run: RunKey, types: &[&str], paging: Paging) -> Result<Page<LogEntry>, Error> {
        Ok(self.store.history().log(run, types, paging).await?)
    }

    pub async fn last_seq(&self, run: RunKey) -> Result<Seq, Error> {
        Ok(self.store.history().last_seq(run).await?)
    }

    /// Returns whether the run's end is stored, or `None` if the run has been deleted.
    pub async fn has_ended(&self, run: RunKey) -> Result<Option<bool>, Error> {
        Ok(self.store.runs().has_ended(run).await?)
    }

    /// Returns the changes of state of all runs, each with its cursor.
    pub async fn state_changes(&self, paging: Paging) -> Result<Page<(u64, LogEntry)>, Error> {
        Ok(self.store.history().state_changes(paging).await?)
    }

    pub async fn series(&self, run: RunKey, metric: &SeriesName, range: StepRange) -> Result<Series, Error> {
        Ok(self.store.series().metric(run, metric, range).await?)
    }

    pub async fn worker_series(
        &self,
        run: RunKey,
        worker: WorkerId,
        metric: WorkerMetric,
        range: StepRange,
    ) -> Result<Vec<Bucket>, Error> {
        Ok(self.store.series().of_worker(run, worker, metric, range).await?)
    }

    pub async fn worker_log(&self, run: RunKey, worker: WorkerId) -> Result<Option<Vec<String>>, Error> {
        Ok(self.store.runs().worker_log(run, worker).await?)
    }

    /// Returns a position that changes whenever any run's history does.
    pub fn durable_position(&self) -> JournalPosition {
        self.store.journal.durable_position()
    }

    /// Returns a future that resolves at the first write after this call.
    pub fn next_write(&self) -> impl Future<Output = ()> + use<> {
        self.store.journal.next_write()
    }

    /// Returns the number of records that are waiting to be written.
    pub fn backlog(&self) -> u64 {
        self.store.journal.backlog()
    }

    /// Returns why the latest attempt to write failed, if it did.
    pub fn write_failure(&self) -> Option<WriteFailure> {
        self.store.journal.write_failure()
    }
}
