//! What must hold in every simulated run of a script, whatever its faults.

use std::collections::BTreeMap;

use shoal_protocol::{RoundId, Step, WorkerId};

use super::{script::Script, store::SimState, world::Process};
use crate::{Engine, EngineOutput, RecordedHistory, ReplicaOutput};

pub struct Invariants {
    reference: Vec<f32>,
    validate_every: u64,
    /// The loss of each step in the history, from step 1.
    losses: Vec<f64>,
    validated: Vec<Step>,
    pub main: Option<WorkerId>,
    pub allows_drift: bool,
    /// Once a replica has been disturbed, the weights may differ from the plain loop's.
    pub has_drifted: bool,
    pub is_irreproducible: bool,
    pub has_lost_frame: bool,
    /// The sum of each committed round, as the first member read it.
    sums: BTreeMap<RoundId, Vec<f32>>,
}

impl Invariants {
    pub fn new(script: &Script) -> Self {
        Self {
            reference: script.reference_run(),
            validate_every: script.validate_every,
            losses: Vec::new(),
            validated: Vec::new(),
            main: None,
            allows_drift: false,
            has_drifted: false,
            is_irreproducible: false,
            has_lost_frame: false,
            sums: BTreeMap::new(),
        }
    }

    pub fn forget(&mut self, worker: WorkerId) {
        self.main.take_if(|main| *main == worker);
    }

    fn keep_steps(&mut self, last: Step) {
        self.losses.truncate(last.0 as usize);
        self.validated.retain(|step| *step <= last);
    }

    /// Forgets up to `count` steps that a crash has lost, and returns the history after the checkpoint.
    pub fn lose_steps(&mut self, count: usize, checkpoint: Step) -> RecordedHistory {
        self.main = None;
        self.keep_steps(checkpoint.max(Step(self.losses.len().saturating_sub(count) as u64)));
        let losses = self.losses[checkpoint.0 as usize..].iter().copied().collect();
        RecordedHistory { losses, validated_through: self.validated.last().copied().unwrap_or_default() }
    }

    pub fn observe(&mut self, output: &EngineOutput) {
        match output {
            EngineOutput::Step(report) => {
                self.losses.push(report.loss);
                assert_eq!(report.step.0, self.losses.len() as u64, "each step is reported once, in order");
                assert!(
                    self.has_drifted || report.loss == f64::from(self.reference[self.losses.len()]),
                    "step {} differs",
                    report.step
                );
            }
            EngineOutput::Validation(validation) => self.validated.push(validation.step),
            EngineOutput::Rewound { step, reason } => {
                assert!(self.has_drifted, "the run was rewound: {reason}");
                self.is_irreproducible = true;
                self.keep_steps(*step);
            }
            EngineOutput::Released(worker) | EngineOutput::Evicted(worker, _) => self.forget(*worker),
            EngineOutput::MalformedResult(worker) => panic!("worker {worker} was taken to be malformed"),
            EngineOutput::Replicas(output) => self.observe_replicas(output),
            _ => {}
        }
    }

    fn observe_replicas(&mut self, output: &ReplicaOutput) {
        match output {
            ReplicaOutput::Main { worker, is_main: true } => {
                assert_eq!(self.main.replace(*worker), None, "there is at most one main");
            }
            ReplicaOutput::Main { worker, is_main: false } => self.forget(*worker),
            ReplicaOutput::Expelled(worker, reason) => {
                assert!(self.has_drifted, "worker {worker} was expelled: {reason}");
                self.forget(*worker);
            }
            ReplicaOutput::Warning { message, is_irreproducible: false } => {
                let is_stall = self.has_lost_frame && message.contains("exchanged no block");
                assert!(is_stall || message.contains("has no link to worker"), "{message}");
            }
            ReplicaOutput::Warning { message, .. } => {
                assert!(self.has_drifted && message.contains("weight"), "{message}");
                self.is_irreproducible = true;
            }
            ReplicaOutput::Failed(reason) => panic!("the run failed: {reason}"),
            _ => {}
        }
    }

    /// This holds even if a replica has drifted, so that its shards come out differently elsewhere.
    pub fn check_sum(&mut self, round_id: RoundId, sum: &[f32]) {
        assert_eq!(
            self.sums.entry(round_id).or_insert_with(|| sum.to_vec()),
            sum,
            "two members have different sums"
        );
        assert!(sum.iter().all(|value| value.abs() < 1e5), "a retracted piece was added");
    }

    pub fn check_engine(&self, engine: &Engine) {
        assert_eq!(engine.status().last_recorded_step.0, self.losses.len() as u64);
    }

    pub fn check_state(&self, SimState { header, weight }: &SimState) {
        assert!(
            self.has_drifted || *weight == self.reference[header.position.step.0 as usize],
            "the saved state differs"
        );
    }

    pub fn check_end(&self, saved: &SimState, processes: &BTreeMap<WorkerId, Process>) {
        let last_step = self.reference.len() as u64 - 1;
        assert_eq!((saved.header.position.step.0, self.losses.len() as u64), (last_step, last_step));
        self.check_state(saved);
        let main = &processes[&self.main.expect("the run ends with a main")].replica;
        assert_eq!(
            (main.held, main.weight),
            (Some(Step(last_step)), saved.weight),
            "main has the saved state"
        );
        let expected: Vec<Step> =
            (1..=last_step).filter(|step| step.is_multiple_of(self.validate_every)).map(Step).collect();
        assert_eq!(self.validated, expected, "each validation is reported once");
        let best = expected
            .into_iter()
            .min_by(|a, b| self.reference[a.0 as usize].total_cmp(&self.reference[b.0 as usize]));
        assert!(
            self.has_drifted || saved.header.best.as_ref().map(|best| best.step) == best,
            "the best weights were lost"
        );
    }
}
