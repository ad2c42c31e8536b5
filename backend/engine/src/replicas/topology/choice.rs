//! Chooses between the server and the peers, anew whenever the group's situation changes.
//!
//! The first choice follows from where the members are. Under `auto`, some steps are then timed with it, and some with the
//! other topology, unless a sample has shown that the server's link is too slow to be worth that.

use std::{fmt, time::Duration};

use shoal_protocol::{Choice, Topology};

use super::median;

/// Each topology is timed for this many steps.
const TIMED_STEPS: usize = 5;
/// The other topology is taken if its steps need less than this share of the time, so that noise changes nothing.
const REQUIRED_TIME_RATIO: f64 = 0.9;
/// A trial ends early if two of its steps take this many times as long as before.
const HOPELESS_TIME_RATIO: f64 = 1.3;

/// All that the first choice depends on. The group has at least two members.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Situation {
    pub members: usize,
    pub hosts: usize,
    pub relayed_hosts: usize,
    pub has_links: bool,
    /// Whether every member is on the server's machine.
    pub is_beside_server: bool,
    /// Whether the gradient is so small that messages cost more than its bytes do.
    pub is_small: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reason {
    Asked,
    NoLinks,
    MostlyRelayed { relayed_hosts: usize, hosts: usize },
    SmallAndLocal,
    Local,
    Remote { hosts: usize },
    Trial,
    Timed { seconds: f64, other_seconds: f64 },
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Asked => f.write_str("the spec asks for it"),
            Self::NoLinks => f.write_str("no worker can reach another"),
            Self::MostlyRelayed { relayed_hosts, hosts } => {
                write!(
                    f,
                    "{relayed_hosts} of the {hosts} machines could reach their peers only through the server"
                )
            }
            Self::SmallAndLocal => {
                f.write_str("the gradient is small, and every worker is on the server's machine")
            }
            Self::Local => f.write_str("every worker is on the server's machine"),
            Self::Remote { hosts: 1 } => {
                f.write_str("the workers share a machine, so no gradient need cross the network")
            }
            Self::Remote { hosts } => {
                write!(
                    f,
                    "the workers are on {hosts} machines, whose gradients would all cross the server's one link"
                )
            }
            Self::Trial => f.write_str("it is being timed for a few steps"),
            Self::Timed { seconds, other_seconds } => write!(
                f,
                "a step took {:.1} ms with it, and {:.1} ms with the other topology",
                1e3 * seconds,
                1e3 * other_seconds
            ),
        }
    }
}

enum Stage {
    First,
    /// `first_seconds` is the median step of the first choice.
    Trial {
        first_seconds: f64,
    },
    Settled,
}

pub struct Chooser {
    situation: Situation,
    uses_peers: bool,
    reason: Reason,
    stage: Stage,
    /// The times of this stage's steps.
    seconds: Vec<f64>,
}

impl Chooser {
    /// `setting` is `Auto` or `Peers`.
    pub fn new(setting: Topology, situation: Situation) -> Self {
        let Situation { hosts, relayed_hosts, .. } = situation;
        let (uses_peers, reason, stage) = match situation {
            _ if setting == Topology::Auto && situation.is_beside_server && situation.is_small => {
                (false, Reason::SmallAndLocal, Stage::Settled)
            }
            Situation { has_links: false, .. } => (false, Reason::NoLinks, Stage::Settled),
            _ if setting == Topology::Peers => (true, Reason::Asked, Stage::Settled),
            Situation { is_beside_server: true, .. } => (false, Reason::Local, Stage::First),
            // A relayed block crosses the server's link twice as often as one that the server sums.
            _ if 2 * relayed_hosts >= hosts => {
                (false, Reason::MostlyRelayed { relayed_hosts, hosts }, Stage::Settled)
            }
            _ => (true, Reason::Remote { hosts }, Stage::First),
        };
        Self { situation, uses_peers, reason, stage, seconds: Vec::new() }
    }

    pub fn situation(&self) -> Situation {
        self.situation
    }

    pub fn uses_peers(&self) -> bool {
        self.uses_peers
    }

    /// Whether the server sums only because links between the members are missing.
    pub fn lacks_links(&self) -> bool {
        self.situation.members > 1 && matches!(self.reason, Reason::NoLinks | Reason::MostlyRelayed { .. })
    }

