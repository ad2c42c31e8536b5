//! The provider for every kind of cluster. It submits a job for each launch, follows all of its jobs with one periodic
//! poll, and makes sure that none is left behind.

use std::{collections::HashMap, pin::Pin, sync::Arc, time::Duration};

use parking_lot::Mutex;
use shoal_control::{JobExit, JobProgress, JobStop, Launch, Provider};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

use crate::{
    backend::{ClusterBackend, JobState, JobStatus, with_timeout},
    cleanup::OrphanCleanup,
    config::ProviderConfig,
    error::ClusterError,
    job_spec::JobSpec,
    server_info::ServerInfo,
};

/// How long a launch waits for its job's cancellation, which a shutdown waits for in turn. The poll repeats a
/// cancellation that fails.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a job that was told to leave may take to end, in addition to one poll interval.
const EXIT_GRACE: Duration = Duration::from_secs(8);
/// The time between two polls while the cluster is down and the polls only look for orphaned jobs.
const ORPHAN_RETRY_INTERVAL: Duration = Duration::from_secs(30);
const POLLS_BETWEEN_SUBMISSIONS: u32 = 5;
const DEFAULT_QUEUE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const DEFAULT_DRAIN_BEFORE: Duration = Duration::from_secs(60);

/// The state of a job according to the latest poll.
type PolledState = Result<JobState, ClusterError>;

struct TrackedJob {
    updates: watch::Sender<Option<PolledState>>,
    /// When the submission succeeded. A poll that began earlier may not list the job.
    submitted_at: Option<Instant>,
}

/// How one job of a launch has ended.
enum JobOutcome {
    Exited(JobExit),
    /// The cluster dropped the job from its queue, and the launch goes on with a new job.
    Requeue,
}

pub struct ClusterProvider<Backend>(Arc<JobTracker<Backend>>);

/// The state that a provider's launches share with its polling task.
struct JobTracker<Backend> {
    backend: Backend,
    /// The prefix of the names of all jobs of this provider of this server.
    tag: String,
    config: ProviderConfig,
    server: Arc<ServerInfo>,
    /// The jobs that a launch waits for, by name.
    jobs: Mutex<HashMap<String, TrackedJob>>,
    /// Wakes the polling task when a job is submitted or is no longer tracked.
    jobs_changed: Notify,
}

impl<Backend: ClusterBackend> ClusterProvider<Backend> {
    /// Creates the provider, and spawns its polling task.
    pub fn start(
        backend: Backend,
        tag: String,
        config: ProviderConfig,
        server: Arc<ServerInfo>,
    ) -> Arc<Self> {
        let tracker = Arc::new(JobTracker {
            backend,
            tag,
            config,
            server,
            jobs: Mutex::default(),
            jobs_changed: Notify::new(),
        });
        tokio::spawn(tracker.clone().keep_polling());
        Arc::new(Self(tracker))
    }
}

impl<Backend: ClusterBackend> Provider for ClusterProvider<Backend> {
    fn run(&self, mut launch: Launch) -> Pin<Box<dyn Future<Output = JobExit> + Send>> {
        let tracker = self.0.clone();
        Box::pin(async move {
            let queued_since = Instant::now();
            loop {
                let job = JobSpec::new(&tracker.tag, &tracker.config, &tracker.server, &launch);
                let (updates, polled) = watch::channel(None);
                tracker.jobs.lock().insert(job.name.clone(), TrackedJob { updates, submitted_at: None });
                let outcome = tracker.run_job(&job, &mut launch, polled, queued_since).await;
                // If the cluster still has the job, it is now an orphan, which the next poll cancels.
                tracker.jobs.lock().remove(&job.name);
                tracker.jobs_changed.notify_one();
                match outcome {
                    Ok(JobOutcome::Requeue) => {}
                    Ok(JobOutcome::Exited(exit)) => return exit,
                    Err(error) => return error.to_string().into(),
                }
            }
        })
    }

    fn is_local(&self) -> bool {
        false
    }

