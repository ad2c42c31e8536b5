//! One batch's work, from its plan to its commit: handing out shards, and handing them out again.

use std::time::{Duration, Instant};

use shoal_protocol::{Pass, Plan, ShardRange, Stamp, Summation, Task, WorkerId};

use crate::{Action, Commit, Config, Coordinator, Eviction, group::ranges, rates};

#[derive(Debug)]
pub(crate) struct Round {
    pub plan: Plan,
    opened: Instant,
    /// The stealing deadline, while someone has been asked for something since the last one passed.
    pub due: Option<Instant>,
    /// Shards that need a member to compute them.
    pub wanted: Vec<ShardRange>,
    /// Who sent a non-finite result, and for which shards.
    suspects: Vec<(WorkerId, ShardRange)>,
}

impl Coordinator {
    /// Every parameter server has had all that `worker` pushed for `task`, which kept it `busy` for this long.
    pub fn answered(&mut self, worker: WorkerId, task: Task, busy: Duration, now: Instant) {
        let owed = self.peers.get_mut(worker).is_some_and(|peer| peer.settle(task, busy, now));
        if let Some(round) = self.round.as_mut().filter(|round| owed && round.plan.stamp == task.plan.stamp) {
            round.wanted.retain(|wanted| !task.shards.contains(*wanted));
        }
        self.advance(now);
    }

    /// `worker` sent something for `task` that is not finite. Its other blocks may have been merged, so the
    /// whole round is done again.
    pub fn rejected(&mut self, worker: WorkerId, task: Task, now: Instant) {
        let repeats = match self.round.take_if(|round| round.plan.stamp == task.plan.stamp) {
            Some(Round { plan, mut suspects, .. }) => {
                let repeats = suspects.iter().any(|(_, before)| before.overlaps(task.shards));
                suspects.push((worker, task.shards));
                self.actions.push_back(Action::Close(plan.stamp));
                let plan = self.open(plan.pass, plan.offset, plan.rows, plan.summation);
                let wanted = vec![plan.summation.root()];
                self.round = Some(Round { plan, opened: now, due: None, wanted, suspects });
                repeats
            }
            None => self.refuse_flight(worker, task),
        };
        if repeats {
            self.halt();
            self.actions.push_back(Action::Diverged(task.plan, task.shards));
        }
        self.advance(now);
    }

    /// The parameter servers hold the sum over all shards of this round.
    /// The mean gradient's `norm` matters only to a run that clips.
    pub fn summed(&mut self, stamp: Stamp, norm: f64, now: Instant) {
        match self.round.take_if(|round| round.plan.stamp == stamp) {
            Some(Round { plan, opened, suspects, .. }) => {
                if plan.pass != Pass::Validate {
                    self.step_times.stepped(now - opened);
                }
                self.commit(plan, norm);
                suspects
                    .into_iter()
                    .for_each(|(worker, shards)| self.evict(worker, Eviction::NonFinite(shards)));
            }
            None => self.land(stamp, norm, now),
        }
        self.advance(now);
    }

    pub(crate) fn commit(&mut self, plan: Plan, norm: f64) {
        let (schedule, staleness) = (self.config.schedule, self.position.step.0 - plan.version.0);
        let others = u64::from(self.group.size().min(self.group.shards()).saturating_sub(1));
        let ahead = schedule.sync.staleness().map_or(0, |bound| bound.min(others));
        if plan.pass == Pass::Validate {
            self.validated = (plan.offset + u64::from(plan.rows)) % schedule.validation_rows;
            self.position.validation_due = self.validated > 0;
        } else {
            let ramp = rates::ramp(schedule.scaling, self.position, plan.summation.shards);
            self.position = schedule.after_step(self.position, plan.rows, ramp);
        }
        let (clip, world_size) = (self.config.server_optimizer.clip(|| norm), self.group.size());
        self.actions.push_back(Action::Commit(Commit {
            plan,
            staleness,
            ahead,
            clip,
            world_size,
            position: self.position,
        }));
    }

