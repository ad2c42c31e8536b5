//! What every cluster's provider does: submit a job, follow it by one poll for all, and leave none behind.

use std::{
    collections::{HashMap, HashSet},
    pin::Pin,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use shoal_control::{Exit, Launch, Progress, Provider, Stop};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

use crate::{Home, config::Table, job::Job};

/// For any one request to an engine.
const PATIENCE: Duration = Duration::from_secs(60);
/// For the cancellation that a shutdown waits for. The poll repeats it.
const PARTING: Duration = Duration::from_secs(5);
/// How long a job that was told to go may take, beyond a poll, to be seen ended.
const GRACE: Duration = Duration::from_secs(8);
/// Between two polls that only look for jobs left behind, while the engine is down.
const SEARCH: Duration = Duration::from_secs(30);
const QUEUE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const DRAIN_BEFORE: Duration = Duration::from_secs(60);

/// An error is the engine's reason, in words for a worker's row.
pub trait Engine: Send + Sync + 'static {
    const NAME: &str;
    const POLL: Duration;

    /// Gives the id that the job is cancelled by.
    fn submit(&self, job: &Job) -> impl Future<Output = Result<String, String>> + Send;
    /// At least every job of this server that has not ended, and those that have just ended.
    fn list(&self) -> impl Future<Output = Result<Vec<Sighting>, String>> + Send;
    fn cancel(&self, id: &str) -> impl Future<Output = Result<(), String>> + Send;
}

pub struct Sighting {
    pub name: String,
    pub id: String,
    pub state: State,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Queued(String),
    Running { time_left: Option<Duration> },
    Ended(Exit),
}

/// What the latest poll said of a job.
type News = Result<State, String>;

struct Watched {
    news: watch::Sender<Option<News>>,
    /// A poll that began earlier cannot know of the job.
    submitted: Option<Instant>,
}

pub struct Cluster<E>(Arc<Shared<E>>);

struct Shared<E> {
    engine: E,
    /// Begins the name of each job of this provider of this server.
    tag: String,
    table: Table,
    home: Arc<Home>,
    jobs: Mutex<HashMap<String, Watched>>,
    changed: Notify,
}

async fn patiently<T>(name: &str, request: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    timeout(PATIENCE, request)
        .await
        .unwrap_or_else(|_| Err(format!("{name} did not answer within {PATIENCE:?}")))
}

impl<E: Engine> Cluster<E> {
    pub fn start(engine: E, tag: String, table: Table, home: Arc<Home>) -> Arc<Self> {
        let shared =
            Arc::new(Shared { engine, tag, table, home, jobs: Mutex::default(), changed: Notify::new() });
        tokio::spawn(shared.clone().keep_polling());
        Arc::new(Self(shared))
    }
}

impl<E: Engine> Provider for Cluster<E> {
    fn run(&self, launch: Launch) -> Pin<Box<dyn Future<Output = Exit> + Send>> {
        let shared = self.0.clone();
        Box::pin(async move {
            let job = Job::new(&shared.tag, &shared.table, &shared.home, &launch);
            let (news, heard) = watch::channel(None);
            shared.jobs.lock().insert(job.name.clone(), Watched { news, submitted: None });
            let exit = shared.see_through(&job, launch, heard).await.unwrap_or_else(Exit::from);
            // If the engine has it after all, the poll now cancels it.
            shared.jobs.lock().remove(&job.name);
            shared.changed.notify_one();
            exit
        })
    }

    fn is_local(&self) -> bool {
        false
    }

    fn has_command(&self) -> bool {
        self.0.table.command.is_some()
    }
}

impl<E: Engine> Shared<E> {
    fn interval(&self) -> Duration {
        self.table.poll.unwrap_or(E::POLL)
    }

    /// Rests only when no job is watched, and none that nobody watches is alive.
    async fn keep_polling(self: Arc<Self>) {
        let mut cancelled = HashSet::new();
        loop {
            let strays = self.poll(&mut cancelled).await;
            let is_idle = self.jobs.lock().is_empty();
            sleep(self.interval()).await;
            match strays {
                Ok(0) if is_idle => self.changed.notified().await,
                Err(_) if is_idle => drop(timeout(SEARCH, self.changed.notified()).await),
                _ => {}
            }
        }
    }