    fn slots(&self) -> Option<u32> {
        self.0.config.slots
    }

    fn has_command(&self) -> bool {
        self.0.config.command.is_some()
    }
}

impl<Backend: ClusterBackend> JobTracker<Backend> {
    fn poll_interval(&self) -> Duration {
        self.config.poll.unwrap_or(Backend::POLL_INTERVAL)
    }

    /// Polls for ever. It pauses only while no job is tracked, and none is left to cancel or delete.
    async fn keep_polling(self: Arc<Self>) {
        let mut cleanup = OrphanCleanup::default();
        loop {
            let has_orphans = match self.poll().await {
                Ok(orphans) => Ok(cleanup.handle(&self.backend, orphans).await),
                Err(error) => Err(error),
            };
            let is_idle = self.jobs.lock().is_empty();
            sleep(self.poll_interval()).await;
            match has_orphans {
                Ok(false) if is_idle => self.jobs_changed.notified().await,
                Err(_) if is_idle => drop(timeout(ORPHAN_RETRY_INTERVAL, self.jobs_changed.notified()).await),
                _ => {}
            }
        }
    }

    /// Sends each tracked job its state, and returns this provider's other jobs, which are orphans.
    async fn poll(&self) -> Result<Vec<JobStatus>, ClusterError> {
        let poll_started = Instant::now();
        let mut found = with_timeout::<Backend, _>(self.backend.list()).await.map(|all| {
            let own = all.into_iter().filter(|job| JobSpec::has_tag(&self.tag, &job.name));
            own.map(|job| (job.name.clone(), job)).collect::<HashMap<_, _>>()
        });
        for (name, TrackedJob { updates, submitted_at }) in self.jobs.lock().iter() {
            let state = match found.as_mut().map(|found| found.remove(name)) {
                Ok(Some(job)) => Ok(job.state),
                _ if submitted_at.is_none_or(|submitted_at| submitted_at >= poll_started) => continue,
                Ok(None) => Ok(JobState::Ended(Backend::exit_of_missing_job())),
                Err(error) => Err(error.clone()),
            };
            updates.send_replace(Some(state));
        }
        Ok(found?.into_values().collect())
    }

    /// Submits one job, and waits until it has ended or the run no longer wants it.
    async fn run_job(
        &self,
        job: &JobSpec,
        Launch { run, role, stop, .. }: &mut Launch,
        polled: watch::Receiver<Option<PolledState>>,
        queued_since: Instant,
    ) -> Result<JobOutcome, ClusterError> {
        let cancelled = || ClusterError::Cancelled { backend: Backend::NAME };
        let report = |progress| run.report_progress(*role, progress);
        report(JobProgress::Queued(format!("it is being submitted to {}", Backend::NAME)));
        let id = tokio::select! {
            id = self.submit(job, queued_since, report) => id?,
            _ = &mut *stop => return Err(cancelled()),
        };
        tracing::info!(run = %run.id(), %role, job = %id, "submitted a job to {}", Backend::NAME);
        self.jobs.lock().entry(job.name.clone()).and_modify(|job| job.submitted_at = Some(Instant::now()));
        self.jobs_changed.notify_one();

        let overdue = async {
            if (&mut *stop).await != Ok(JobStop::Kill) {
                sleep(EXIT_GRACE + self.poll_interval()).await;
            }
        };
        let outcome = tokio::select! {
            outcome = self.follow_job(&id, polled, queued_since, report) => outcome,
            () = overdue => Err(cancelled()),
        };
        // The reason is not logged, since it may quote the job's output, and so a token.
        tracing::debug!(run = %run.id(), %role, job = %id, "the job has ended, or is being cancelled");
        match outcome {
            Ok(JobOutcome::Requeue) if stop.is_terminated() => Err(cancelled()),
            Ok(outcome) => {
                // A server that is shutting down would not poll again.
                if Backend::DELETE_AFTER == Some(Duration::ZERO) {
                    timeout(CANCEL_TIMEOUT, self.backend.delete(&id)).await.ok();
                }
                Ok(outcome)
            }
            Err(error) => {
                timeout(CANCEL_TIMEOUT, self.backend.cancel(&id)).await.ok();
                Err(error)
            }
        }
    }

