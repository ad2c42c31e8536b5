//! The coordinator's state, and the rule for when a round may be open.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use shoal_protocol::{Incarnation, Position, Stamp, Step, Summation, WorkerId};

use crate::{Action, Activity, Group, Schedule, Timers, Wait, peer::Peer, round::Round, timing::StepTimes};

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub incarnation: Incarnation,
    pub schedule: Schedule,
    pub summation: Summation,
    pub min_workers: u32,
    pub max_workers: u32,
    pub timers: Timers,
}

#[derive(Debug)]
pub struct Coordinator {
    pub(crate) config: Config,
    pub(crate) group: Group,
    pub(crate) peers: BTreeMap<WorkerId, Peer>,
    /// Who joins and who leaves at the next step boundary.
    pub(crate) arrivals: Vec<WorkerId>,
    pub(crate) departures: Vec<WorkerId>,
    pub(crate) position: Position,
    /// Rows done of the validation that is due.
    pub(crate) validated: u64,
    pub(crate) stamp: Stamp,
    pub(crate) round: Option<Round>,
    pub(crate) diverged: bool,
    pub(crate) step_times: StepTimes,
    pub(crate) actions: VecDeque<Action>,
    hold_at: Option<Step>,
    /// How many workers the first step waits for, and until when. None once it need not wait.
    gathering: Option<(u32, Instant)>,
    /// The least time between two steps' starts, and when the latest was due to start.
    interval: Duration,
    latest_start: Option<Instant>,
    next_check: Instant,
}

impl Coordinator {
    pub fn new(config: Config, group: Group, position: Position, now: Instant) -> Self {
        Self {
            config,
            group,
            peers: BTreeMap::new(),
            arrivals: Vec::new(),
            departures: Vec::new(),
            position,
            validated: 0,
            stamp: Stamp { incarnation: config.incarnation, round: 0 },
            round: None,
            diverged: false,
            step_times: StepTimes::default(),
            actions: VecDeque::new(),
            hold_at: None,
            gathering: (position.step == Step(0)).then_some((0, now + config.timers.first_step)),
            interval: Duration::ZERO,
            latest_start: None,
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

    /// When `tick` should next be called.
    pub fn deadline(&self) -> Instant {
        let step = match (&self.round, self.activity()) {
            (Some(round), _) => round.due,
            (None, Activity::Running) => self.next_start(),
            (None, _) => None,
        };
        [step, self.gathering.map(|(_, until)| until)]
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
        self.advance(now);
    }

    pub fn activity(&self) -> Activity {
        let (have, need) = (self.group.size(), self.config.min_workers.max(1));
        let Position { step, validation_due, .. } = self.position;
        let held = self.hold_at.is_some_and(|hold| step >= hold);
        match self.gathering {
            _ if self.diverged || (step >= self.config.schedule.total_steps && !validation_due) => {
                Activity::Finished
            }
            // A validation that is due still runs during a hold, if there are workers for it.
            _ if held && (!validation_due || have < need) => Activity::Held,
            _ if have < need => Activity::Waiting(Wait::TooFew { have, need }),
            Some((expected, _)) if have < expected => Activity::Waiting(Wait::FirstWorkers {
                have,
                expected,
                at_most: self.config.timers.first_step,
            }),
            _ => Activity::Running,
        }
    }

    fn next_start(&self) -> Option<Instant> {
        self.latest_start.map(|start| start + self.interval)
    }

    /// Does whatever the latest input has made possible or necessary.
    pub(crate) fn advance(&mut self, now: Instant) {
        if self.activity() != Activity::Running {
            // The next round has another stamp, so what is still owed to this one will be refused.
            self.round = None;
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
        if self.activity() == Activity::Running && (self.position.validation_due || self.take_turn(now)) {
            self.gathering = None;
            self.open_round(now);
        }
    }

    /// Whether the pace lets a step start now.
    fn take_turn(&mut self, now: Instant) -> bool {
        let due = self.next_start().unwrap_or(now);
        if due <= now {
            // Counting from when it was due keeps the pace exact, but a long wait earns no burst.
            self.latest_start = Some(if now - due < self.interval { due } else { now });
        }
        due <= now
    }
}