    fn open(&mut self, pass: Pass, offset: u64, rows: u32, summation: Summation) -> Plan {
        let Config { schedule, optimizer, .. } = self.config;
        let ramp = rates::ramp(schedule.scaling, self.position, summation.shards);
        let lr = rates::rate(&optimizer, &schedule, self.position, ramp);
        self.stamp.round += 1;
        let plan = Plan { stamp: self.stamp, version: self.position.step, pass, offset, rows, summation, lr };
        self.actions.push_back(Action::Open(plan));
        plan
    }

    pub(crate) fn open_training(&mut self, offset: u64, summation: Summation) -> Plan {
        let rows = self.config.schedule.training_batch(offset, summation.shards);
        self.open(Pass::Train { epoch: self.position.epoch }, offset, rows, summation)
    }

    pub(crate) fn open_round(&mut self, now: Instant) {
        let summation = Summation { shards: self.group.shards(), ..self.config.summation };
        let plan = match self.position.validation_due {
            true => self.open(
                Pass::Validate,
                self.validated,
                self.config.schedule.validation_batch(self.validated),
                summation,
            ),
            false => self.open_training(self.position.offset, summation),
        };
        let balances = self.config.balances && plan.pass != Pass::Validate;
        if balances {
            self.rebalance(plan, now);
        }
        let shares = self.group.shares(|member| self.peers[member].late_for.is_none());
        let wanted = if shares.is_empty() { vec![summation.root()] } else { Vec::new() };
        self.round = Some(Round { plan, opened: now, due: None, wanted, suspects: Vec::new() });
        self.share(ranges(&shares), now);
        if balances {
            self.probe_spares(plan, &shares, now);
        }
    }

    pub(crate) fn assign(&mut self, member: WorkerId, task: Task, now: Instant) {
        if self.peers.get_mut(member).expect("a member is a peer").assign(task, now) {
            self.actions.push_back(Action::Assign(member, task));
        }
    }

    fn share(&mut self, parts: impl Iterator<Item = (WorkerId, ShardRange)>, now: Instant) {
        let due = now + self.step_times.steal_after(&self.config.timers);
        for (member, shards) in parts.filter(|(_, shards)| !shards.is_empty()) {
            let Some(round) = &mut self.round else { return };
            round.due = Some(due);
            let task = Task { plan: round.plan, shards };
            self.assign(member, task, now);
        }
    }

    /// Gives the wanted shards to members that are neither late nor under suspicion.
    pub(crate) fn reassign(&mut self, now: Instant) {
        let Some(round) = self.round.as_ref().filter(|round| !round.wanted.is_empty()) else { return };
        let suspect = |member: WorkerId| round.suspects.iter().any(|(suspect, _)| *suspect == member);
        let mut helpers: Vec<WorkerId> =
            self.group.members().filter(|member| self.peers[*member].late_for.is_none()).collect();
        if !self.group.members().all(suspect) {
            helpers.retain(|helper| !suspect(*helper));
        }
        if helpers.is_empty() {
            return;
        }
        // Spares and members that have finished come first.
        helpers.sort_by_key(|helper| self.peers[*helper].owes_anything());
        while let Some(shards) = self.round.as_mut().and_then(|round| round.wanted.pop()) {
            // Off the tree, sums can be matched only if a range is never cut again.
            let ways =
                if self.config.summation.along_tree { helpers.len().min(shards.len() as usize) } else { 1 };
            self.share((0..ways).map(|index| (helpers[index], shards.part(ways, index))), now);
            helpers.rotate_left(ways);
        }
    }

    /// Past the stealing deadline, marks whoever still owes anything as late.
    pub(crate) fn steal(&mut self, now: Instant) {
        let Some(round) = &mut self.round else { return };
        if round.due.take_if(|due| *due <= now).is_some() {
            for (_, peer) in self.peers.iter_mut().filter(|(_, peer)| peer.owes_anything()) {
                peer.late_for.get_or_insert_default();
                if self.config.steals {
                    round.wanted.extend(peer.give_away(round.plan.stamp));
                }
            }
        }
    }
}
