//! The coordinator's state, and the rule for when a round may be open.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use shoal_protocol::{
    GroupVersion, Incarnation, OptimizerSpec, Plateau, Position, Stamp, Step, Summation, WorkerId,
};

use crate::{
    Action, Activity, Group, Schedule, Timers, Wait, peer::Peer, relaxed::Relaxed, roll::Roll, round::Round,
    timing::StepTimes,
};

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub incarnation: Incarnation,
    pub schedule: Schedule,
    /// Under linear scaling a step may have fewer shards than this.
    pub summation: Summation,
    /// The one whose rate is scheduled, and the one on the server. They differ only under `local`.
    pub optimizer: OptimizerSpec,
    pub server_optimizer: OptimizerSpec,
    pub min_workers: u32,
    pub max_workers: u32,
    pub timers: Timers,
    pub balances: bool,
    pub steals: bool,
    /// It takes no step until a member that failed is replaced.
    pub waits_for_lost: bool,
}

#[derive(Debug)]
pub struct Coordinator {
    pub(crate) config: Config,
    pub(crate) group: Group,
    pub(crate) peers: Roll<Peer>,
    /// The size that the group would have if no member had failed.
    pub(crate) full_size: u32,
    /// Who joins and who leaves at the next step boundary.
    pub(crate) arrivals: Vec<WorkerId>,
    pub(crate) departures: Vec<WorkerId>,
    pub(crate) position: Position,
    /// Rows done of the validation that is due.
    pub(crate) validated: u64,
    pub(crate) stamp: Stamp,
    /// The round that the members share: a step in lockstep, or a validation batch.
    pub(crate) round: Option<Round>,
    pub(crate) relaxed: Relaxed,
    pub(crate) next_balance: Option<Instant>,
    halted: bool,
    /// How many parameter servers there are, and how many there must be.
    servers: (u32, u32),
    pub(crate) step_times: StepTimes,
    pub(crate) actions: VecDeque<Action>,
    hold_at: Option<Step>,
    /// How many workers the first step waits for, and until when. None once it need not wait.
    gathering: Option<(u32, Instant)>,
    /// The least time between two steps' starts, and when the latest was due to start.
    interval: Duration,
    latest_start: Option<Instant>,
    /// When a step that the pace is holding back may start.
    turn: Option<Instant>,
    next_check: Instant,
}

impl Coordinator {
    /// Its first snapshot follows `version`.
    pub fn new(
        config: Config,
        version: GroupVersion,
        position: Position,
        unfinished: &[u64],
        now: Instant,
    ) -> Self {
        Self {
            config,
            group: Group::new(
                version,
                config.summation.shards,
                config.optimizer.lr(),
                config.schedule.scaling,
            ),
            peers: Roll::new(),
            full_size: 0,
            arrivals: Vec::new(),
            departures: Vec::new(),
            position,
            validated: 0,
            stamp: Stamp { incarnation: config.incarnation, round: 0 },
            round: None,
            relaxed: Relaxed::new(&config.schedule, position.offset, unfinished),
            next_balance: None,
            halted: false,
            servers: (0, 0),
            step_times: StepTimes::default(),
            actions: VecDeque::new(),
            hold_at: None,
            gathering: (position.step == Step(0)).then_some((0, now + config.timers.first_step)),
            interval: Duration::ZERO,
            latest_start: None,
            turn: None,
            next_check: now + config.timers.heartbeat,
        }
    }