    /// Returns the reason as the progress of a job that has not started, unless the job has waited too long.
    fn still_queued(&self, queued_since: Instant, reason: String) -> Result<JobProgress, ClusterError> {
        let within = self.config.queue_timeout.unwrap_or(DEFAULT_QUEUE_TIMEOUT);
        if queued_since.elapsed() < within {
            Ok(JobProgress::Queued(reason))
        } else {
            Err(ClusterError::QueueTimeout { within, reason })
        }
    }

    /// Submits a job, again and again while the cluster has a passing problem, and returns its id.
    async fn submit(
        &self,
        job: &JobSpec,
        queued_since: Instant,
        report: impl Fn(JobProgress),
    ) -> Result<String, ClusterError> {
        let mut reported = None;
        loop {
            let progress = match with_timeout::<Backend, _>(self.backend.submit(job)).await {
                Err(error) if Backend::is_transient(&error) => {
                    self.still_queued(queued_since, error.to_string())?
                }
                outcome => return outcome,
            };
            if reported.replace(progress.clone()).as_ref() != Some(&progress) {
                report(progress);
            }
            sleep(POLLS_BETWEEN_SUBMISSIONS * self.poll_interval()).await;
        }
    }

    /// Reports a job's progress until it ends. After an error the job may still be alive, so the caller must cancel it.
    async fn follow_job(
        &self,
        id: &str,
        mut polled: watch::Receiver<Option<PolledState>>,
        queued_since: Instant,
        report: impl Fn(JobProgress),
    ) -> Result<JobOutcome, ClusterError> {
        let still_queued = |reason| self.still_queued(queued_since, reason);
        let mut reported = None;
        let mut has_started = false;
        let mut drain_margin = None;
        let mut stop_reason = None;
        loop {
            polled.changed().await.expect("the sender is kept until the job has been followed");
            let progress = match polled.borrow_and_update().clone() {
                Some(Ok(JobState::Ended(exit))) => {
                    let preemption = stop_reason.map(|reason| JobExit { reason, was_preempted: true });
                    return Ok(JobOutcome::Exited(preemption.unwrap_or(exit)));
                }
                Some(Ok(JobState::Stopping(reason))) => {
                    JobProgress::Expiring(stop_reason.insert(reason).clone())
                }
                // The job started just as the scheduler gave up on it, so it may have used its ticket.
                Some(Ok(JobState::DroppedFromQueue(reason))) if has_started => {
                    return Ok(JobOutcome::Exited(JobExit { reason, was_preempted: true }));
                }
                Some(Ok(JobState::DroppedFromQueue(reason))) => {
                    return still_queued(reason).map(|_| JobOutcome::Requeue);
                }
                Some(Ok(JobState::Running { time_left })) => {
                    has_started = true;
                    // The margin is at most half of the job's time, or else a short job would never do any work.
                    let max_margin =
                        self.config.drain_before.unwrap_or(DEFAULT_DRAIN_BEFORE) + self.poll_interval();
                    drain_margin = drain_margin.or(time_left.map(|left| max_margin.min(left / 2)));
                    if time_left.zip(drain_margin).is_some_and(|(left, margin)| left <= margin) {
                        JobProgress::Expiring(format!("{} job {id} is near its time limit", Backend::NAME))
                    } else {
                        JobProgress::Started(format!("{} has started its job, {id}", Backend::NAME))
                    }
                }
                Some(Ok(JobState::Queued(reason))) if !has_started => still_queued(reason)?,
                Some(Err(error)) if !has_started => still_queued(error.to_string())?,
                // Once a job has started, its link shows whether it is alive.
                _ => continue,
            };
            if reported.as_ref() != Some(&progress) {
                reported = Some(progress.clone());
                report(progress);
            }
        }
    }
}
