//! Decides what the group does next, in each phase.
//!
//! Each `advance_*` method makes at most one change, and returns whether it has. The engine carries out the coordinator's
//! actions before it advances again, so that every replica is sent its messages in the order of the loop.

use std::{
    cmp::Reverse,
    time::{Duration, Instant},
};

use shoal_coordinator::Activity;
use shoal_protocol::{EdgeReport, Point, ToReplica, WorkerId};

use super::{
    Phase, ReplicaEngine, StepInProgress,
    roster::Arrival,
    state_sync::{Party, StateSync},
    waits::{Patience, Verdict},
};
use crate::ReplicaOutput;

impl ReplicaEngine {
    pub(super) fn advance(&mut self, now: Instant) -> bool {
        self.deadline = None;
        let mut awaited = Vec::new();
        let has_changed = self.elect_main()
            || self.ensure_working_member(now)
            || match self.phase {
                Phase::Vacant { .. } => self.advance_vacant(&mut awaited, now),
                Phase::Edge => self.advance_edge(&mut awaited, now),
                Phase::Syncing(_) => self.advance_sync(&mut awaited, now),
                Phase::Step(_) => self.advance_step(&mut awaited, now),
                Phase::AfterLoop => self.advance_after_loop(&mut awaited, now),
                Phase::Finished => false,
            };
        has_changed || self.wait_for(&awaited, now)
    }

    pub(super) fn elect_main(&mut self) -> bool {
        let elected = self.roster.successor().filter(|_| !matches!(self.phase, Phase::Finished));
        elected.inspect(|main| self.set_main(Some(*main))).is_some()
    }

    fn set_main(&mut self, main: Option<WorkerId>) {
        let changes =
            self.roster.main().map(|old| (old, false)).into_iter().chain(main.map(|new| (new, true)));
        for (worker, is_main) in changes {
            self.send(worker, ToReplica::Main { is_main });
            self.output(ReplicaOutput::Main { worker, is_main });
        }
        self.roster.set_main(main);
    }

    /// If every member has yet to rehearse, there is nobody to compare them with, so one of them sets the standard.
    fn ensure_working_member(&mut self, now: Instant) -> bool {
        // Main is preferred, so the choice waits until every receiver has the state.
        if matches!(self.phase, Phase::Syncing(_)) || self.roster.working().next().is_some() {
            return false;
        }
        let first = self.roster.members().min_by_key(|member| Some(*member) != self.roster.main());
        first.inspect(|member| self.mark_rehearsed(*member, now)).is_some()
    }

    /// Makes a member of a replica that holds the state of the current step.
    pub(super) fn admit(&mut self, worker: WorkerId, now: Instant) {
        let is_rehearsed = self.roster.admit(worker, self.position().step);
        self.coordinator.set_excused(worker, !is_rehearsed, now);
        self.coordinator.admit(worker, now);
        if !self.topology.are_beside_server(&[worker]) {
            self.coordinator.forget_step_times();
        }
    }

    /// Returns the waiting replicas that the group has a place for, main first.
    fn joiners(&self) -> Vec<WorkerId> {
        let mut waiting: Vec<WorkerId> = self.roster.waiting().collect();
        waiting.sort_by_key(|worker| Some(*worker) != self.roster.main());
        let (mut returning, new): (Vec<_>, Vec<_>) =
            waiting.into_iter().partition(|worker| self.coordinator.is_member(*worker));
        returning.extend(new.into_iter().take(self.coordinator.free_places()));
        returning
    }