    /// Whether the choice is still to be compared with the server, whose link may be slow.
    pub fn needs_server_time(&self) -> bool {
        self.uses_peers && matches!(self.stage, Stage::First)
    }

    pub fn choice(&self) -> Choice {
        let topology = if self.uses_peers { Topology::Peers } else { Topology::Server };
        Choice::new("topology", topology, self.reason.to_string())
    }

    /// `server_time` is how long a step's gradients would take on the server's link, if that is known.
    pub fn record_step(&mut self, time: Duration, server_time: Option<Duration>) {
        if matches!(self.stage, Stage::Settled) {
            return;
        }
        self.seconds.push(time.as_secs_f64());
        let seconds = median(self.seconds.iter().copied()).expect("it has just been given one");
        let is_timed = self.seconds.len() == TIMED_STEPS;
        match self.stage {
            Stage::First if is_timed => {
                self.seconds.clear();
                let may_be_faster = |time: Duration| time.as_secs_f64() < REQUIRED_TIME_RATIO * seconds;
                if self.uses_peers && !server_time.is_some_and(may_be_faster) {
                    self.stage = Stage::Settled;
                } else {
                    self.stage = Stage::Trial { first_seconds: seconds };
                    self.uses_peers = !self.uses_peers;
                    self.reason = Reason::Trial;
                }
            }
            Stage::Trial { first_seconds } => {
                let is_hopeless = self.seconds.len() >= 2
                    && self.seconds.iter().all(|seconds| *seconds > HOPELESS_TIME_RATIO * first_seconds);
                if is_timed || is_hopeless {
                    self.end_trial(first_seconds, seconds);
                }
            }
            Stage::First | Stage::Settled => {}
        }
    }

    fn end_trial(&mut self, first_seconds: f64, trial_seconds: f64) {
        self.stage = Stage::Settled;
        if trial_seconds < REQUIRED_TIME_RATIO * first_seconds {
            self.reason = Reason::Timed { seconds: trial_seconds, other_seconds: first_seconds };
        } else {
            self.uses_peers = !self.uses_peers;
            self.reason = Reason::Timed { seconds: first_seconds, other_seconds: trial_seconds };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REMOTE: Situation = Situation {
        members: 4,
        hosts: 4,
        relayed_hosts: 0,
        has_links: true,
        is_beside_server: false,
        is_small: false,
    };
    const LOCAL: Situation = Situation { hosts: 1, is_beside_server: true, ..REMOTE };

    /// Returns the topology of each of twelve steps by its first letter. The times are in milliseconds.
    fn history(setting: Topology, situation: Situation, peers: u64, server: u64, sampled: u64) -> String {
        let mut chooser = Chooser::new(setting, situation);
        let take_step = |_| {
            let (letter, time) = if chooser.uses_peers() { ('p', peers) } else { ('s', server) };
            chooser.record_step(Duration::from_millis(time), Some(Duration::from_millis(sampled)));
            letter
        };
        (0..12).map(take_step).collect()
    }

    #[test]
    fn auto_ends_with_the_faster_topology_and_does_not_try_a_slow_server() {
        assert_eq!(history(Topology::Auto, REMOTE, 700, 2100, 2000), "pppppppppppp");
        assert_eq!(history(Topology::Auto, REMOTE, 700, 450, 400), "pppppsssssss");
        assert_eq!(history(Topology::Auto, REMOTE, 700, 680, 400), "pppppssssspp");
        assert_eq!(history(Topology::Auto, REMOTE, 700, 2100, 400), "pppppssppppp");
        assert_eq!(history(Topology::Auto, LOCAL, 50, 80, 0), "sssssppppppp");
        assert_eq!(history(Topology::Auto, Situation { is_small: true, ..LOCAL }, 1, 2, 0), "ssssssssssss");
    }

    #[test]
    fn peers_give_way_to_the_server_only_when_they_have_no_links() {
        let relayed = Situation { relayed_hosts: 2, ..REMOTE };
        assert_eq!(history(Topology::Auto, relayed, 1, 2, 0), "ssssssssssss");
        assert_eq!(history(Topology::Peers, relayed, 2, 1, 0), "pppppppppppp");
        assert_eq!(
            history(Topology::Peers, Situation { has_links: false, ..REMOTE }, 1, 2, 0),
            "ssssssssssss"
        );
    }
}
