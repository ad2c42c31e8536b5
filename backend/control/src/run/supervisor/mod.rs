//! Keeps a run supplied with workers and parameter servers, and tells the engine what becomes of them.
//!
//! The `Supervisor` joins four parts, which do no I/O apart from sending on links:
//!
//! - `launcher.rs` knows how many of each are wanted, their jobs, and when to back off.
//! - `workers.rs` and `param_servers.rs` know who is there, and hold their links.
//! - `resources.rs` holds the run's share of what all runs use.
//!
//! This file has what is the same for both roles. `resizing.rs`, `worker_events.rs` and `server_events.rs` have the rest.

mod departure;
mod fused;
mod launcher;
mod param_servers;
mod resizing;
mod resources;
mod server_events;
mod worker_events;
mod workers;

use std::{collections::BTreeSet, mem, sync::Arc, time::Instant};

use departure::DrainReason;
pub use departure::{Departure, truncated};
use launcher::{ExhaustedPool, JobVerdict, Launcher, PoolKey};
use param_servers::{ParamServers, ServerSource};
use resources::Resources;
use shoal_protocol::{
    Admission, Event, NoticeKind, Role, Run, RunState, ServerId, Step, WorkerId, WorkerState,
};
use shoal_store::RunIntent;
use tokio_util::sync::CancellationToken;
use workers::Workers;

use super::{
    claims::claim,
    inbox::Input,
    job::{JobExit, JobProgress, JobStop},
    live_run::LiveRun,
    provider::{Launch, ProviderRegistry},
};
use crate::{
    Error,
    resources::{Claim, Lease, Shortage},
};

pub struct Supervisor {
    providers: Arc<ProviderRegistry>,
    launcher: Launcher,
    workers: Workers,
    servers: ParamServers,
    fused_trainer: fused::FusedTrainerLink,
    resources: Resources,
    /// Whether a place may have become vacant, or a launch possible, since vacancies were last filled.
    is_vacancy_check_due: bool,
    is_paused: bool,
}

/// What the run's status needs to know about its workers and servers.
pub struct Availability<'a> {
    pub shortage: Option<&'a Shortage>,
    pub workers: Outlook<'a>,
    pub servers: Outlook<'a>,
    /// A server that has missed two heartbeats.
    pub silent_server: Option<ServerId>,
    /// Why the last worker failed, if none of its pool has worked since.
    pub last_worker_failure: Option<&'a str>,
}

/// Whether a run that lacks workers, or servers, will get more.
pub enum Outlook<'a> {
    Starting,
    /// None is on its way, and only a user can start one.
    NeedsUser,
    GaveUp(ExhaustedPool<'a>),
}

/// Returns the command line with which a user starts a worker for this run by hand.
pub fn join_command(run: &Run) -> String {
    if run.spec.is_external() {
        format!("SHOAL_URL=URL SHOAL_RUN={} python SCRIPT", run.id)
    } else {
        format!("shoal worker --join URL --run {}", run.id)
    }
}

impl Supervisor {
    pub fn new(
        run: &LiveRun,
        providers: Arc<ProviderRegistry>,
        last_worker: WorkerId,
        last_server: ServerId,
    ) -> Self {
        let spec = run.spec();
        let mut launcher = Launcher::new(&run.recorder.intent().pools, spec.parallel.fault_tolerance.retries);
        let servers = ParamServers::new(&spec.param_servers, last_server);
        if let ServerSource::Launched(pool) = servers.source() {
            launcher.grow(pool, spec.param_servers.count);
        }
        let view = run.recorder.run();
        let is_paused = view.state == RunState::Paused || view.pause_at_step == Some(Step(0));
        let claim =
            Claim { is_paused, ..claim(view, &run.plan, &providers, &launcher.worker_pool_sizes(), 0) };
        let machine = run.context.resources.clone();
        let inbox = run.handle.inbox().clone();
        let wake = Box::new(move || inbox.send(Input::ShareChanged));
        let lease = Lease::new(machine.scheduler.clone(), run.handle.key(), view.id.clone(), claim, wake);
        Self {
            is_paused,
            providers,
            launcher,
            workers: Workers::new(last_worker),
            servers,
            resources: Resources::new(machine, lease),
            fused_trainer: fused::FusedTrainerLink::default(),
            is_vacancy_check_due: true,
        }
    }