    /// Takes the state from the replica that is furthest, or else from the store.
    fn advance_vacant(&mut self, awaited: &mut Vec<WorkerId>, now: Instant) -> bool {
        if let Some(reason) = self.failure.clone() {
            self.phase = Phase::Finished;
            self.output(ReplicaOutput::Failed(reason));
            return true;
        }
        if self.release_non_member() {
            return true;
        }
        let joiners = self.joiners();
        if !self.has_model || self.is_halted || joiners.is_empty() {
            return false;
        }
        if let Some(main) = self.roster.main().filter(|main| self.roster.is_outside(*main)) {
            awaited.push(main);
            return false;
        }
        let mut holders: Vec<_> =
            joiners.iter().filter_map(|id| Some((*id, self.roster.held_state(*id)?))).collect();
        if let Phase::Vacant { survivors: Some((expected, until)) } = self.phase
            && holders.len() < expected as usize
            && now < until
            // A script that hosts the server has died with it, and is here again already.
            && self.roster.host().is_none()
        {
            self.deadline = Some(until);
            return false;
        }
        holders.sort_by_key(|(_, request)| Reverse((request.held, request.is_over, request.was_main)));
        let adopted =
            holders.into_iter().find(|(_, request)| self.progress.adopt(request, &mut self.outputs));
        let adopted = adopted.map(|(holder, _)| holder);
        self.progress.rewind_unless_reproducible(&mut self.outputs);
        self.coordinator.set_position(self.position());
        match adopted {
            Some(holder) => {
                self.phase = Phase::Edge;
                self.admit(holder, now);
            }
            None => self.begin_sync(vec![Party::Store], joiners.into_iter().map(Party::Worker).collect()),
        }
        true
    }

    /// A replica that holds no state has no step to finish before it leaves.
    fn release_non_member(&mut self) -> bool {
        let leaving = self.roster.draining().find(|worker| !self.roster.is_member(*worker));
        leaving.inspect(|worker| self.coordinator.release(*worker)).is_some()
    }

    fn advance_edge(&mut self, awaited: &mut Vec<WorkerId>, now: Instant) -> bool {
        let is_safe = self.progress.is_saved() || self.progress.has_given_up_saving();
        if let Some((worker, reason)) = self.roster.resigning() {
            if is_safe {
                self.expel(worker, reason, now);
            } else {
                self.begin_sync(vec![Party::Worker(worker)], vec![Party::Store]);
            }
            return true;
        }
        if self.failure.is_some() {
            awaited.extend(self.roster.members());
            return self.vacate_if_empty(now);
        }
        if self.release_non_member() {
            return true;
        }
        let draining: Vec<WorkerId> = self.roster.draining().collect();
        let has_stayer = self.roster.members().any(|member| !draining.contains(&member));
        let step = self.position().step;
        if let Some(worker) = draining.iter().find(|worker| self.roster.is_at_edge(**worker, step))
            && (has_stayer || is_safe)
        {
            self.coordinator.release(*worker);
            return true;
        }

        let is_over = self.progress.is_over();
        let must_save = !is_safe && (self.progress.wants_save() || !has_stayer);
        let joiners = if self.is_halted || is_over { Vec::new() } else { self.joiners() };
        if must_save || self.suspects_drift || !joiners.is_empty() {
            let receivers = joiners.into_iter().map(Party::Worker).chain(must_save.then_some(Party::Store));
            self.begin_sync(self.roster.members().map(Party::Worker).collect(), receivers.collect());
            return true;
        }
        if self.progress.finish_saves() {
            self.output(ReplicaOutput::SavesOver);
            return true;
        }
        if !draining.is_empty() {
            awaited.extend(draining);
            return false;
        }
        if is_over {
            self.phase = Phase::AfterLoop;
            self.announce(ToReplica::End);
            return true;
        }
        if self.is_halted || self.coordinator.activity() != Activity::Running {
            return false;
        }
        let members: Vec<WorkerId> = self.roster.members().collect();
        self.deadline =
            self.topology.hold_step(&members, self.config.timers.heartbeat, &mut self.outputs, now);
        if self.deadline.is_some() || !self.coordinator.try_begin_step(now) {
            return false;
        }
        let next = Point { step: step.next(), passes: 0 };
        self.phase = Phase::Step(StepInProgress { started: now, next });
        self.announce(ToReplica::Go { step: next.step, members: members.len() as u32 });
        true
    }

