//! How many workers and parameter servers a run wants from each provider, the jobs that it has launched for them, and when
//! a pool whose jobs keep failing may launch again. This part does no I/O and reads no clock.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    time::{Duration, Instant},
};

use shoal_protocol::{Device, Role, SHARED_PROVIDER, Worker};
use shoal_store::PoolSize;
use tokio::sync::oneshot;

use crate::{Error, resources::PoolId, run::job::JobStop, tokens_match};

/// The delay after a first failure. It doubles with each further one, at most `MAX_DOUBLINGS` times.
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const MAX_DOUBLINGS: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PoolKind {
    Workers,
    Servers,
}

/// Names a *pool*: the jobs of one kind that one provider runs on one kind of device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PoolKey {
    pub kind: PoolKind,
    pub provider: String,
    pub device: Device,
}

impl PoolKey {
    pub fn workers(provider: &str, device: Device) -> Self {
        Self { kind: PoolKind::Workers, provider: provider.to_owned(), device }
    }

    pub fn servers(provider: &str) -> Self {
        Self { kind: PoolKind::Servers, provider: provider.to_owned(), device: Device::Cpu }
    }

    pub fn id(&self) -> PoolId {
        (self.provider.clone(), self.device)
    }

    pub fn has(&self, worker: &Worker) -> bool {
        self.provider == worker.provider && self.device == worker.device
    }
}

#[derive(Debug, Default)]
struct PoolState {
    desired: u32,
    /// The number of attempts in a row whose jobs failed before doing any work. Jobs that were launched together are one
    /// attempt.
    failures: u32,
    retry_at: Option<Instant>,
    last_failure: String,
}

impl PoolState {
    fn reset_backoff(&mut self) {
        self.failures = 0;
        self.retry_at = None;
    }
}

/// A pool that launches nothing more until a user steps in.
pub struct ExhaustedPool<'a> {
    key: &'a PoolKey,
    state: &'a PoolState,
}

impl fmt::Display for ExhaustedPool<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let jobs = match self.key.kind {
            PoolKind::Workers => "workers",
            PoolKind::Servers => "parameter servers",
        };
        let or_else =
            if self.key.provider == SHARED_PROVIDER { "a machine is lent, a run ends, or " } else { "" };
        write!(
            f,
            "{} {jobs} failed {} times in a row, so no more are started until {or_else}you resume, scale or add a worker; the last: {}",
            self.key.provider, self.state.failures, self.state.last_failure
        )
    }
}

/// What the end of a job says about its pool.
pub enum JobVerdict<'a> {
    Worked,
    /// The job failed for this reason before it was seen to work.
    FailedEarly(&'a str),
    /// The job was dismissed, which says nothing.
    Dismissed,
}

struct Job {
    pool: PoolKey,
    stage: JobStage,
    ticket: String,
    /// The pool's number of failures at the launch, or `None` once a failure of this job would not count against it.
    attempt: Option<u32>,
    stop: Option<oneshot::Sender<JobStop>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum JobStage {
    /// The job's ticket does not work yet, since other users of a cluster may be able to read it in the queue.
    Queued,
    Started,
    /// The job has used its ticket.
    Admitted,
    /// The job has left the run, and its provider has not reported its exit yet.
    Stopping,
}

pub struct Launcher {
    pools: BTreeMap<PoolKey, PoolState>,
    jobs: HashMap<Role, Job>,
    /// A pool is exhausted after more failures in a row than this.
    max_retries: u32,
}

impl Launcher {
    pub fn new(worker_pools: &[PoolSize], max_retries: u32) -> Self {
        let mut launcher = Self { pools: BTreeMap::new(), jobs: HashMap::new(), max_retries };
        for PoolSize { provider, device, count } in worker_pools {
            launcher.grow(&PoolKey::workers(provider, *device), *count);
        }
        launcher
    }

