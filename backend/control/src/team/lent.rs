//! The workers that are lent to the server, and the provider `shared`, which has an idle one join a run.

use std::{
    collections::BTreeMap,
    io,
    pin::Pin,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use shoal_protocol::{
    Device, LendHello, LendWelcome, LentWorkEnded, LentWorker, Role, RunId, Time, ToLentWorker, TokenName,
    WorkerId,
};
use shoal_wire::lending::welcome_and_exchange;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{Notify, mpsc, oneshot},
    time::{sleep, timeout},
};

use crate::{
    Error, JobExit, JobProgress, JobStop, Launch, Provider,
    resources::{Resource, Scheduler},
    run::truncated,
};

const MAX_LENT_WORKERS: usize = 4096;
/// How long a worker that is no longer wanted has to leave its run, before it is told to abort.
const EXIT_GRACE: Duration = Duration::from_secs(3);
/// A worker that has failed gets no work for this long, doubled for each further failure in a row.
const FIRST_BACKOFF: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct LentWorkers(Arc<Shared>);

struct Shared {
    scheduler: Arc<Scheduler>,
    timers: LendWelcome,
    state: Mutex<State>,
    became_idle: Notify,
}

#[derive(Default)]
struct State {
    last_id: u64,
    workers: BTreeMap<u64, Lent>,
}

struct Lent {
    view: LentWorker,
    orders: mpsc::UnboundedSender<ToLentWorker>,
    /// While it works for a run, this takes the reason for the end of that.
    on_end: Option<oneshot::Sender<String>>,
    idle_since: Instant,
    failures: u32,
    is_backing_off: bool,
}

/// A worker is lent for as long as this lives.
struct Registration<'a>(&'a LentWorkers, u64);

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        let Self(lent, id) = self;
        let mut state = lent.0.state.lock();
        if let Some(Lent { view, .. }) = state.workers.remove(id) {
            tracing::info!(id, host = ?view.host, "a lent worker has left");
            lent.report_capacity(&state, view.device);
        }
    }
}

impl LentWorkers {
    pub(crate) fn new(scheduler: Arc<Scheduler>, timers: LendWelcome) -> Self {
        Self(Arc::new(Shared { scheduler, timers, state: Mutex::default(), became_idle: Notify::new() }))
    }

    pub fn list(&self) -> Vec<LentWorker> {
        self.0.state.lock().workers.values().map(|lent| lent.view.clone()).collect()
    }

    pub fn check_room(&self) -> Result<(), Error> {
        let is_full = self.0.state.lock().workers.len() >= MAX_LENT_WORKERS;
        if is_full { Err(Error::TooManyLentWorkers(MAX_LENT_WORKERS)) } else { Ok(()) }
    }

    /// Lends the worker at the other end of `socket` until that closes or falls silent.
    pub async fn serve(
        &self,
        LendHello { host, pid, device, .. }: LendHello,
        owner: TokenName,
        socket: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let (orders, outgoing) = mpsc::unbounded_channel();
        let registration = {
            let mut state = self.0.state.lock();
            state.last_id += 1;
            let (id, host, created_at) = (state.last_id, truncated(host), Time::now());
            tracing::info!(id, ?host, token = ?owner.as_str(), "a worker is lent");
            let view = LentWorker {
                id,
                host,
                pid,
                device,
                owner,
                created_at,
                run: None,
                worker: None,
                failure: None,
            };
            state.workers.insert(
                id,
                Lent {
                    view,
                    orders,
                    on_end: None,
                    idle_since: Instant::now(),
                    failures: 0,
                    is_backing_off: false,
                },
            );
            self.report_capacity(&state, device);
            self.0.scheduler.announce_opening();
            Registration(self, id)
        };
        self.0.became_idle.notify_waiters();
        let on_end = |ended| self.set_idle(registration.1, ended);
        welcome_and_exchange(socket, self.0.timers, outgoing, on_end).await
    }

    fn report_capacity(&self, state: &State, device: Device) {
        let count =
            state.workers.values().filter(|lent| lent.view.device == device && !lent.is_backing_off).count();
        self.0.scheduler.set_capacity(Resource::Lent(device), count as u64);
    }

