//! The state that a run shows and the reason for it, as a pure function of its conditions.

use std::time::Duration;

use shoal_coordinator::{Activity, WaitReason};
use shoal_protocol::{Run, RunState, Step};

use super::{
    lifecycle::HoldReason,
    live_run::AWAITING_MODEL,
    supervisor::{Availability, Outlook, join_command},
};

pub struct Conditions<'a> {
    pub run: &'a Run,
    pub activity: Activity,
    pub last_recorded_step: Step,
    /// During a replay, the step that it began from.
    pub replay_start: Option<Step>,
    pub hold: Option<HoldReason<'a>>,
    pub awaits_model: bool,
    pub load_failure: Option<&'a str>,
    /// Whether no step can end until some overdue member answers or is evicted.
    pub is_stalled: bool,
    pub availability: Availability<'a>,
    pub eviction_timeout: Duration,
    pub server_timeout: Duration,
}

impl Conditions<'_> {
    pub fn has_reached_pause(&self) -> bool {
        self.run.pause_at_step.is_some_and(|step| step <= self.last_recorded_step)
    }
}

#[derive(Debug, PartialEq)]
pub enum Status {
    Show(RunState, Option<String>),
    /// The run shows `reason`. If this lasts for `server_timeout`, it fails with `failure`.
    WaitingForServers {
        reason: String,
        failure: String,
    },
    /// Training is over, and the run completes once its model is stored.
    Finished,
}

pub fn status(conditions: &Conditions) -> Status {
    let mut status = status_apart_from_replay(conditions);
    if let Some(start) = conditions.replay_start {
        let last = conditions.last_recorded_step;
        let replay = format!("repeating steps {} to {last} from a checkpoint", start.next().min(last));
        match &mut status {
            Status::Show(_, reason @ None) => *reason = Some(replay),
            Status::Show(_, Some(reason)) | Status::WaitingForServers { reason, .. } => {
                *reason += &format!("; its model has every step only after {replay}");
            }
            Status::Finished => {}
        }
    }
    status
}

/// The checks are in the order of importance, since a run shows only one reason.
fn status_apart_from_replay(conditions: &Conditions) -> Status {
    let Conditions { activity, availability, .. } = conditions;
    let waiting = |reason: String| Status::Show(RunState::Waiting, Some(reason));
    let paused = |reason: String| Status::Show(RunState::Paused, Some(reason));
    if conditions.awaits_model {
        let failure = match availability.workers {
            Outlook::Starting => last_failure_suffix(availability),
            _ => failure_suffix(&availability.workers),
        };
        let shortage = availability.shortage.map(|shortage| format!("; {shortage}")).unwrap_or_default();
        return waiting(format!("{AWAITING_MODEL}{shortage}{failure}"));
    }
    if *activity == Activity::Finished {
        return Status::Finished;
    }
    if let Some(hold) = conditions.hold {
        return paused(hold.to_string());
    }
    // A run that has lost its share is held too.
    if *activity == Activity::Held && (availability.shortage.is_none() || conditions.has_reached_pause()) {
        return paused(format!("it was asked to pause at step {}", conditions.last_recorded_step));
    }
    if let Some(shortage) = availability.shortage {
        return waiting(format!("{shortage}; {}", shortage.remedy()));
    }
    if let Some(cause) = conditions.load_failure {
        return waiting(format!("its weights cannot be loaded ({cause}); it goes on when they can"));
    }
    match activity {
        Activity::Waiting(wait @ WaitReason::Servers { .. }) => Status::WaitingForServers {
            reason: format!("{wait}; {}", server_outlook(conditions)),
            failure: format!(
                "{wait} after waiting {:?} (timeouts.param_server){}",
                conditions.server_timeout,
                failure_suffix(&availability.servers)
            ),
        },
        Activity::Waiting(wait) => waiting(format!("{wait}; {}", worker_outlook(conditions))),
        _ if conditions.is_stalled => waiting(stall_reason(conditions)),
        _ => Status::Show(RunState::Running, None),
    }
}

fn failure_suffix(outlook: &Outlook) -> String {
    if let Outlook::GaveUp(pool) = outlook { format!("; {pool}") } else { String::new() }
}

fn last_failure_suffix(availability: &Availability) -> String {
    availability
        .last_worker_failure
        .map(|cause| format!("; the last worker to fail: {cause}"))
        .unwrap_or_default()
}

fn worker_outlook(conditions: &Conditions) -> String {
    match &conditions.availability.workers {
        Outlook::Starting => format!("more are starting{}", last_failure_suffix(&conditions.availability)),
        Outlook::NeedsUser => format!("add a worker, or start one with `{}`", join_command(conditions.run)),
        Outlook::GaveUp(pool) => pool.to_string(),
    }
}

fn server_outlook(conditions: &Conditions) -> String {
    if let Some(server) = conditions.availability.silent_server {
        return format!("parameter server {server} is silent");
    }
    let outlook = match &conditions.availability.servers {
        Outlook::Starting => "more are starting".to_owned(),
        Outlook::NeedsUser => {
            format!("start each with `shoal param-server --join URL --run {}`", conditions.run.id)
        }
        Outlook::GaveUp(pool) => pool.to_string(),
    };
    format!(
        "{outlook}; the run fails after {:?} without them (timeouts.param_server)",
        conditions.server_timeout
    )
}