    /// Records how many workers are wanted, so that it still holds after a restart.
    pub fn write_intent(&self, intent: &mut RunIntent) {
        intent.pools = self.launcher.worker_pool_sizes();
    }

    pub fn request_vacancy_check(&mut self) {
        self.is_vacancy_check_due = true;
    }

    pub fn is_vacancy_check_due(&self) -> bool {
        self.is_vacancy_check_due
    }

    /// Returns whether the check is due, and marks it as done.
    pub fn take_vacancy_check(&mut self) -> bool {
        mem::take(&mut self.is_vacancy_check_due)
    }

    /// Returns the pool of each wanted worker that does not exist, or is leaving.
    fn vacancies(&self) -> impl Iterator<Item = PoolKey> {
        self.launcher.worker_pools().flat_map(|(pool, desired)| {
            (self.workers.staying().filter(|worker| pool.has(worker)).count()..desired as usize)
                .map(|_| pool.clone())
        })
    }

    /// Returns the size that the group is heading for.
    fn target_size(&self) -> u32 {
        (self.workers.staying().count() + self.vacancies().count()) as u32
    }

    /// Returns the number of workers that are wanted on the server's machine.
    pub fn local_workers(&self) -> u32 {
        let local = self.launcher.worker_pools().filter(|(pool, _)| self.providers.is_local(&pool.provider));
        local.map(|(_, desired)| desired).sum()
    }

    /// Whether the run has enough workers for a step, or will have without a user's help.
    pub fn expects_workers(&self, run: &LiveRun) -> bool {
        self.target_size() >= run.spec().workers.min.max(1)
            && self.launcher.exhausted_worker_pool().is_none()
            && self.shortage().is_none()
    }

    /// Whether every slot has a server, or will have without a user's help.
    pub fn expects_servers(&self) -> bool {
        self.servers.empty_slot().is_none() || matches!(self.server_outlook(), Outlook::Starting)
    }

    /// Returns a warning for each pool that launches nothing more.
    pub fn describe_exhausted_pools(&self) -> BTreeSet<String> {
        self.launcher.exhausted_pools().map(|pool| pool.to_string()).collect()
    }

    pub fn has_given_up_on_workers(&self) -> bool {
        self.launcher.exhausted_worker_pool().is_some()
    }

    /// Returns why the run does not have even its minimum.
    pub fn shortage(&self) -> Option<&Shortage> {
        self.resources.shortage()
    }

