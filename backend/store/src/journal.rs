//! The queue between the runs and the database's single writer. Recording never waits for the disk.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    time::Duration,
};

use parking_lot::Mutex;
use shoal_protocol::{AuditEntry, Incarnation, LogEntry, Run, Step, WorkerId};
use tokio::sync::{Notify, watch};

use crate::{RunIntent, RunKey};

/// The longest that a read waits for the records that came before it.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

/// A change to a run's stored state.
pub enum JournalRecord {
    /// Appends an entry to the run's log.
    Event(LogEntry),
    /// Replaces the run's public view and its `RunIntent`.
    ViewAndIntent(Box<Run>, RunIntent),
    /// Replaces the lines of a worker's log.
    WorkerLog(WorkerId, Vec<String>),
    /// Marks the checkpoint of this step as no longer valid.
    DropCheckpoint(Step),
    /// Sets the run's incarnation.
    Incarnation(Incarnation),
    /// Deletes the steps up to this one, a multiple of `COMPACTION_STEPS`, and keeps only their buckets.
    Compact(Step),
    Audit(Box<AuditEntry>),
}

/// A position in the journal: the number of records that came before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct JournalPosition(u64);

/// The records that wait to be written, in order, and how far the writer has come.
#[derive(Default)]
pub struct Journal {
    queue: Mutex<Queue>,
    status: watch::Sender<WriterStatus>,
    /// Wakes the writer when the queue stops being empty.
    pub(crate) not_empty: Notify,
    /// Tells the writer that someone is waiting, so that it writes without gathering more records.
    pub(crate) flush_requested: Notify,
    /// The runs whose records the database permanently refuses, each with its error.
    rejected: Mutex<HashMap<RunKey, String>>,
    /// The runs that have stored workers' statistics since those were last compacted.
    pub(crate) runs_with_new_samples: Mutex<BTreeSet<RunKey>>,
}

/// The records that the writer has not taken yet.
#[derive(Default)]
struct Queue {
    records: Vec<(RunKey, JournalRecord)>,
    /// The position after the latest record.
    end: JournalPosition,
}

/// The outcome of the writer's work so far.
#[derive(Default)]
struct WriterStatus {
    /// Every record before this position is durable.
    durable_through: JournalPosition,
    /// Why the latest attempt to write failed.
    failure: Option<WriteFailure>,
}

/// A failure to write that affects every run, and may be temporary.
#[derive(Clone, Debug)]
pub struct WriteFailure {
    pub cause: WriteFailureCause,
    pub(crate) message: String,
}

/// The kind of a `WriteFailure`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteFailureCause {
    /// Another program holds the database's lock.
    Locked,
    DiskFull,
    Other,
}

impl fmt::Display for WriteFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

impl Journal {
    /// Queues one record.
    pub fn record(&self, run: RunKey, record: JournalRecord) {
        self.record_all(run, [record]);
    }

    pub fn record_audit(&self, entry: AuditEntry) {
        self.record(RunKey::NONE, JournalRecord::Audit(Box::new(entry)));
    }

    /// Queues records that are written in one transaction.
    pub fn record_all(&self, run: RunKey, records: impl IntoIterator<Item = JournalRecord>) {
        let mut queue = self.queue.lock();
        if queue.records.is_empty() {
            self.not_empty.notify_one();
        }
        for record in records {
            queue.records.push((run, record));
            queue.end.0 += 1;
        }
    }

    /// Returns the position after everything that has been recorded so far.
    pub fn position(&self) -> JournalPosition {
        self.queue.lock().end
    }

    /// Returns the number of records that are not durable yet.
    pub fn backlog(&self) -> u64 {
        let durable = self.durable_position();
        self.position().0 - durable.0
    }

    /// Returns the position before which everything is durable.
    pub fn durable_position(&self) -> JournalPosition {
        self.status.borrow().durable_through
    }

    /// Returns why the latest attempt to write failed, if it did.
    pub fn write_failure(&self) -> Option<WriteFailure> {
        self.status.borrow().failure.clone()
    }

    /// Returns why the database refuses this run's records, if it does. The run must then end.
    pub fn rejection(&self, run: RunKey) -> Option<String> {
        self.rejected.lock().get(&run).cloned()
    }

    pub(crate) fn reject(&self, run: RunKey, message: String) {
        self.rejected.lock().insert(run, message);
    }

    /// Waits, for as long as it takes, until everything before `position` is durable.
    pub async fn wait_until_durable(&self, position: JournalPosition) {
        self.wait(position, |_| false).await;
    }

    /// Waits until everything recorded so far is durable, so that a read will see it. It gives up after a few
    /// seconds, or as soon as a write fails. Returns whether all of it is durable.
    pub async fn catch_up(&self) -> bool {
        self.catch_up_unless(|_| true).await
    }

    /// Waits like `catch_up`, but gives up early only on a failure for which `should_give_up` is true.
    pub async fn catch_up_unless(&self, should_give_up: impl Fn(&WriteFailure) -> bool) -> bool {
        let position = self.position();
        let give_up = |status: &WriterStatus| status.failure.as_ref().is_some_and(&should_give_up);
        tokio::time::timeout(CATCH_UP_TIMEOUT, self.wait(position, give_up)).await.ok();
        self.status.borrow().durable_through >= position
    }

    async fn wait(&self, position: JournalPosition, give_up: impl Fn(&WriterStatus) -> bool) {
        let mut status = self.status.subscribe();
        if status.borrow().durable_through < position {
            self.flush_requested.notify_one();
            status.wait_for(|status| status.durable_through >= position || give_up(status)).await.ok();
        }
    }

    /// Resolves at the first write after this call.
    pub fn next_write(&self) -> impl Future<Output = ()> + use<> {
        let mut status = self.status.subscribe();
        async move { status.changed().await.unwrap_or_default() }
    }

    /// Empties the queue. Returns its records, and the position to report once they are durable.
    pub(crate) fn take(&self) -> (Vec<(RunKey, JournalRecord)>, JournalPosition) {
        let mut queue = self.queue.lock();
        (std::mem::take(&mut queue.records), queue.end)
    }

    pub(crate) fn report_success(&self, durable_through: JournalPosition) {
        self.status.send_replace(WriterStatus { durable_through, failure: None });
    }

    pub(crate) fn report_failure(&self, failure: WriteFailure) {
        self.status.send_modify(|status| status.failure = Some(failure));
    }
}