    pub fn poll(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Takes no step beyond this one. A step that is under way beyond it is abandoned.
    pub fn hold_at(&mut self, step: Option<Step>, now: Instant) {
        self.hold_at = step;
        self.advance(now);
    }

    pub fn pace(&mut self, steps_per_second: Option<f64>, now: Instant) {
        self.interval = steps_per_second.map_or(Duration::ZERO, |pace| Duration::from_secs_f64(pace.recip()));
        self.advance(now);
    }

    /// How many workers the first step should wait for.
    pub fn expect(&mut self, workers: u32, now: Instant) {
        self.gathering = self.gathering.map(|(_, until)| (workers, until));
        self.advance(now);
    }

    /// Opens no round while it has fewer parameter servers than it needs.
    pub fn count_servers(&mut self, have: u32, need: u32, now: Instant) {
        self.servers = (have, need);
        self.advance(now);
    }

    /// Goes back to a checkpoint with the members that it has. All that they were asked for is void.
    /// Follow it with `count_servers`.
    pub fn restore(&mut self, incarnation: Incarnation, position: Position, unfinished: &[u64]) {
        self.abandon_work();
        (self.stamp, self.position, self.validated) = (Stamp { incarnation, round: 0 }, position, 0);
        self.relaxed = Relaxed::new(&self.config.schedule, position.offset, unfinished);
    }

    /// What the validation that was just committed came to. It may end the run.
    pub fn validated(&mut self, plateau: Plateau, now: Instant) {
        self.position.plateau = plateau;
        self.advance(now);
    }

    /// Takes no more steps, and keeps `unfinished` true.
    pub fn halt(&mut self) {
        self.recall_all();
        self.abandon_work();
        self.halted = true;
    }

    fn abandon_work(&mut self) {
        self.round = None;
        self.peers.iter_mut().for_each(|(_, peer)| peer.forgive());
        self.actions.retain(|action| {
            matches!(action, Action::Snapshot(_) | Action::Released(_) | Action::Evicted(..))
        });
    }

    /// When `tick` should next be called.
    pub fn deadline(&self) -> Instant {
        let (steal, gathering) =
            (self.round.as_ref().and_then(|round| round.due), self.gathering.map(|(_, until)| until));
        [steal, self.relaxed.deadline(), self.turn, gathering]
            .into_iter()
            .flatten()
            .fold(self.next_check, Instant::min)
    }

    pub fn tick(&mut self, now: Instant) {
        if now >= self.next_check {
            self.next_check = now + self.config.timers.heartbeat;
            self.check_peers();
        }
        self.gathering.take_if(|(_, until)| *until <= now);
        self.steal(now);
        self.mark_late_flights(now);
        self.advance(now);
    }

    pub fn activity(&self) -> Activity {
        let (have, need) = (self.group.size(), self.config.min_workers.max(1));
        let Position { step, validation_due, .. } = self.position;
        let held = self.hold_at.is_some_and(|hold| step >= hold);
        match self.gathering {
            _ if self.halted || (self.config.schedule.is_over(self.position) && !validation_due) => {
                Activity::Finished
            }
            // A validation that is due still runs during a hold, if there are workers for it.
            _ if held && (!validation_due || have < need) => Activity::Held,
            _ if self.servers.0 < self.servers.1 => {
                Activity::Waiting(Wait::Servers { have: self.servers.0, need: self.servers.1 })
            }
            _ if have < need => Activity::Waiting(Wait::TooFew { have, need }),
            _ if self.config.waits_for_lost && have < self.full_size => {
                Activity::Waiting(Wait::Replacement { have, had: self.full_size })
            }
            Some((expected, _)) if have < expected => Activity::Waiting(Wait::FirstWorkers {
                have,
                expected,
                at_most: self.config.timers.first_step,
            }),
            _ => Activity::Running,
        }
    }

    /// Does whatever the latest input has made possible or necessary.
    pub(crate) fn advance(&mut self, now: Instant) {
        self.turn = None;
        let running = self.activity() == Activity::Running;
        if let Some(round) = self.round.take_if(|_| !running) {
            self.actions.push_back(Action::Close(round.plan.stamp));
        }
        if !running || self.position.validation_due {
            self.recall_all();
        }
        self.reassign(now);
        if self.round.as_ref().is_some_and(|round| !round.wanted.is_empty()) {
            // No member can finish this round, so there is no boundary for a joiner to wait for.
            self.admit_arrivals();
            self.reassign(now);
        }
        if self.round.is_some() || self.activity() == Activity::Finished {
            return;
        }
        self.release_departures();
        self.admit_arrivals();
        if self.activity() != Activity::Running {
            return self.recall_all();
        }
        self.gathering = None;
        if let Some(staleness) =
            self.config.schedule.sync.staleness().filter(|_| !self.position.validation_due)
        {
            self.hand_out(staleness, now);
        } else if self.position.validation_due || self.take_turn(now) {
            self.open_round(now);
        }
    }

    /// Whether the pace lets a step start now.
    pub(crate) fn take_turn(&mut self, now: Instant) -> bool {
        let due = self.latest_start.map_or(now, |start| start + self.interval);
        if due <= now {
            // Counting from when it was due keeps the pace exact, but a long wait earns no burst.
            self.latest_start = Some(if now - due < self.interval { due } else { now });
        }
        self.turn = Some(due).filter(|due| *due > now);
        self.turn.is_none()
    }
}