    /// Returns each pool of workers, with the number that are wanted in it.
    pub fn worker_pools(&self) -> impl Iterator<Item = (&PoolKey, u32)> {
        self.pools
            .iter()
            .filter(|(key, _)| key.kind == PoolKind::Workers)
            .map(|(key, pool)| (key, pool.desired))
    }

    pub fn worker_pool_sizes(&self) -> Vec<PoolSize> {
        let size = |(key, count): (&PoolKey, u32)| PoolSize {
            provider: key.provider.clone(),
            device: key.device,
            count,
        };
        self.worker_pools().map(size).collect()
    }

    pub fn desired(&self, key: &PoolKey) -> u32 {
        self.pools.get(key).map_or(0, |pool| pool.desired)
    }

    pub fn grow(&mut self, key: &PoolKey, by: u32) {
        self.pools.entry(key.clone()).or_default().desired += by;
    }

    /// This does nothing for workers that were started by hand, since they are in no pool.
    pub fn shrink(&mut self, key: &PoolKey) {
        if let Some(pool) = self.pools.get_mut(key) {
            pool.desired = pool.desired.saturating_sub(1);
        }
    }

    pub fn may_launch(&self, key: &PoolKey, now: Instant) -> bool {
        let is_ready =
            |pool: &PoolState| pool.failures <= self.max_retries && pool.retry_at.is_none_or(|at| at <= now);
        self.pools.get(key).is_some_and(is_ready)
    }

    /// Returns when the next back-off ends.
    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        self.pools.values().filter_map(|pool| pool.retry_at).filter(|at| *at > now).min()
    }

    pub fn reset_backoff(&mut self) {
        self.pools.values_mut().for_each(PoolState::reset_backoff);
    }

    pub fn reset_pool_backoff(&mut self, key: &PoolKey) {
        self.pools.get_mut(key).into_iter().for_each(PoolState::reset_backoff);
    }

