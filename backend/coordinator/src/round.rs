//! One batch's work, from its plan to its commit: handing out shards, and handing them out again.

use std::time::Instant;

use shoal_protocol::{Pass, Plan, ShardRange, Stamp, Task, WorkerId};

use crate::{Action, Commit, Coordinator, Eviction};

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
    /// `worker` sent finite pieces for `task`, which the parameter server holds unless they were late.
    pub fn answered(&mut self, worker: WorkerId, task: Task, now: Instant) {
        if let Some(round) = self.settle(worker, task) {
            round.wanted.retain(|wanted| !task.shards.contains(*wanted));
        }
        self.advance(now);
    }

    /// `worker` sent something for `task` that is not finite, and none of it was merged.
    pub fn rejected(&mut self, worker: WorkerId, task: Task, now: Instant) {
        if let Some(round) = self.settle(worker, task) {
            // A member that was asked for more before it fell under suspicion is no second opinion.
            let repeats = |&(earlier, shards): &(WorkerId, ShardRange)| {
                shards.overlaps(task.shards) && (earlier != worker || shards.contains(task.shards))
            };
            if round.suspects.iter().any(repeats) {
                self.actions.push_back(Action::Diverged(task.plan, task.shards));
                (self.round, self.diverged) = (None, true);
                return;
            }
            round.suspects.push((worker, task.shards));
            round.wanted.push(task.shards);
        }
        self.advance(now);
    }

    /// The open round, if `worker` owed this task to it.
    fn settle(&mut self, worker: WorkerId, task: Task) -> Option<&mut Round> {
        let owed = self.peers.get_mut(&worker)?.settle(task);
        self.round.as_mut().filter(|round| owed && round.plan.stamp == task.plan.stamp)
    }

    /// The parameter server holds the sum over all shards of this round.
    pub fn summed(&mut self, stamp: Stamp, now: Instant) {
        let Some(Round { plan, opened, suspects, .. }) =
            self.round.take_if(|round| round.plan.stamp == stamp)
        else {
            return;
        };
        match plan.pass {
            Pass::Train { .. } => {
                self.position = self.config.schedule.after_step(self.position, plan.rows);
                self.step_times.stepped(now - opened);
            }
            Pass::Validate => {
                self.validated = (plan.offset + u64::from(plan.rows)) % self.config.schedule.validation_rows;
                self.position.validation_due = self.validated > 0;
            }
        }
        let (lr, world_size) = (self.group.scaled_lr(), self.group.size());
        self.actions.push_back(Action::Commit(Commit { plan, lr, world_size, position: self.position }));
        for (worker, shards) in suspects {
            self.evict(worker, Eviction::NonFinite(shards));
        }
        self.advance(now);
    }

    pub(crate) fn open_round(&mut self, now: Instant) {
        let (schedule, position) = (self.config.schedule, self.position);
        let (pass, offset, rows) = match position.validation_due {
            true => (Pass::Validate, self.validated, schedule.validation_rows),
            false => (Pass::Train { epoch: position.epoch }, position.offset, schedule.rows),
        };
        self.stamp.round += 1;
        let plan = Plan {
            stamp: self.stamp,
            version: position.step,
            pass,
            offset,
            rows: schedule.batch(offset, rows),
        };
        self.actions.push_back(Action::Open(plan));

        let (root, members) = (self.config.summation.root(), self.prompt_members());
        let wanted = if members.is_empty() { vec![root] } else { Vec::new() };
        self.round = Some(Round { plan, opened: now, due: None, wanted, suspects: Vec::new() });
        self.share(root, &members, now);
    }

    fn prompt_members(&self) -> Vec<WorkerId> {
        self.group.members().filter(|member| self.peers[member].late_for.is_none()).collect()
    }

    fn share(&mut self, shards: ShardRange, members: &[WorkerId], now: Instant) {
        let Some(round) = &mut self.round else { return };
        for (index, member) in members.iter().enumerate().take(shards.len() as usize) {
            let task = Task { plan: round.plan, shards: shards.part(members.len(), index) };
            self.peers.get_mut(member).expect("a member is a peer").assign(task);
            self.actions.push_back(Action::Assign(*member, task));
        }
        if !members.is_empty() {
            round.due = Some(now + self.step_times.steal_after(&self.config.timers));
        }
    }

    /// Gives the wanted shards to members that are neither late nor under suspicion.
    pub(crate) fn reassign(&mut self, now: Instant) {
        let Some(round) = self.round.as_ref().filter(|round| !round.wanted.is_empty()) else { return };
        let suspect = |member: WorkerId| round.suspects.iter().any(|(suspect, _)| *suspect == member);
        let mut helpers = self.prompt_members();
        if !self.group.members().all(suspect) {
            helpers.retain(|helper| !suspect(*helper));
        }
        if helpers.is_empty() {
            return;
        }
        // Spares and members that have finished come first.
        helpers.sort_by_key(|helper| self.peers[helper].owes_anything());
        while let Some(shards) = self.round.as_mut().and_then(|round| round.wanted.pop()) {
            // Off the tree, sums can be matched only if a range is never cut again.
            let ways =
                if self.config.summation.along_tree { helpers.len().min(shards.len() as usize) } else { 1 };
            self.share(shards, &helpers[..ways], now);
            helpers.rotate_left(ways);
        }
    }

    /// Past the stealing deadline, marks whoever still owes anything as late.
    pub(crate) fn steal(&mut self, now: Instant) {
        let Some(round) = &mut self.round else { return };
        if round.due.take_if(|due| *due <= now).is_some() {
            for peer in self.peers.values_mut().filter(|peer| peer.owes_anything()) {
                peer.late_for.get_or_insert_default();
                round.wanted.extend(peer.give_away(round.plan.stamp));
            }
        }
    }
}