    fn set_idle(&self, id: u64, LentWorkEnded { reason, has_failed }: LentWorkEnded) {
        let mut state = self.0.state.lock();
        let Some(lent) = state.workers.get_mut(&id) else { return };
        let Some(on_end) = lent.on_end.take() else { return };
        let reason = truncated(reason);
        lent.view = LentWorker {
            run: None,
            worker: None,
            failure: has_failed.then(|| reason.clone()),
            ..lent.view.clone()
        };
        lent.idle_since = Instant::now();
        lent.is_backing_off = has_failed;
        lent.failures = if has_failed { lent.failures + 1 } else { 0 };
        if has_failed {
            let backoff =
                FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(lent.failures - 1)).min(MAX_BACKOFF);
            tracing::warn!(id, host = ?lent.view.host, ?reason, "a lent worker has failed, and gets no work for {backoff:?}");
            tokio::spawn(self.clone().end_backoff(id, backoff));
        }
        let device = lent.view.device;
        self.report_capacity(&state, device);
        on_end.send(reason).ok();
        self.0.became_idle.notify_waiters();
    }

    async fn end_backoff(self, id: u64, after: Duration) {
        sleep(after).await;
        let mut state = self.0.state.lock();
        let Some(lent) = state.workers.get_mut(&id) else { return };
        lent.is_backing_off = false;
        let device = lent.view.device;
        self.report_capacity(&state, device);
        self.0.became_idle.notify_waiters();
    }

    /// Gives the job to the worker that has failed least, and then has been idle longest.
    async fn assign(&self, run: &RunId, worker: WorkerId, device: Device) -> oneshot::Receiver<String> {
        loop {
            let became_idle = self.0.became_idle.notified();
            {
                let mut state = self.0.state.lock();
                let idle = state.workers.values_mut().filter(|lent| {
                    lent.view.device == device && lent.on_end.is_none() && !lent.is_backing_off
                });
                if let Some(lent) = idle.min_by_key(|lent| (lent.failures, lent.idle_since)) {
                    let (on_end, ended) = oneshot::channel();
                    lent.on_end = Some(on_end);
                    lent.view.run = Some(run.clone());
                    lent.view.worker = Some(worker);
                    lent.orders.send(ToLentWorker::Join(run.clone(), worker)).ok();
                    return ended;
                }
            }
            became_idle.await;
        }
    }

    fn abort(&self, run: &RunId, worker: WorkerId) {
        let state = self.0.state.lock();
        let has_job = |lent: &&Lent| lent.view.run.as_ref() == Some(run) && lent.view.worker == Some(worker);
        state.workers.values().filter(has_job).for_each(|lent| drop(lent.orders.send(ToLentWorker::Abort)));
    }

    /// Returns why the job has ended.
    async fn run_job(self, Launch { run, role, device, mut stop, .. }: Launch) -> String {
        let Role::Worker(worker) = role else { return "a lent machine can only be a worker".to_owned() };
        run.report_progress(role, JobProgress::Queued("it waits for a lent worker to be free".to_owned()));
        let mut ended = tokio::select! {
            biased;
            _ = &mut stop => return "it was no longer wanted".to_owned(),
            ended = self.assign(run.id(), worker, device) => ended,
        };
        run.report_progress(role, JobProgress::Started("a lent worker is joining".to_owned()));
        let outcome = tokio::select! {
            outcome = &mut ended => Ok(outcome),
            how = stop => timeout(if how == Ok(JobStop::Kill) { Duration::ZERO } else { EXIT_GRACE }, ended).await,
        };
        match outcome {
            Ok(reason) => reason.unwrap_or_else(|_| MACHINE_LEFT.to_owned()),
            Err(_) => {
                self.abort(run.id(), worker);
                "it was taken out of the run".to_owned()
            }
        }
    }
}

const MACHINE_LEFT: &str = "its machine has left the server";

impl Provider for LentWorkers {
    fn run(&self, launch: Launch) -> Pin<Box<dyn Future<Output = JobExit> + Send>> {
        let job = self.clone().run_job(launch);
        Box::pin(async {
            let reason = job.await;
            JobExit { was_preempted: reason == MACHINE_LEFT, reason }
        })
    }

    fn is_local(&self) -> bool {
        false
    }

    fn starts_servers(&self) -> bool {
        false
    }

    fn is_listed(&self) -> bool {
        !self.0.state.lock().workers.is_empty()
    }
}
