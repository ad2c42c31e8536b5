//! The ways in which a worker ends: what it is told, what is recorded, and what its pool learns.

use std::time::Duration;

use shoal_coordinator::Eviction;
use shoal_protocol::{Cause, Event, MANUAL, Role, Time, ToWorker, WorkerId, WorkerState};

use super::{driver::Driver, roster::Entry};
use crate::{Exit, Stop};

/// A member that lasts this long has proved its pool, even if it was given no work.
pub const PROBATION: Duration = Duration::from_secs(10);

pub const SIGNALLED: &str = "it was told to stop by a signal";

pub enum Departure {
    /// After a drain, whose reason it shows already.
    Released,
    Killed,
    Evicted(Eviction),
    Disconnected,
    Failed(String),
    RunEnded(String),
    ServerClosing,
}

impl Driver<'_> {
    pub fn drain(&mut self, worker: WorkerId, reason: &str) {
        if self.roster.get(&worker).is_some_and(|entry| entry.view.state != WorkerState::Leaving) {
            self.show(worker, WorkerState::Leaving, Some(reason));
            self.engine.coordinator.drain(worker, self.now);
        }
    }

    /// Ends a worker that the coordinator does not yet know to be gone.
    pub fn lose(&mut self, worker: WorkerId, how: Departure) {
        let cause = if let Departure::Killed = how { Cause::Leave } else { Cause::Failure };
        self.engine.lost(worker, cause, self.now);
        self.part(worker, how);
    }

    pub fn part(&mut self, worker: WorkerId, how: Departure) {
        let Some(mut entry) = self.roster.remove(&worker) else { return };
        self.launches.remove(&Role::Worker(worker));
        self.raised.remove(&worker);
        let (state, reason, stop) = match &how {
            Departure::Released => {
                (WorkerState::Removed, entry.view.reason.take().unwrap_or_default(), Stop::Expect)
            }
            // The dashboard tells a kill from a drain by these words.
            Departure::Killed => (WorkerState::Removed, "it was killed on request".to_owned(), Stop::Kill),
            Departure::RunEnded(reason) => (WorkerState::Removed, reason.clone(), Stop::Expect),
            Departure::ServerClosing => {
                (WorkerState::Removed, "the server shut down".to_owned(), Stop::Expect)
            }
            Departure::Evicted(why) => (WorkerState::Failed, format!("evicted: {why}"), Stop::Kill),
            Departure::Disconnected => {
                (WorkerState::Failed, "its connection closed".to_owned(), Stop::Expect)
            }
            Departure::Failed(reason) => (WorkerState::Failed, reason.clone(), Stop::Expect),
        };
        // A worker that is started by hand and told nothing tries to join again.
        let last_word = match &how {
            Departure::Evicted(Eviction::NonFinite(_)) => Some(ToWorker::Expelled { reason: reason.clone() }),
            Departure::ServerClosing if entry.stop.is_none() => None,
            _ => (state == WorkerState::Removed).then(|| ToWorker::Goodbye { reason: reason.clone() }),
        };
        // One that never connected cannot be told anything.
        let stop = if entry.link.is_some() { stop } else { Stop::Kill };
        if let Some(((outlet, _), word)) = entry.link.take().zip(last_word) {
            outlet.send(word.into());
        }
        if let Some(stopper) = entry.stop.take() {
            stopper.send(stop).ok();
        }

        if let Departure::Evicted(why @ Eviction::NonFinite(_)) = how {
            self.recorder.warn(format!("worker {worker} was evicted: {why}"));
        }
        if state == WorkerState::Failed {
            self.count_failure(&entry, &reason, matches!(how, Departure::Failed(_)));
        }
        (entry.view.state, entry.view.reason) = (state, Some(reason));
        (entry.view.partition, entry.seats, entry.view.ended_at) = (None, Vec::new(), Some(Time::now()));
        entry.end_unexplained = matches!(how, Departure::Disconnected);
        self.recorder.event(entry.sample());
        self.recorder.event(Event::Worker(entry.view.clone()));
        entry.take_log().into_iter().for_each(|log| self.recorder.record(log));
        if entry.view.provider != MANUAL {
            self.exiting.insert(worker, entry);
        }
    }

    /// One that `gave_up` by itself without doing any good counts, however long that took it.
    fn count_failure(&mut self, entry: &Entry, reason: &str, gave_up: bool) {
        let pool = entry.pool();
        self.pools.explain_failure(&pool, reason);
        match entry
            .unproven
            .filter(|_| gave_up || entry.admitted.is_none_or(|since| self.now - since < PROBATION))
        {
            Some(generation) if self.pools.failed(&pool, generation, self.now) => {
                self.pools.given_up("workers").into_iter().for_each(|why| self.recorder.warn(why));
            }
            Some(_) => {}
            None => self.pools.proved(&pool),
        }
    }

    /// The provider knows more than the link did: an exit status, a signal, or a cluster's reason.
    pub fn exited(&mut self, worker: WorkerId, Exit { how, taken }: Exit) {
        if let Some(entry) = self.roster.get_mut(&worker).filter(|_| taken) {
            entry.unproven = None;
        }
        if self.roster.get(&worker).is_some_and(|entry| entry.view.state != WorkerState::Leaving) {
            self.lose(worker, Departure::Failed(how.clone()));
        } else if self.roster.contains_key(&worker) {
            self.lose(worker, Departure::Disconnected);
        }
        let Some(mut entry) = self.exiting.remove(&worker) else { return };
        if entry.end_unexplained || (taken && entry.view.reason.as_deref() == Some(SIGNALLED)) {
            self.pools.explain_failure(&entry.pool(), &how);
            entry.view.reason = Some(how);
            self.recorder.event(Event::Worker(entry.view.clone()));
        }
        entry.take_log().into_iter().for_each(|log| self.recorder.record(log));
    }
}