    fn begin_sync(&mut self, holders: Vec<Party>, receivers: Vec<Party>) {
        for receiver in &receivers {
            if let Party::Worker(worker) = receiver {
                self.roster.mark_receiving(*worker);
            }
        }
        self.last_audit += 1;
        let header = self.progress.header().clone();
        let sync = StateSync::begin(self.last_audit, header, holders, receivers, &mut self.outputs);
        self.phase = Phase::Syncing(Box::new(sync));
    }

    fn advance_sync(&mut self, awaited: &mut Vec<WorkerId>, now: Instant) -> bool {
        let Phase::Syncing(sync) = &mut self.phase else { return false };
        if let Some(drifted) = sync.compare(self.roster.main()) {
            self.suspects_drift = false;
            for (worker, difference) in drifted {
                self.mend(worker, &difference, now);
            }
            return true;
        }
        if sync.start_transfers(&mut self.outputs, now) {
            return true;
        }
        if !sync.is_over() {
            awaited.extend(sync.awaited());
            return false;
        }
        let has_members = self.roster.members().next().is_some();
        self.phase = if has_members { Phase::Edge } else { Phase::Vacant { survivors: None } };
        true
    }

    /// A member that has drifted is sent the group's state. The second time, it is expelled.
    fn mend(&mut self, worker: WorkerId, difference: &str, now: Instant) {
        let step = self.position().step;
        let finding = format!("differed from the group's in {difference} after step {step}");
        if self.roster.record_drift(worker) > 1 {
            let remedy = "outside a pass, every worker must change `state` in the same way";
            self.warn(
                format!("worker {worker} was expelled, since its state again {finding}; {remedy}"),
                true,
            );
            self.expel(worker, format!("its state again {finding}; {remedy}"), now);
        } else {
            self.warn(format!("the state of worker {worker} {finding}, and was replaced"), true);
            self.roster.mark_receiving(worker);
            self.coordinator.set_excused(worker, true, now);
        }
    }

    fn advance_step(&mut self, awaited: &mut Vec<WorkerId>, now: Instant) -> bool {
        if self.passes.is_open() {
            return self.advance_pass(awaited, now);
        }
        match self.next_arrival(awaited) {
            None => false,
            Some(Arrival::Pass(point, shape)) => {
                awaited.extend(self.roster.behind(self.passes.oldest_queued()));
                if !awaited.is_empty() {
                    return false;
                }
                self.announce(ToReplica::Open { point, shape: shape.clone() });
                self.passes.open(point, shape);
                true
            }
            Some(Arrival::Edge(report)) => {
                self.end_step(report, now);
                true
            }
        }
    }

    fn advance_pass(&mut self, awaited: &mut Vec<WorkerId>, now: Instant) -> bool {
        if let Some(spare) = self.passes.take_spare() {
            self.send(spare, ToReplica::Spare);
            return true;
        }
        // Even a member that holds the whole sum may still owe others a part of it.
        awaited.extend(self.passes.peer_sum().into_iter().flat_map(|sum| sum.members()));
        let members: Vec<WorkerId> = self.roster.members().collect();
        let group = (&members[..], self.position().epoch);
        let patience = self.config.timers.eviction + self.coordinator.late_after();
        self.passes.advance(
            group,
            &mut self.topology,
            &mut self.coordinator,
            patience,
            &mut self.outputs,
            now,
        )
    }

    /// Returns what main does at the next point. The group waits for main, since a script may log only there.
    fn next_arrival(&self, awaited: &mut Vec<WorkerId>) -> Option<Arrival> {
        let Phase::Step(step) = &self.phase else { return None };
        let leader = self.roster.working().min_by_key(|member| Some(*member) != self.roster.main())?;
        let arrival = self.roster.arrival_at(leader, step.next).cloned();
        if arrival.is_none()
            && self.roster.members().any(|member| self.roster.arrival_at(member, step.next).is_some())
        {
            awaited.push(leader);
        }
        arrival
    }