    pub fn availability(&self, run: &LiveRun) -> Availability<'_> {
        let has_pending = || self.workers.views().any(|worker| worker.state == WorkerState::Pending);
        let workers = match self.launcher.exhausted_worker_pool() {
            Some(pool) => Outlook::GaveUp(pool),
            None if has_pending() || self.vacancies().next().is_some() => Outlook::Starting,
            None => Outlook::NeedsUser,
        };
        Availability {
            shortage: self.shortage(),
            workers,
            servers: self.server_outlook(),
            silent_server: self.servers.silent_for_more_than(2 * run.plan.tuning.timers.heartbeat),
            last_worker_failure: self.launcher.last_worker_failure(),
        }
    }

    fn server_outlook(&self) -> Outlook<'_> {
        match self.servers.source() {
            ServerSource::Embedded => Outlook::Starting,
            ServerSource::Manual => Outlook::NeedsUser,
            ServerSource::Launched(pool) => {
                self.launcher.exhausted(pool).map_or(Outlook::Starting, Outlook::GaveUp)
            }
        }
    }

    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        self.launcher.next_retry(now)
    }

    /// Call this when a user has stepped in. Every pool may then launch again at once, even one that had given up.
    pub fn reset_backoff(&mut self) {
        self.launcher.reset_backoff();
    }

    /// Takes the run's lease, for weights that outlast the run.
    pub fn take_lease(&mut self) -> Option<Lease> {
        self.resources.take_lease()
    }

    /// Has the pool's provider start a worker or a server, and report its exit to the run.
    fn start_job(&mut self, run: &LiveRun, role: Role, pool: &PoolKey) {
        let ticket = run.context.keys.launch_ticket(run.recorder.run(), run.handle.start_incarnation(), role);
        let stop = self.launcher.start(role, pool, ticket.clone(), self.providers.is_local(&pool.provider));
        let launch = Launch { run: run.handle.clone(), role, device: pool.device, ticket, stop };
        let job = self.providers.get(&pool.provider).map(|provider| provider.run(launch));
        let inbox = run.handle.inbox().clone();
        run.context.tasks.spawn(async move {
            let exit = match job {
                Some(job) => job.await,
                // A run that was resumed may name a provider that is no longer configured.
                None => "this server has no such provider".to_owned().into(),
            };
            inbox.send(Input::JobExited(role, JobExit { reason: truncated(exit.reason), ..exit }));
        });
    }

    /// Stops a job, and warns if its pool has now failed too often.
    fn stop_job(&mut self, run: &mut LiveRun, role: Role, stop: JobStop, verdict: JobVerdict) {
        self.is_vacancy_check_due = true;
        if let Some(pool) = self.launcher.stop(role, stop, verdict, run.now) {
            run.recorder.warn(NoticeKind::LaunchesFailed, pool.to_string());
        }
    }

    pub fn handle_job_progress(&mut self, run: &mut LiveRun, role: Role, progress: JobProgress) {
        let (has_started, reason) = match progress {
            JobProgress::Queued(reason) => (false, truncated(reason)),
            JobProgress::Started(reason) => (true, truncated(reason)),
            JobProgress::Expiring(reason) => {
                return match role {
                    Role::Worker(worker) => self.drain_worker(run, worker, DrainReason::JobExpiring(reason)),
                    Role::Server(server) => self.drain_server(run, server, DrainReason::JobExpiring(reason)),
                };
            }
        };
        if !self.launcher.set_started(role, has_started) {
            return;
        }
        let event = match role {
            Role::Worker(worker) => {
                self.workers.set_state(worker, WorkerState::Pending, Some(reason)).map(Event::Worker)
            }
            Role::Server(server) => self.servers.set_reason(server, reason).map(Event::ParamServer),
        };
        if let Some(event) = event {
            run.recorder.record_event(event);
        }
    }

    pub fn redeem_ticket(&mut self, run: &LiveRun, ticket: &[u8]) -> Result<Option<Admission>, Error> {
        let Some(role) = self.launcher.redeem_ticket(ticket)? else { return Ok(None) };
        let (Role::Worker(WorkerId(id)) | Role::Server(ServerId(id))) = role;
        Ok(Some(Admission { id, ticket: run.context.keys.run_ticket(run.recorder.run(), None) }))
    }

    pub fn link_closed(&self, role: Role) -> Option<CancellationToken> {
        match role {
            Role::Worker(worker) => self.workers.link(worker).map(|link| link.closed()),
            Role::Server(server) => self.servers.link(server).map(|link| link.closed()),
        }
    }

    pub fn handle_heartbeat(&mut self, run: &mut LiveRun, from: Role, is_transferring: bool) {
        match from {
            Role::Worker(worker) if is_transferring => run.engine.handle_transfer(worker),
            Role::Worker(worker) => run.engine.handle_heartbeat(worker),
            Role::Server(server) => self.servers.handle_heartbeat(server),
        }
    }

    /// Call this once for each heartbeat interval. The engine evicts silent workers, and this evicts silent servers.
    pub fn check_health(&mut self, run: &mut LiveRun) {
        // A job that waits in a cluster's queue is not late.
        for role in self.launcher.queued_jobs() {
            self.handle_heartbeat(run, role, false);
        }
        // A worker whose bytes are arriving is alive, even if its heartbeats wait behind them.
        self.workers.take_transferring().for_each(|worker| run.engine.handle_transfer(worker));
        for (server, reason) in self.servers.check_silence(&run.plan.tuning.timers) {
            self.lose_server(run, server, Departure::Evicted(reason));
        }
    }

    /// Ends every worker and server of a run that is over. The engine is not told, since it has halted.
    pub fn dismiss_all(&mut self, run: &mut LiveRun, departure: &Departure) {
        for worker in self.workers.views().map(|worker| worker.id).collect::<Vec<_>>() {
            self.end_worker(run, worker, departure.clone());
        }
        for server in self.servers(&run.engine) {
            self.end_server(run, server.id, departure);
        }
    }
}
