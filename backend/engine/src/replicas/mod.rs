//! The engine of a script's run, whose workers are replicas. The script's loop decides what is computed, and this engine
//! keeps the replicas in step, divides each pass among them, and moves the state to those that lack it.
//!
//! `shoal_protocol::replica` has the messages. This file has the engine's state and its controls, `messages.rs` takes what
//! replicas say, and `phases.rs` decides what happens next. The other modules are parts of the state:
//!
//! | part | what it knows |
//! |---|---|
//! | `roster.rs` | each replica's standing and place in the loop, and which one is main |
//! | `passes.rs` | the open pass, its tasks, and the server's slices |
//! | `round.rs`, `peer_sum.rs` | the answers to one attempt at that pass, and how far the peers are with its sum |
//! | `topology/` | the links between the replicas, and whether they or the server sum a pass |
//! | `progress.rs` | the run's position, its history and validations, and what the store has |
//! | `state_sync.rs` | the comparison of the members' states, and the transfers that follow it |
//! | `waits.rs` | whom the group is waiting for, and whether they are alive |
//!
//! The caller has a *store*, which keeps the saved state. It takes part in transfers with a replica's messages.

mod messages;
mod passes;
mod peer_sum;
mod phases;
mod progress;
mod roster;
mod round;
mod state_sync;
mod topology;
mod waits;

use std::{collections::VecDeque, mem, time::Instant};

use passes::Passes;
use progress::Progress;
use roster::Roster;
use shoal_coordinator::{Action, Activity, Coordinator, CoordinatorConfig, WaitReason};
use shoal_protocol::{
    Cause, GroupSnapshot, Incarnation, ParamServerAddress, PeerOrder, Point, RequestId, ServerStats,
    ToReplica, ToWorker, TrainingPosition, Validation, WorkerId,
};
use state_sync::StateSync;
use topology::TopologyPlanner;
use waits::Waits;

use crate::{
    Divergence, EngineConfig, EngineOutput, EngineStatus, PeerStatus, ReplicaConfig, ReplicaOutput,
    ResumePoint, RewindReason,
};

type Outputs = VecDeque<EngineOutput>;

fn send_peer_order(worker: WorkerId, order: PeerOrder, outputs: &mut Outputs) {
    outputs.push_back(EngineOutput::ToWorker(worker, ToWorker::Peers(order).into()));
}

pub struct ReplicaEngine {
    pub(crate) coordinator: Coordinator,
    config: CoordinatorConfig,
    phase: Phase,
    roster: Roster,
    passes: Passes,
    topology: TopologyPlanner,
    progress: Progress,
    waits: Waits,
    /// Whether a script has supplied the run's first state and its settings.
    has_model: bool,
    is_halted: bool,
    /// Why the run fails, once its members have resigned.
    failure: Option<String>,
    /// Where scripts have raised exceptions in steps that are not done: each point, with the shard if there is one.
    exceptions: Vec<(Point, Option<u32>)>,
    /// Whether a member's digest has differed since the states were last compared.
    suspects_drift: bool,
    last_audit: u64,
    /// When the current phase must be looked at again, although nothing has arrived.
    deadline: Option<Instant>,
    outputs: Outputs,
}

enum Phase {
    /// No member holds the state. Replicas that may still hold it are awaited until the given time.
    Vacant {
        survivors: Option<(u32, Instant)>,
    },
    /// The members are between two steps, or on their way there.
    Edge,
    /// The members wait between two steps while states are compared and moved.
    Syncing(Box<StateSync>),
    Step(StepInProgress),
    /// The loop is over and its state is saved. The members are running the rest of their `with` blocks.
    AfterLoop,
    /// Main has come to the end of its block, or the run has failed.
    Finished,
}

struct StepInProgress {
    started: Instant,
    /// The point that the group comes to next.
    next: Point,
}

