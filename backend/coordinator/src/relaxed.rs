//! Training under `bounded` and `async`, where each member has a round of its own: one whole batch.
//!
//! A batch counts when it commits. Until then it may be out with several members, and the first wins.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use shoal_protocol::{Plan, Stamp, Summation, Task, WorkerId};

use crate::{Action, Coordinator, Eviction, Schedule, peer::Phase, roll::Roll};

const WHOLE: Summation = Summation { shards: 1, along_tree: false };

#[derive(Debug)]
pub(crate) struct Relaxed {
    flights: Roll<Flight>,
    /// The offsets of batches that were lost, refused or recalled.
    returned: BTreeSet<u64>,
    /// The first row of the epoch that has never been handed out.
    fresh: u64,
    /// Who sent a non-finite result, for the batch at this offset.
    suspects: BTreeMap<u64, WorkerId>,
    /// Who was given the latest batch. Turns go round, so that a paced run uses every member.
    latest: WorkerId,
}

#[derive(Debug)]
struct Flight {
    plan: Plan,
    opened: Instant,
    /// The stealing deadline. None once it has passed.
    due: Option<Instant>,
}

impl Relaxed {
    /// `done` rows of the epoch have been committed, and these batches were overtaken by some of them.
    pub fn new(schedule: &Schedule, done: u64, unfinished: &[u64]) -> Self {
        let overtaken: u64 =
            unfinished.iter().map(|offset| u64::from(schedule.training_batch(*offset, 1))).sum();
        Self {
            flights: Roll::new(),
            returned: unfinished.iter().copied().collect(),
            fresh: done + overtaken,
            suspects: BTreeMap::new(),
            latest: WorkerId(0),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.flights.rows().filter_map(|flight| flight.due).min()
    }

    /// It has a batch, and is not late with it.
    pub fn is_at_work(&self, worker: WorkerId) -> bool {
        self.flights.get(worker).is_some_and(|flight| flight.due.is_some())
    }

    fn prompt(&self) -> impl Iterator<Item = &Flight> {
        self.flights.rows().filter(|flight| flight.due.is_some())
    }
}

impl Coordinator {
    /// What a checkpoint needs beyond the position: the batches that were handed out and are not committed.
    pub fn unfinished(&self) -> Vec<u64> {
        let out = self.relaxed.flights.rows().map(|flight| flight.plan.offset);
        out.chain(self.relaxed.returned.iter().copied()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Gives a batch to each member that has none, as far as the bound and the pace allow.
    pub(crate) fn hand_out(&mut self, staleness: u64, now: Instant) {
        let staying = self.group.members().filter(|member| self.peers[*member].phase != Phase::Leaving);
        let prompt = staying.filter(|member| self.peers[*member].late_for.is_none());
        // Spares stay idle, unless members are late.
        let mut turns: Vec<WorkerId> = prompt.take(self.group.shards() as usize).collect();
        let (alone, first) =
            (turns.len() == 1, turns.partition_point(|member| *member <= self.relaxed.latest));
        turns.rotate_left(first);
        turns.retain(|member| self.relaxed.flights.get(*member).is_none());

        // With more batches out than this, some gradient would be certain to come too late.
        let room = staleness.saturating_add(1).saturating_sub(self.relaxed.prompt().count() as u64);
        let mut room = usize::try_from(room).unwrap_or(usize::MAX);
        let mut late = self.late_batches();
        for member in turns {
            let Some(offset) = self.next_batch(member, alone, &late).filter(|_| room > 0) else { continue };
            if !self.take_turn(now) {
                return;
            }
            self.fly(member, offset, now);
            late.remove(&offset);
            room -= 1;
        }
    }

    /// Those that may be stolen: they are out with late members alone.
    fn late_batches(&self) -> BTreeSet<u64> {
        let late = self.relaxed.flights.rows().filter(|flight| self.config.steals && flight.due.is_none());
        let mut offsets: BTreeSet<u64> = late.map(|flight| flight.plan.offset).collect();
        for flight in self.relaxed.prompt() {
            offsets.remove(&flight.plan.offset);
        }
        offsets
    }

    /// A returned batch, or else a fresh one. At the epoch's end, which is a barrier, a late member's.
    fn next_batch(&self, member: WorkerId, alone: bool, late: &BTreeSet<u64>) -> Option<u64> {
        let relaxed = &self.relaxed;
        let fresh = Some(relaxed.fresh).filter(|fresh| *fresh < self.config.schedule.rows);
        let mut batches = relaxed.returned.iter().copied().chain(fresh).chain(late.iter().copied());
        batches.find(|offset| alone || relaxed.suspects.get(offset) != Some(&member))
    }

    fn fly(&mut self, member: WorkerId, offset: u64, now: Instant) {
        let plan = self.open_training(offset, WHOLE);
        let due = Some(now + self.step_times.steal_after(&self.config.timers));
        self.relaxed.returned.remove(&offset);
        self.relaxed.fresh = self.relaxed.fresh.max(offset + u64::from(plan.rows));
        self.relaxed.flights.insert(member, Flight { plan, opened: now, due });
        self.relaxed.latest = member;
        self.assign(member, Task { plan, shards: WHOLE.root() }, now);
    }

    /// Takes its batch back, if it has one.
    pub(crate) fn recall(&mut self, worker: WorkerId) {
        if let Some(Flight { plan, .. }) = self.relaxed.flights.remove(worker) {
            self.relaxed.returned.insert(plan.offset);
            self.actions.push_back(Action::Close(plan.stamp));
        }
    }

    fn recall_where(&mut self, chosen: impl Fn(&Plan) -> bool) {
        let flights = self.relaxed.flights.iter().filter(|(_, flight)| chosen(&flight.plan));
        flights
            .map(|(worker, _)| worker)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|worker| self.recall(worker));
    }

    pub(crate) fn recall_all(&mut self) {
        self.recall_where(|_| true);
    }

    /// Commits the batch with this stamp, unless its gradient is too old.
    pub(crate) fn land(&mut self, stamp: Stamp, norm: f64, now: Instant) {
        let landed = self.relaxed.flights.iter().find(|(_, flight)| flight.plan.stamp == stamp);
        let Some((worker, &Flight { plan, opened, .. })) = landed else { return };
        self.step_times.stepped(now - opened);
        if Some(self.position.step.0 - plan.version.0) > self.config.schedule.sync.staleness() {
            return self.recall(worker);
        }
        self.relaxed.flights.remove(worker);
        self.commit(plan, norm);
        self.recall_where(|other| other.offset == plan.offset);
        self.relaxed.returned.remove(&plan.offset);
        if self.position.offset == 0 {
            self.relaxed.fresh = 0;
        }
        if let Some(suspect) = self.relaxed.suspects.remove(&plan.offset) {
            self.evict(suspect, Eviction::NonFinite(WHOLE.root()));
        }
    }

    /// `worker` sent something for `task` that is not finite. True if that is the second time for this batch.
    pub(crate) fn refuse_flight(&mut self, worker: WorkerId, task: Task) -> bool {
        let open = self.relaxed.flights.get(worker).is_some_and(|flight| flight.plan == task.plan);
        if open {
            self.recall(worker);
        }
        open && self.relaxed.suspects.insert(task.plan.offset, worker).is_some()
    }

    pub(crate) fn mark_late_flights(&mut self, now: Instant) {
        for (worker, flight) in self.relaxed.flights.iter_mut() {
            if flight.due.take_if(|due| *due <= now).is_some() {
                self.peers.get_mut(worker).expect("a member is a peer").late_for.get_or_insert_default();
            }
        }
    }
}