    /// Tells each watched job its state, cancels this provider's other jobs, and counts those.
    /// Each is cancelled once while it is queued, which Ray only notes, and once while it runs.
    async fn poll(&self, cancelled: &mut HashSet<(String, bool)>) -> Result<usize, String> {
        let (began, listed) = (Instant::now(), patiently(E::NAME, self.engine.list()).await);
        let mut found = listed.map(|all| {
            let own = all.into_iter().filter(|job| job.name.starts_with(&self.tag));
            own.map(|Sighting { name, id, state }| (name, (id, state))).collect::<HashMap<_, _>>()
        });
        for (name, Watched { news, submitted }) in self.jobs.lock().iter() {
            let state = match found.as_mut().map(|found| found.remove(name)) {
                Ok(Some((_, state))) => Ok(state),
                _ if submitted.is_none_or(|submitted| submitted >= began) => continue,
                Ok(None) => Ok(State::Ended(format!("{} no longer knows its job", E::NAME).into())),
                Err(why) => Err(why.clone()),
            };
            news.send_replace(Some(state));
        }
        let live = found?.into_values().filter(|(_, state)| !matches!(state, State::Ended(_)));
        let strays: HashSet<_> = live.map(|(id, state)| (id, matches!(state, State::Queued(_)))).collect();
        cancelled.retain(|stray| strays.contains(stray));
        for stray @ (id, _) in &(&strays - cancelled) {
            match patiently(E::NAME, self.engine.cancel(id)).await {
                Ok(()) => drop(cancelled.insert(stray.clone())),
                Err(why) => tracing::warn!("cannot cancel the job {id}, which no run wants: {why}"),
            }
        }
        Ok(strays.len())
    }

    async fn see_through(
        &self,
        job: &Job,
        Launch { run, role, mut stop, .. }: Launch,
        heard: watch::Receiver<Option<News>>,
    ) -> Result<Exit, String> {
        let unwanted = || format!("its {} job was cancelled, as it did not end by itself", E::NAME);
        run.report(role, Progress::Queued(format!("it is being submitted to {}", E::NAME)));
        let id = tokio::select! {
            id = patiently(E::NAME, self.engine.submit(job)) => id?,
            _ = &mut stop => return Err(unwanted()),
        };
        self.jobs.lock().entry(job.name.clone()).and_modify(|job| job.submitted = Some(Instant::now()));
        self.changed.notify_one();

        let overdue = async {
            if stop.await != Ok(Stop::Kill) {
                sleep(GRACE + self.interval()).await;
            }
        };
        let outcome = tokio::select! {
            outcome = self.follow(&id, heard, |progress| run.report(role, progress)) => outcome,
            () = overdue => Err(unwanted()),
        };
        if outcome.is_err() {
            timeout(PARTING, self.engine.cancel(&id)).await.ok();
        }
        outcome
    }

    /// An error leaves the job alive.
    async fn follow(
        &self,
        id: &str,
        mut heard: watch::Receiver<Option<News>>,
        report: impl Fn(Progress),
    ) -> Result<Exit, String> {
        let (submitted, patience) = (Instant::now(), self.table.queue_timeout.unwrap_or(QUEUE_TIMEOUT));
        let (mut shown, mut started, mut margin) = (None, false, None);
        loop {
            heard.changed().await.map_err(|error| error.to_string())?;
            let progress = match heard.borrow_and_update().clone() {
                Some(Ok(State::Ended(exit))) => return Ok(exit),
                Some(Ok(State::Running { time_left })) => {
                    // Half of a short job's time at most, or it would never work.
                    let most = self.table.drain_before.unwrap_or(DRAIN_BEFORE) + self.interval();
                    (started, margin) = (true, margin.or(time_left.map(|left| most.min(left / 2))));
                    match time_left.zip(margin).is_some_and(|(left, margin)| left <= margin) {
                        true => Progress::Expiring(format!("{} job {id} is near its time limit", E::NAME)),
                        false => Progress::Started(format!("{} has started its job, {id}", E::NAME)),
                    }
                }
                Some(Ok(State::Queued(why)) | Err(why)) if !started => match submitted.elapsed() < patience {
                    true => Progress::Queued(why),
                    false => {
                        return Err(format!("it did not start within {patience:?} (queue_timeout): {why}"));
                    }
                },
                // Its link tells whether it lives.
                _ => continue,
            };
            if shown.replace(progress.clone()).as_ref() != Some(&progress) {
                report(progress);
            }
        }
    }
}