impl ReplicaEngine {
    pub fn new(config: EngineConfig, script: ReplicaConfig, start: ResumePoint, now: Instant) -> Self {
        let ReplicaConfig { saved, monitor, survivors } = script;
        let has_model = saved.is_some();
        let saved = saved.unwrap_or_default();
        let settings = config.coordinator;
        let mut engine = Self {
            coordinator: Coordinator::new(settings, start.group_version, saved.position, &[], now),
            config: settings,
            phase: Phase::Vacant { survivors: Some((survivors, now + settings.timers.eviction)) },
            roster: Roster::default(),
            topology: TopologyPlanner::new(config.topology, config.machine, config.slices.block_codec()),
            passes: Passes::new(config.slices, config.remote_servers),
            progress: Progress::new(
                settings.schedule,
                monitor,
                saved,
                start.history,
                config.is_reproducible,
                now,
            ),
            waits: Waits::default(),
            has_model,
            is_halted: false,
            failure: None,
            exceptions: Vec::new(),
            suspects_drift: false,
            last_audit: 0,
            deadline: None,
            outputs: VecDeque::new(),
        };
        engine.passes.report_server_count(&mut engine.coordinator, now);
        engine
    }

    /// Takes the settings that the first script has supplied. The replicas that have connected stay.
    pub fn supply_model(&mut self, config: EngineConfig, script: ReplicaConfig, now: Instant) {
        let supplied = Self::new(config, script, ResumePoint::default(), now);
        self.coordinator.supply_settings(supplied.config, now);
        self.coordinator.set_position(supplied.position());
        self.config = supplied.config;
        self.progress = supplied.progress;
        self.passes = supplied.passes;
        self.roster
            .all()
            .for_each(|worker| self.passes.add_worker(worker, self.config.incarnation, &mut self.outputs));
        self.has_model = true;
    }

    pub(crate) fn poll_output(&mut self, now: Instant) -> Option<EngineOutput> {
        while self.outputs.is_empty() {
            if let Some(action) = self.coordinator.poll_action() {
                self.carry_out(action, now);
            } else if !self.passes.poll_embedded(&mut self.coordinator, &mut self.outputs, now)
                && !self.advance(now)
            {
                break;
            }
        }
        self.outputs.pop_front()
    }

    fn carry_out(&mut self, action: Action, now: Instant) {
        match action {
            Action::Open(plan) => {
                let Self { passes, roster, topology, coordinator, outputs, .. } = self;
                passes.open_round(plan, roster.members().collect(), topology, coordinator, outputs, now);
            }
            Action::Close(round_id) => self.passes.close_round(round_id, &mut self.outputs),
            Action::Assign(worker, task) => self.passes.assign(worker, task, &mut self.outputs, now),
            Action::Commit(commit) => {
                if let Some(message) = self.passes.commit(commit.plan.round_id, &mut self.outputs, now) {
                    self.announce(message);
                    for warning in self.topology.take_warnings(|worker| self.roster.is_member(worker)) {
                        self.warn(warning, false);
                    }
                    if let Phase::Step(step) = &mut self.phase {
                        step.next.passes += 1;
                    }
                }
            }
            Action::FetchWeights => unreachable!("a script's steps are never fused"),
            Action::Snapshot(snapshot) => {
                // During a replay the coordinator's step is behind the history's, which must never seem to go back.
                let step = self.progress.status().last_recorded_step;
                let scaled_lr = if snapshot.members.is_empty() { 0.0 } else { self.progress.last_lr() };
                self.outputs.push_back(EngineOutput::Snapshot(GroupSnapshot { step, scaled_lr, ..snapshot }));
            }
            Action::Released(worker) => {
                self.outputs.push_back(EngineOutput::Released(worker));
                self.forget_worker(worker, now);
            }
            Action::Evicted(worker, reason) => {
                self.outputs.push_back(EngineOutput::Evicted(worker, reason));
                self.forget_worker(worker, now);
            }
            Action::Diverged(plan, shards) => {
                self.begin_failing(
                    Divergence::Gradient { step: plan.version.next(), shards }.to_string(),
                    true,
                );
            }
        }
    }

    pub(crate) fn poll_timeout(&self) -> Instant {
        [self.deadline, self.waits.deadline()]
            .into_iter()
            .flatten()
            .fold(self.coordinator.poll_timeout(), Instant::min)
    }

    pub(crate) fn status(&self) -> EngineStatus {
        self.progress.status()
    }

