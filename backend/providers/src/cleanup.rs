//! Cancels and deletes orphaned jobs: those that a provider submitted, and that no launch tracks any more.

use std::collections::{HashMap, HashSet};

use tokio::time::Instant;

use crate::backend::{ClusterBackend, JobState, JobStatus, with_timeout};

/// The limit keeps a backlog of ended jobs from delaying the next poll of live ones.
const DELETIONS_PER_POLL: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum LiveStage {
    Queued,
    Running,
}

#[derive(Default)]
pub struct OrphanCleanup {
    /// The jobs that have been cancelled. A job is cancelled once while it is queued and again once it runs, because
    /// Ray only records the first request.
    cancelled: HashSet<(String, LiveStage)>,
    /// When each job was first seen to have ended, or when its deletion last failed.
    ended: HashMap<String, Instant>,
    /// Whether the last deletion failed, so that a cluster which allows none is reported only once.
    is_deletion_failing: bool,
}

impl OrphanCleanup {
    /// Deals with the orphans that one poll has found, and returns whether another poll is needed to finish with them.
    pub async fn handle<Backend: ClusterBackend>(&mut self, backend: &Backend, jobs: Vec<JobStatus>) -> bool {
        let mut live = HashSet::new();
        let mut ended = HashSet::new();
        for JobStatus { id, state, .. } in jobs {
            match state {
                JobState::Queued(_) => live.insert((id, LiveStage::Queued)),
                JobState::Running { .. } | JobState::Stopping(_) => live.insert((id, LiveStage::Running)),
                JobState::DroppedFromQueue(_) | JobState::Ended(_) => ended.insert(id),
            };
        }
        self.cancel(backend, &live).await;
        self.delete(backend, ended).await;
        let awaits_deletion = !self.ended.is_empty() && !self.is_deletion_failing;
        awaits_deletion || !live.is_empty()
    }

    async fn cancel<Backend: ClusterBackend>(
        &mut self,
        backend: &Backend,
        live: &HashSet<(String, LiveStage)>,
    ) {
        self.cancelled.retain(|job| live.contains(job));
        for (id, stage) in live - &self.cancelled {
            match with_timeout::<Backend, _>(backend.cancel(&id)).await {
                Ok(()) => drop(self.cancelled.insert((id, stage))),
                Err(error) => tracing::warn!("cannot cancel the job {id}, which no run wants: {error}"),
            }
        }
    }

    async fn delete<Backend: ClusterBackend>(&mut self, backend: &Backend, ended: HashSet<String>) {
        let Some(delay) = Backend::DELETE_AFTER else { return };
        self.ended.retain(|id, _| ended.contains(id));
        for id in ended {
            self.ended.entry(id).or_insert_with(Instant::now);
        }
        let due = self.ended.iter_mut().filter(|(_, since)| since.elapsed() >= delay);
        for (id, since) in due.take(DELETIONS_PER_POLL) {
            let outcome = with_timeout::<Backend, _>(backend.delete(id)).await;
            let was_failing = std::mem::replace(&mut self.is_deletion_failing, outcome.is_err());
            if let Err(error) = outcome {
                if !was_failing {
                    tracing::warn!("cannot delete the ended job {id}: {error}");
                }
                *since = Instant::now();
                return;
            }
        }
    }
}