    fn end_step(&mut self, EdgeReport { point, outcome, digest, is_last }: EdgeReport, now: Instant) {
        if let Phase::Step(step) = &self.phase {
            self.coordinator.record_step_time(now - step.started);
            self.topology.record_step(now - step.started);
        }
        self.phase = Phase::Edge;
        self.announce(ToReplica::StepEnded { point, digest });
        let world_size = self.roster.members().count() as u32;
        self.progress.end_step(outcome, is_last, world_size, &mut self.outputs, now);
        self.coordinator.set_position(self.position());
        self.exceptions.retain(|(raised_at, _)| raised_at.step > point.step);
    }

    /// The run finishes when main has. If a script hosts the server, it becomes the last main, since no other outlives it.
    fn advance_after_loop(&mut self, awaited: &mut Vec<WorkerId>, now: Instant) -> bool {
        if let Some(worker) = self.roster.draining().next() {
            self.coordinator.release(worker);
            return true;
        }
        let step = self.position().step;
        let has_final_state = |worker: &WorkerId| {
            self.roster
                .held_state(*worker)
                .is_some_and(|request| request.is_over && request.held == Some(step))
        };
        if let Some(worker) = self.joiners().into_iter().find(has_final_state) {
            self.admit(worker, now);
            self.send(worker, ToReplica::End);
            return true;
        }
        let Some(main) = self.roster.main().filter(|main| self.roster.is_member(*main)) else {
            let oldest = self.roster.members().next();
            self.set_main(oldest);
            return true;
        };
        let last_main = self.roster.host().filter(|host| self.roster.is_member(*host)).unwrap_or(main);
        let unfinished = [main, last_main].into_iter().filter(|worker| !self.roster.has_finished(*worker));
        awaited.extend(unfinished);
        if !awaited.is_empty() {
            // Nobody is kept waiting until some member has finished.
            awaited.retain(|_| self.roster.members().any(|member| self.roster.has_finished(member)));
            return false;
        }
        if last_main != main {
            self.set_main(Some(last_main));
        }
        self.phase = Phase::Finished;
        true
    }

    /// Probes the replicas that hold the group up, and goes on without one that is silent or takes too long.
    fn wait_for(&mut self, awaited: &[WorkerId], now: Instant) -> bool {
        let timers = self.config.timers;
        let is_summing = self.passes.is_open();
        let are_links_busy = is_summing || matches!(self.phase, Phase::Syncing(_));
        let late_after = self.coordinator.late_after();
        let main = self.roster.main();
        // The only holder of the state is worth waiting for, until the coordinator evicts it.
        let expendable = awaited.iter().filter(|worker| !self.roster.members().eq([**worker]));
        // A probe may wait behind a transfer's bytes, and main should not change because of one slow answer.
        let patience = |worker: WorkerId| Patience {
            for_answer: if are_links_busy || Some(worker) == main {
                late_after + timers.heartbeat
            } else {
                late_after
            },
            // A member that has answered waits only for the sum, which has a deadline of its own.
            for_progress: match (is_summing, self.coordinator.has_tasks(worker)) {
                (true, true) => timers.answer + late_after,
                (true, false) => Duration::MAX,
                (false, _) => timers.answer,
            },
        };
        match self.waits.check(expendable.map(|worker| (*worker, patience(*worker))), now) {
            Some((worker, Verdict::Probe)) => self.send(worker, ToReplica::Probe),
            Some((worker, Verdict::GiveUp)) => self.detach(worker, now),
            None => return false,
        }
        true
    }

    fn detach(&mut self, worker: WorkerId, now: Instant) {
        if self.roster.main() == Some(worker) {
            self.set_main(None);
        }
        if self.roster.detach(worker) {
            self.send(worker, ToReplica::Detached);
            self.coordinator.set_excused(worker, true, now);
            self.leave_sync(worker, now);
        }
    }
}