    pub(crate) fn position(&self) -> TrainingPosition {
        self.progress.header().position
    }

    pub(crate) fn activity(&self) -> Activity {
        let group = self.coordinator.activity();
        match (&self.phase, group) {
            _ if self.is_halted => Activity::Finished,
            // A failing run is not finished until it has said why.
            _ if self.failure.is_some() => Activity::Running,
            (Phase::Finished, _) => Activity::Finished,
            (Phase::Vacant { .. }, Activity::Running) => {
                Activity::Waiting(WaitReason::TooFew { have: 0, need: 1 })
            }
            (Phase::Vacant { .. }, Activity::Held) if self.progress.is_over() => {
                Activity::Waiting(WaitReason::TooFew { have: 0, need: 1 })
            }
            (Phase::Vacant { .. }, _) => group,
            _ if self.progress.is_over() => Activity::Running,
            // A step that has begun is finished by whoever is left.
            (Phase::Step(_), Activity::Waiting(WaitReason::Servers { .. })) => group,
            (Phase::Step(_), _) => Activity::Running,
            _ => group,
        }
    }

    pub(crate) fn is_in_step(&self) -> bool {
        matches!(self.phase, Phase::Step(_))
    }

    pub(crate) fn incarnation(&self) -> Incarnation {
        self.config.incarnation
    }

    pub(crate) fn latest_validation(&self) -> Option<&Validation> {
        self.progress.header().latest.as_ref()
    }

    pub(crate) fn best_validation(&self) -> Option<&Validation> {
        self.progress.header().best.as_ref()
    }

    pub(crate) fn server_stats(&self, slot: usize) -> ServerStats {
        self.passes.server_stats(slot)
    }

    pub(crate) fn peer_status(&self) -> PeerStatus {
        self.topology.status()
    }

    pub(crate) fn describe_blocks(&mut self) -> RequestId {
        self.passes.describe_blocks(self.position().step, &mut self.outputs)
    }

    /// Returns the number of scripts that host the server, which take part besides the workers that it launches.
    pub(crate) fn hosts(&self) -> u32 {
        self.roster.counts_host().into()
    }

    pub(crate) fn add_worker(&mut self, worker: WorkerId) {
        self.roster.add(worker);
        self.passes.add_worker(worker, self.config.incarnation, &mut self.outputs);
    }

    /// A probe and its answer may wait behind the blocks that the server relays, so those bytes stand in for the answer.
    pub(crate) fn handle_transfer(&mut self, worker: WorkerId) {
        if self.passes.peer_sum().is_some_and(|sum| sum.is_relayed(worker)) {
            self.waits.handle_sign_of_life(worker);
        }
    }

    pub(crate) fn mark_draining(&mut self, worker: WorkerId) {
        self.roster.mark_draining(worker);
    }

    pub(crate) fn handle_worker_lost(&mut self, worker: WorkerId, cause: Cause, now: Instant) {
        self.coordinator.handle_departure(worker, cause, now);
        self.forget_worker(worker, now);
    }

    pub(crate) fn handle_server_joined(&mut self, slot: usize, address: ParamServerAddress, now: Instant) {
        self.passes.fill_slot(
            slot,
            address,
            self.config.incarnation,
            self.position().step,
            &mut self.outputs,
        );
        self.passes.report_server_count(&mut self.coordinator, now);
    }

    /// The open pass is given a new round once the slot is filled again. No step is repeated.
    pub(crate) fn handle_server_lost(&mut self, slot: usize, now: Instant) {
        self.passes.vacate_slot(slot, self.position().step, &mut self.outputs);
        self.abandon_round();
        self.passes.report_server_count(&mut self.coordinator, now);
    }

    pub(crate) fn restart_step_timer(&mut self, start: Instant) {
        self.progress.restart_step_timer(start);
    }

    /// The members save at their next edge. A step that has begun counts as a change, so a run stops only at an edge.
    pub(crate) fn save(&mut self) -> RequestId {
        let may_be_unsaved = match self.phase {
            Phase::Step(_) => self.failure.is_none(),
            Phase::Edge | Phase::Syncing(_) => !self.progress.is_saved(),
            Phase::Vacant { .. } | Phase::AfterLoop | Phase::Finished => false,
        };
        self.progress.request_save(may_be_unsaved)
    }