fn stall_reason(conditions: &Conditions) -> String {
    if let Some(server) = conditions.availability.silent_server {
        let timeout = conditions.eviction_timeout;
        return format!("parameter server {server} is silent, and is replaced after {timeout:?} of that");
    }
    if !conditions.run.spec.parallel.optimization.work_stealing {
        return "a member has not answered in time, and work_stealing is off; kill it, or wait for its eviction".to_owned();
    }
    let last_failure = last_failure_suffix(&conditions.availability);
    format!("no member has answered in time; add a worker, or wait for their eviction{last_failure}")
}

#[cfg(test)]
mod tests {
    use shoal_protocol::ServerId;

    use super::*;
    use crate::{
        resources::{Resource, Shortage},
        run::test_runs::new_run,
    };

    static SHORTAGE: Shortage = Shortage { resource: Resource::Threads, needed: 2, free: 1, limit: 4 };

    fn running(run: &Run) -> Conditions<'_> {
        let availability = Availability {
            shortage: None,
            workers: Outlook::NeedsUser,
            servers: Outlook::Starting,
            silent_server: None,
            last_worker_failure: None,
        };
        Conditions {
            run,
            activity: Activity::Running,
            last_recorded_step: Step(9),
            replay_start: None,
            hold: None,
            awaits_model: false,
            load_failure: None,
            is_stalled: false,
            availability,
            eviction_timeout: Duration::from_secs(10),
            server_timeout: Duration::from_secs(600),
        }
    }

    fn shown(conditions: &Conditions) -> (RunState, String) {
        let Status::Show(state, reason) = status(conditions) else { panic!("{:?}", status(conditions)) };
        (state, reason.unwrap_or_default())
    }

    #[test]
    fn each_more_important_condition_replaces_the_reason() {
        let run = Run { pause_at_step: Some(Step(9)), ..new_run() };
        let mut conditions = running(&run);
        assert_eq!(status(&conditions), Status::Show(RunState::Running, None));
        type Change = fn(&mut Conditions);
        let changes: [(Change, RunState, &str); 7] = [
            (|it| it.is_stalled = true, RunState::Waiting, "no member has answered"),
            (
                |it| it.availability.silent_server = Some(ServerId(2)),
                RunState::Waiting,
                "parameter server 2 is silent",
            ),
            (
                |it| it.activity = Activity::Waiting(WaitReason::TooFew { have: 0, need: 1 }),
                RunState::Waiting,
                "add a worker",
            ),
            (|it| it.load_failure = Some("busy"), RunState::Waiting, "cannot be loaded (busy)"),
            (|it| it.availability.shortage = Some(&SHORTAGE), RunState::Waiting, "limits.threads"),
            (|it| it.activity = Activity::Held, RunState::Paused, "pause at step 9"),
            (|it| it.hold = Some(HoldReason::Paused), RunState::Paused, "paused on request"),
        ];
        for (change, expected_state, expected_words) in changes {
            change(&mut conditions);
            let (state, reason) = shown(&conditions);
            assert!(state == expected_state && reason.contains(expected_words), "{state:?}: {reason}");
        }
        conditions.activity = Activity::Finished;
        assert_eq!(status(&conditions), Status::Finished);
    }

    #[test]
    fn a_run_that_starts_workers_again_says_why_the_last_one_failed() {
        let run = new_run();
        for awaits_model in [false, true] {
            let activity = Activity::Waiting(WaitReason::TooFew { have: 0, need: 1 });
            let mut conditions = Conditions { activity, awaits_model, ..running(&run) };
            conditions.availability.workers = Outlook::Starting;
            conditions.availability.last_worker_failure = Some("exit status 3");
            let (_, reason) = shown(&conditions);
            assert!(reason.ends_with("the last worker to fail: exit status 3"), "{reason}");
        }
    }

    #[test]
    fn a_run_that_awaits_its_script_says_when_it_lacks_the_slots_to_start_one() {
        let run = new_run();
        let mut conditions = Conditions { awaits_model: true, ..running(&run) };
        conditions.availability.shortage = Some(&SHORTAGE);
        assert_eq!(shown(&conditions).1, format!("{AWAITING_MODEL}; {SHORTAGE}"));
    }

    #[test]
    fn a_replay_is_added_to_any_other_reason() {
        let run = new_run();
        let mut conditions = Conditions { replay_start: Some(Step(4)), ..running(&run) };
        assert_eq!(
            shown(&conditions),
            (RunState::Running, "repeating steps 5 to 9 from a checkpoint".to_owned())
        );
        conditions.activity = Activity::Waiting(WaitReason::Servers { have: 1, need: 2 });
        let Status::WaitingForServers { reason, failure } = status(&conditions) else {
            panic!("it is not waiting")
        };
        assert!(
            reason.starts_with("it has 1 of its 2") && reason.ends_with("steps 5 to 9 from a checkpoint"),
            "{reason}"
        );
        assert_eq!(failure, "it has 1 of its 2 parameter servers after waiting 600s (timeouts.param_server)");
    }
}
