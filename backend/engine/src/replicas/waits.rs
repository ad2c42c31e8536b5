//! Tells a replica that holds the group up because it is busy from one that is frozen or cut off.
//!
//! A replica's network thread answers a probe whatever its script is doing. The group waits for one that answers, up to a
//! long deadline, and soon goes on without one that does not.

use std::{
    collections::BTreeMap,
    mem,
    time::{Duration, Instant},
};

use shoal_protocol::WorkerId;

#[derive(Clone, Copy)]
pub struct Patience {
    /// The time that a replica has to answer a probe.
    pub for_answer: Duration,
    /// How long a replica may send nothing but such answers.
    pub for_progress: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Probe,
    GiveUp,
}

#[derive(Default)]
pub struct Waits {
    waits: BTreeMap<WorkerId, Wait>,
}

struct Wait {
    last_progress: Instant,
    next_check: Instant,
    has_open_probe: bool,
}

/// Most waits are short, so the first probe is sent only after this share of the time allowed for its answer.
const FIRST_PROBE_DIVISOR: u32 = 4;

impl Waits {
    pub fn deadline(&self) -> Option<Instant> {
        self.waits.values().map(|wait| wait.next_check).min()
    }

    pub fn handle_sign_of_life(&mut self, worker: WorkerId) {
        self.waits.entry(worker).and_modify(|wait| wait.has_open_probe = false);
    }

    pub fn handle_progress(&mut self, worker: WorkerId, now: Instant) {
        self.handle_sign_of_life(worker);
        self.waits.entry(worker).and_modify(|wait| wait.last_progress = now);
    }

    /// Takes the replicas that are awaited now, and returns the next thing to do about one of them.
    pub fn check(
        &mut self,
        awaited: impl Iterator<Item = (WorkerId, Patience)>,
        now: Instant,
    ) -> Option<(WorkerId, Verdict)> {
        let mut earlier = mem::take(&mut self.waits);
        let mut verdict = None;
        for (worker, patience) in awaited.collect::<BTreeMap<_, _>>() {
            let next_check = now + patience.for_answer / FIRST_PROBE_DIVISOR;
            let mut wait = earlier.remove(&worker).unwrap_or(Wait {
                last_progress: now,
                next_check,
                has_open_probe: false,
            });
            if verdict.is_none() && now >= wait.next_check {
                if wait.has_open_probe || now - wait.last_progress >= patience.for_progress {
                    verdict = Some((worker, Verdict::GiveUp));
                    continue;
                }
                wait.has_open_probe = true;
                wait.next_check = now + patience.for_answer;
                verdict = Some((worker, Verdict::Probe));
            }
            self.waits.insert(worker, wait);
        }
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const WORKER: WorkerId = WorkerId(1);

    /// Returns the time after which the group gives up on a replica.
    fn time_waited(answers_probes: bool) -> Duration {
        let patience = Patience { for_answer: 4 * SECOND, for_progress: 60 * SECOND };
        let start = Instant::now();
        let mut waits = Waits::default();
        loop {
            let now = waits.deadline().unwrap_or(start);
            match waits.check([(WORKER, patience)].into_iter(), now) {
                Some((_, Verdict::GiveUp)) => return now - start,
                Some((_, Verdict::Probe)) if answers_probes => waits.handle_sign_of_life(WORKER),
                _ => {}
            }
        }
    }

    #[test]
    fn a_silent_replica_is_given_up_after_one_probe_and_a_busy_one_at_the_deadline() {
        assert_eq!(time_waited(false), 5 * SECOND);
        assert_eq!(time_waited(true), 61 * SECOND);
    }
}