    pub(crate) fn mark_irreproducible(&mut self) {
        self.progress.mark_irreproducible();
    }

    pub(crate) fn rewind(&mut self, reason: RewindReason) {
        self.progress.rewind(reason, &mut self.outputs);
    }

    /// The step that has begun is finished, so that its state can be saved.
    pub(crate) fn halt(&mut self) {
        self.is_halted = true;
    }

    fn send(&mut self, worker: WorkerId, message: ToReplica) {
        self.outputs.push_back(EngineOutput::ToWorker(worker, ToWorker::Replica(message).into()));
    }

    /// Sends a message to every member.
    fn announce(&mut self, message: ToReplica) {
        for member in self.roster.members().collect::<Vec<_>>() {
            self.send(member, message.clone());
        }
    }

    fn output(&mut self, output: ReplicaOutput) {
        self.outputs.push_back(EngineOutput::Replicas(output));
    }

    /// Tells the run's users, and the terminal of main.
    fn warn(&mut self, message: String, is_irreproducible: bool) {
        if is_irreproducible {
            self.progress.mark_irreproducible();
        }
        if let Some(main) = self.roster.main() {
            self.send(main, ToReplica::Notice { message: message.clone() });
        }
        self.output(ReplicaOutput::Warning { message, is_irreproducible });
    }

    /// Cancels the open round and all tasks. Whatever still arrives for them has an earlier incarnation.
    fn abandon_round(&mut self) {
        self.passes.abandon_round(&mut self.outputs);
        self.config.incarnation = self.config.incarnation.next();
        self.coordinator.restore(self.config.incarnation, self.position(), &[]);
    }

    /// Ends whatever the group is doing, and returns to `phase`.
    fn interrupt(&mut self, phase: Phase) {
        self.abandon_round();
        self.passes.forget_pass();
        if let Phase::Syncing(sync) = mem::replace(&mut self.phase, phase) {
            sync.cancel(&mut self.outputs);
        }
    }

    /// Has every member resign. The last one saves its state if it can, and the run then fails.
    fn begin_failing(&mut self, reason: String, has_diverged: bool) {
        if self.failure.is_none() {
            self.interrupt(Phase::Edge);
            self.announce(ToReplica::Abort { reason: reason.clone(), has_diverged });
            self.failure = Some(reason);
        }
    }

    /// Removes a replica that is at fault.
    fn expel(&mut self, worker: WorkerId, reason: String, now: Instant) {
        self.output(ReplicaOutput::Expelled(worker, reason));
        self.handle_worker_lost(worker, Cause::Failure, now);
    }

    fn forget_worker(&mut self, worker: WorkerId, now: Instant) {
        self.roster.remove(worker);
        self.passes.remove_worker(worker, &mut self.outputs);
        self.topology.remove(worker, &mut self.outputs, now);
        self.leave_sync(worker, now);
    }

    /// Call this when a replica can no longer take part in a transfer or a step.
    fn leave_sync(&mut self, worker: WorkerId, now: Instant) {
        if let Phase::Syncing(sync) = &mut self.phase {
            sync.remove(worker, &mut self.outputs);
        }
        if let Some(peers) = self.passes.peer_sum() {
            peers.remove_member(worker, &mut self.outputs);
        }
        self.vacate_if_empty(now);
    }

    /// Goes back to the saved state if the last member is gone. Returns whether it has.
    fn vacate_if_empty(&mut self, now: Instant) -> bool {
        let needs_members = match &self.phase {
            Phase::Syncing(sync) => !sync.is_from_store(),
            Phase::Vacant { .. } | Phase::Finished => false,
            Phase::Edge | Phase::Step(_) | Phase::AfterLoop => true,
        };
        if !needs_members || self.roster.members().next().is_some() {
            return false;
        }
        self.progress.return_to_saved();
        let survivors = (self.roster.detached(), now + self.config.timers.eviction);
        self.interrupt(Phase::Vacant { survivors: Some(survivors) });
        self.output(ReplicaOutput::SavesOver);
        true
    }
}
