//! Reads a pod's status as the state of its job.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use shoal_control::JobExit;

use super::pod::{CONTAINER, JOB_ANNOTATION};
use crate::backend::{JobState, JobStatus};

/// The reasons with which a kubelet ends a pod for its node's sake.
const PREEMPTIONS: [&str; 5] = ["Evicted", "Preempting", "NodeShutdown", "NodeLost", "Terminated"];

#[derive(Deserialize)]
pub struct Pod {
    metadata: Metadata,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    #[serde(default)]
    annotations: HashMap<String, String>,
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    #[serde(flatten)]
    cause: Cause,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cause {
    reason: String,
    message: String,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
    #[serde(flatten)]
    cause: Cause,
}

#[derive(Deserialize)]
struct ContainerStatus {
    name: String,
    #[serde(default)]
    state: ContainerState,
}

#[derive(Default, Deserialize)]
struct ContainerState {
    waiting: Option<Cause>,
    running: Option<Value>,
    terminated: Option<Termination>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Termination {
    exit_code: i32,
    #[serde(flatten)]
    cause: Cause,
}

impl Cause {
    /// The message of a failed container is the end of its log, whose last line says most.
    fn describe(&self) -> String {
        match self.message.trim().lines().last() {
            Some(line) => format!("{}: {line}", self.reason),
            None => self.reason.clone(),
        }
    }
}

impl Pod {
    pub fn into_job_status(mut self) -> JobStatus {
        let state = self.state();
        let name = self.metadata.annotations.remove(JOB_ANNOTATION).unwrap_or_default();
        JobStatus { name, id: self.metadata.name, state }
    }

    fn condition(&self, kind: &str, status: &str) -> Option<&Cause> {
        let mut conditions = self.status.conditions.iter();
        conditions
            .find(|condition| condition.r#type == kind && condition.status == status)
            .map(|found| &found.cause)
    }

    /// Returns why the cluster or a person is taking the pod away, if one is.
    fn preemption(&self) -> Option<String> {
        let is_ending = self.metadata.deletion_timestamp.is_some() || self.status.phase == "Failed";
        // An eviction that is called off leaves its condition for a while, so that alone does not count.
        let disruption = self.condition("DisruptionTarget", "True").filter(|_| is_ending);
        let by_kubelet =
            Some(&self.status.cause).filter(|cause| PREEMPTIONS.contains(&cause.reason.as_str()));
        match disruption.or(by_kubelet) {
            Some(cause) => Some(format!("was evicted ({})", cause.describe())),
            None => self.metadata.deletion_timestamp.as_ref().map(|_| "was deleted".to_owned()),
        }
    }

    fn state(&self) -> JobState {
        let about = |what: &str| format!("the pod {} {what}", self.metadata.name);
        let failed = |how: String| JobState::Ended(about(&how).into());
        let PodStatus { phase, cause, container_statuses, init_container_statuses, .. } = &self.status;
        let container = container_statuses.iter().find(|each| each.name == CONTAINER).map(|each| &each.state);
        let is_running = phase == "Running" && container.is_none_or(|state| state.running.is_some());

        if let Some(how) = self.preemption() {
            return if is_running {
                JobState::Stopping(about(&how))
            } else {
                JobState::Ended(JobExit { reason: about(&how), was_preempted: true })
            };
        }
        if is_running {
            return JobState::Running { time_left: None };
        }
        if let Some(termination) = container.and_then(|state| state.terminated.as_ref()) {
            return failed(describe_exit(termination));
        }
        let failed_init = init_container_statuses.iter().find_map(|each| {
            Some((
                &each.name,
                each.state.terminated.as_ref().filter(|termination| termination.exit_code != 0)?,
            ))
        });
        let waiting = init_container_statuses
            .iter()
            .chain(container_statuses)
            .find_map(|each| each.state.waiting.as_ref());
        match (phase.as_str(), failed_init, waiting) {
            ("Failed", Some((name, termination)), _) => {
                failed(format!("has an init container {name} that {}", describe_exit(termination)))
            }
            ("Failed", ..) => failed(format!("failed ({})", cause.describe())),
            ("Succeeded", ..) => failed("ended".to_owned()),
            (_, _, Some(cause)) if cause.reason == "InvalidImageName" => {
                failed(format!("cannot start ({})", cause.describe()))
            }
            _ => JobState::Queued(about(&match waiting.or(self.condition("PodScheduled", "False")) {
                Some(cause) => format!("is pending ({})", cause.describe()),
                None => "is pending".to_owned(),
            })),
        }
    }
}

fn describe_exit(Termination { exit_code, cause }: &Termination) -> String {
    match (exit_code, cause.reason.as_str()) {
        (_, "OOMKilled") => "ran out of memory; raise the provider's `memory`".to_owned(),
        (0, _) => "ended".to_owned(),
        (code, _) => format!("exited with {code} ({})", cause.describe()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(is_deleted: bool, status: Value) -> JobState {
        let metadata =
            json!({"name": "p", "deletionTimestamp": is_deleted.then_some("2027-01-01T00:00:00Z")});
        serde_json::from_value::<Pod>(json!({"metadata": metadata, "status": status})).unwrap().state()
    }

    fn with_container(phase: &str, state: Value) -> Value {
        json!({"phase": phase, "containerStatuses": [{"name": CONTAINER, "state": state}]})
    }

    #[test]
    fn a_pod_that_has_ended_says_how_and_only_its_own_failure_counts_against_its_provider() {
        let exited = |code: i32, reason: &str| {
            let termination = json!({"exitCode": code, "reason": reason, "message": "first\nlast\n"});
            with_container("Failed", json!({"terminated": termination}))
        };
        let init = json!([{"name": "fetch", "state": {"terminated": {"exitCode": 2, "reason": "Error"}}}]);
        for (is_deleted, status, words, is_taken) in [
            (false, exited(137, "OOMKilled"), "raise the provider's `memory`", false),
            (false, exited(1, "Error"), "exited with 1 (Error: last)", false),
            (true, exited(143, "Error"), "was deleted", true),
            (true, json!({"phase": "Pending"}), "was deleted", true),
            (
                false,
                json!({"phase": "Failed", "reason": "Evicted", "message": "low on memory"}),
                "low on memory",
                true,
            ),
            (false, json!({"phase": "Failed", "reason": "OutOfcpu"}), "failed (OutOfcpu)", false),
            (
                false,
                json!({"phase": "Failed", "initContainerStatuses": init}),
                "fetch that exited with 2",
                false,
            ),
            (
                false,
                with_container("Pending", json!({"waiting": {"reason": "InvalidImageName"}})),
                "cannot start",
                false,
            ),
        ] {
            let JobState::Ended(JobExit { reason, was_preempted }) = state(is_deleted, status) else {
                panic!("{words}")
            };
            assert!(reason.contains(words) && was_preempted == is_taken, "{reason}");
        }
    }

    #[test]
    fn a_live_pod_says_what_it_waits_for_and_drains_once_it_is_being_taken_away() {
        let pulling =
            with_container("Pending", json!({"waiting": {"reason": "ErrImagePull", "message": "not found"}}));
        assert_eq!(
            state(false, pulling),
            JobState::Queued("the pod p is pending (ErrImagePull: not found)".into())
        );
        let mut running = with_container("Running", json!({"running": {}}));
        running["conditions"] =
            json!([{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]);
        assert_eq!(state(false, running.clone()), JobState::Running { time_left: None });
        assert_eq!(
            state(true, running),
            JobState::Stopping("the pod p was evicted (PreemptionByScheduler)".into())
        );
    }
}