    pub fn exhausted(&self, key: &PoolKey) -> Option<ExhaustedPool<'_>> {
        let (key, state) = self.pools.get_key_value(key)?;
        (state.failures > self.max_retries && state.desired > 0).then_some(ExhaustedPool { key, state })
    }

    pub fn exhausted_pools(&self) -> impl Iterator<Item = ExhaustedPool<'_>> {
        self.pools.keys().filter_map(|key| self.exhausted(key))
    }

    pub fn exhausted_worker_pool(&self) -> Option<ExhaustedPool<'_>> {
        self.worker_pools().find_map(|(key, _)| self.exhausted(key))
    }

    /// Returns why the last worker failed, if none of its pool has worked since.
    pub fn last_worker_failure(&self) -> Option<&str> {
        let mut failing =
            self.pools.iter().filter(|(key, pool)| key.kind == PoolKind::Workers && pool.failures > 0);
        failing.next().map(|(_, pool)| pool.last_failure.as_str())
    }

    /// Records a new job. Returns the receiver on which its provider learns that it should stop.
    pub fn start(
        &mut self,
        role: Role,
        pool: &PoolKey,
        ticket: String,
        starts_at_once: bool,
    ) -> oneshot::Receiver<JobStop> {
        let (stop, stop_receiver) = oneshot::channel();
        let job = Job {
            pool: pool.clone(),
            stage: if starts_at_once { JobStage::Started } else { JobStage::Queued },
            ticket,
            attempt: Some(self.pools.get(pool).map_or(0, |pool| pool.failures)),
            stop: Some(stop),
        };
        self.jobs.insert(role, job);
        stop_receiver
    }

    pub fn has_job(&self, role: Role) -> bool {
        self.jobs.contains_key(&role)
    }

    pub fn queued_jobs(&self) -> Vec<Role> {
        self.jobs.iter().filter(|(_, job)| job.stage == JobStage::Queued).map(|(role, _)| *role).collect()
    }

    /// Records whether the cluster has started a job. Returns false if the job is past that stage.
    pub fn set_started(&mut self, role: Role, has_started: bool) -> bool {
        let Some(job) = self.jobs.get_mut(&role) else { return false };
        let is_starting = matches!(job.stage, JobStage::Queued | JobStage::Started);
        if is_starting {
            job.stage = if has_started { JobStage::Started } else { JobStage::Queued };
        }
        is_starting
    }

    /// Uses up a job's ticket, and returns its role. Returns `None` if no job can use this ticket.
    pub fn redeem_ticket(&mut self, presented: &[u8]) -> Result<Option<Role>, Error> {
        let found = self.jobs.iter_mut().find(|(_, job)| tokens_match(presented, &job.ticket));
        let Some((role, job)) = found else { return Ok(None) };
        match job.stage {
            JobStage::Queued => Err(Error::JobNotStarted),
            JobStage::Started => {
                job.stage = JobStage::Admitted;
                Ok(Some(*role))
            }
            JobStage::Admitted | JobStage::Stopping => Ok(None),
        }
    }

    /// Records that a job has done some work. The first time, this ends its pool's back-off.
    pub fn mark_working(&mut self, role: Role) {
        if let Some(job) = self.jobs.get_mut(&role)
            && job.attempt.take().is_some()
            && let Some(pool) = self.pools.get_mut(&job.pool)
        {
            pool.reset_backoff();
        }
    }

    /// Records that the cluster has taken a job away, so that its end does not count against its pool.
    pub fn mark_preempted(&mut self, role: Role) {
        if let Some(job) = self.jobs.get_mut(&role) {
            job.attempt = None;
        }
    }

    /// Takes the means to stop a job, which `stop` then leaves running.
    pub fn take_stop(&mut self, role: Role) -> Option<oneshot::Sender<JobStop>> {
        self.jobs.get_mut(&role)?.stop.take()
    }

    /// Tells a job's provider to stop it. Returns its pool if that has now failed once too often.
    pub fn stop(
        &mut self,
        role: Role,
        stop: JobStop,
        verdict: JobVerdict,
        now: Instant,
    ) -> Option<ExhaustedPool<'_>> {
        let job = self.jobs.get_mut(&role)?;
        job.stage = JobStage::Stopping;
        job.stop.take()?.send(stop).ok();
        let key = job.pool.clone();
        let pool = self.pools.get_mut(&key)?;
        match (verdict, job.attempt) {
            (JobVerdict::Dismissed, _) => None,
            (JobVerdict::Worked, _) | (JobVerdict::FailedEarly(_), None) => {
                pool.reset_backoff();
                None
            }
            (JobVerdict::FailedEarly(reason), Some(attempt)) => {
                reason.clone_into(&mut pool.last_failure);
                if pool.failures > attempt {
                    // Another job of the same attempt has been counted already.
                    return None;
                }
                pool.retry_at = Some(now + FIRST_BACKOFF * (1 << pool.failures.min(MAX_DOUBLINGS)));
                pool.failures += 1;
                if pool.failures == self.max_retries + 1 { self.exhausted(&key) } else { None }
            }
        }
    }

    /// Forgets a job that has exited. `better_reason` replaces the reason that was known when it left the run.
    pub fn handle_exit(&mut self, role: Role, better_reason: Option<&str>) {
        if let Some(job) = self.jobs.remove(&role)
            && let Some(reason) = better_reason
            && let Some(pool) = self.pools.get_mut(&job.pool)
        {
            reason.clone_into(&mut pool.last_failure);
        }
    }
}

#[cfg(test)]
mod tests {
    use shoal_protocol::{ServerId, WorkerId};

    use super::*;

    const MAX_RETRIES: u32 = 5;

    fn pool() -> PoolKey {
        PoolKey::workers("process", Device::Cpu)
    }

    fn launcher() -> Launcher {
        Launcher::new(
            &[PoolSize { provider: "process".to_owned(), device: Device::Cpu, count: 8 }],
            MAX_RETRIES,
        )
    }

    fn start(launcher: &mut Launcher, id: u32) -> Role {
        let role = Role::Worker(WorkerId(id));
        launcher.start(role, &pool(), format!("ticket {id}"), true);
        role
    }

