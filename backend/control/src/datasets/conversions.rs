//! The uploads that are not data sets yet: their queue, their progress, and why the latest failures failed.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use shoal_ingest::Progress;
use shoal_protocol::{Conversion, ConversionState, DatasetId, TokenName};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use crate::UnreadableFile;

const MAX_FAILURES_KEPT: usize = 1000;

pub struct ConversionQueue {
    permits: Semaphore,
    state: Mutex<QueueState>,
}

#[derive(Default)]
struct QueueState {
    unfinished: HashMap<DatasetId, UnfinishedConversion>,
    /// The newest is first.
    failures: VecDeque<(DatasetId, UnreadableFile)>,
}

struct UnfinishedConversion {
    name: String,
    owner: TokenName,
    state: ConversionState,
    progress: Arc<Progress>,
    aborted: CancellationToken,
}

impl UnfinishedConversion {
    fn abort(&self) {
        self.aborted.cancel();
        self.progress.abort();
    }
}

impl ConversionQueue {
    pub fn new(max_concurrent: usize) -> Self {
        Self { permits: Semaphore::new(max_concurrent), state: Mutex::default() }
    }

    pub fn enqueue(&self, id: DatasetId, name: String, owner: TokenName) {
        let conversion = UnfinishedConversion {
            name,
            owner,
            state: ConversionState::Queued,
            progress: Arc::default(),
            aborted: CancellationToken::new(),
        };
        self.state.lock().unfinished.insert(id, conversion);
    }

    /// Waits until the conversion may start. Returns `None` if it is aborted first.
    pub async fn wait_for_turn(&self, id: &DatasetId) -> Option<(SemaphorePermit<'_>, Arc<Progress>)> {
        let aborted = self.state.lock().unfinished.get(id)?.aborted.clone();
        let permit = aborted.run_until_cancelled(self.permits.acquire()).await?.ok()?;
        let mut queue = self.state.lock();
        let conversion = queue.unfinished.get_mut(id)?;
        conversion.state = ConversionState::Converting;
        Some((permit, conversion.progress.clone()))
    }

    /// Removes a conversion, and remembers its failure. Returns false, and remembers nothing, if it was aborted.
    pub fn finish(&self, id: &DatasetId, failure: Option<UnreadableFile>) -> bool {
        let mut queue = self.state.lock();
        let is_wanted =
            queue.unfinished.remove(id).is_some_and(|conversion| !conversion.aborted.is_cancelled());
        if is_wanted && let Some(failure) = failure {
            queue.failures.truncate(MAX_FAILURES_KEPT - 1);
            queue.failures.push_front((id.clone(), failure));
        }
        is_wanted
    }

    /// Returns how far a conversion is, or why it failed.
    pub fn status(&self, id: &DatasetId) -> Option<Result<Conversion, UnreadableFile>> {
        let queue = self.state.lock();
        if let Some(UnfinishedConversion { name, state, progress, aborted, .. }) = queue.unfinished.get(id)
            && !aborted.is_cancelled()
        {
            return Some(Ok(Conversion {
                id: id.clone(),
                name: name.clone(),
                state: *state,
                progress: progress.share(),
            }));
        }
        queue.failures.iter().find(|(failed, _)| failed == id).map(|(_, failure)| Err(failure.clone()))
    }

    pub fn owner(&self, id: &DatasetId) -> Option<TokenName> {
        self.state.lock().unfinished.get(id).map(|conversion| conversion.owner.clone())
    }

    /// Returns false if there is no such unfinished conversion.
    pub fn abort(&self, id: &DatasetId) -> bool {
        self.state.lock().unfinished.get(id).map(UnfinishedConversion::abort).is_some()
    }

    pub fn abort_all(&self) {
        self.state.lock().unfinished.values().for_each(UnfinishedConversion::abort);
    }
}