    /// Returns whether the pool is exhausted by this failure.
    fn fail(launcher: &mut Launcher, role: Role, now: Instant) -> bool {
        launcher.stop(role, JobStop::Kill, JobVerdict::FailedEarly("it crashed"), now).is_some()
    }

    #[test]
    fn failures_back_off_by_doubling_and_then_stop_until_a_user_steps_in() {
        let mut launcher = launcher();
        let mut now = Instant::now();
        for attempt in 0..MAX_RETRIES {
            let role = start(&mut launcher, attempt);
            assert!(!fail(&mut launcher, role, now) && !launcher.may_launch(&pool(), now));
            let retry = now + FIRST_BACKOFF * (1 << attempt);
            assert_eq!(launcher.next_retry(now), Some(retry));
            now = retry;
            assert!(launcher.may_launch(&pool(), now));
        }
        let last = start(&mut launcher, MAX_RETRIES);
        assert!(fail(&mut launcher, last, now));
        launcher.handle_exit(last, Some("exit status 3"));
        assert!(!launcher.may_launch(&pool(), now + Duration::from_secs(3600)));
        assert!(launcher.exhausted_worker_pool().unwrap().to_string().ends_with("the last: exit status 3"));

        launcher.reset_backoff();
        assert!(launcher.may_launch(&pool(), now) && launcher.exhausted_worker_pool().is_none());
    }

    #[test]
    fn jobs_that_fail_together_count_once_and_one_that_works_ends_the_back_off() {
        let mut launcher = launcher();
        let now = Instant::now();
        let roles: Vec<Role> = (0..8).map(|id| start(&mut launcher, id)).collect();
        assert!(roles[1..].iter().all(|role| !fail(&mut launcher, *role, now)));
        assert_eq!(launcher.next_retry(now), Some(now + FIRST_BACKOFF));
        launcher.mark_working(roles[0]);
        assert!(launcher.may_launch(&pool(), now) && launcher.last_worker_failure().is_none());
    }

    #[test]
    fn a_preempted_job_does_not_count_against_its_pool() {
        let mut launcher = launcher();
        let now = Instant::now();
        let role = start(&mut launcher, 1);
        launcher.mark_preempted(role);
        assert!(!fail(&mut launcher, role, now) && launcher.may_launch(&pool(), now));
    }

    #[test]
    fn failing_servers_do_not_hold_back_the_same_providers_workers() {
        let mut launcher = launcher();
        let now = Instant::now();
        let servers = PoolKey::servers("process");
        launcher.grow(&servers, 1);
        let role = Role::Server(ServerId(1));
        let mut stop = launcher.start(role, &servers, String::new(), true);
        fail(&mut launcher, role, now);
        assert_eq!(stop.try_recv(), Ok(JobStop::Kill));
        assert!(!launcher.may_launch(&servers, now) && launcher.may_launch(&pool(), now));
        assert_eq!(launcher.worker_pool_sizes().len(), 1);
    }

    #[test]
    fn a_ticket_works_once_and_only_while_its_job_is_started_and_wanted() {
        let mut launcher = launcher();
        let role = Role::Worker(WorkerId(1));
        launcher.start(role, &pool(), "ticket 1".to_owned(), false);
        assert!(matches!(launcher.redeem_ticket(b"ticket 1"), Err(Error::JobNotStarted)));
        assert_eq!(launcher.queued_jobs(), [role]);
        assert!(launcher.set_started(role, true));
        assert_eq!(launcher.redeem_ticket(b"ticket 9").unwrap(), None);
        assert_eq!(launcher.redeem_ticket(b"ticket 1").unwrap(), Some(role));
        assert!(!launcher.set_started(role, true));
        assert_eq!(launcher.redeem_ticket(b"ticket 1").unwrap(), None);

        let dismissed = start(&mut launcher, 2);
        launcher.stop(dismissed, JobStop::Kill, JobVerdict::Dismissed, Instant::now());
        assert_eq!(launcher.redeem_ticket(b"ticket 2").unwrap(), None);
    }
}
