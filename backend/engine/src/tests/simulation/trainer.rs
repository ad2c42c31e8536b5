//! A simulated fused trainer. It carries out each order at once, and its reports arrive later, in order.

use std::{collections::VecDeque, time::Duration};

use shoal_buffers::{FusedOrder, FusedReport, FusedStep};
use shoal_model::Optimizer;
use shoal_protocol::{LossSum, RoundPlan, Step};

use super::{events::SimEvent, world::World};
use crate::tests::toy_job::{MILLISECOND, PARAMETERS};

#[derive(Default)]
pub struct SimTrainer {
    state: Option<([f32; PARAMETERS], Optimizer)>,
    reports: VecDeque<FusedReport>,
    is_lost: bool,
}

impl World {
    pub fn send_to_trainer(&mut self, order: FusedOrder) {
        match order {
            _ if self.trainer.is_lost => {}
            FusedOrder::Load(blocks) => {
                let vector = |index: usize| std::array::from_fn(|block| blocks[block][index][0]);
                let optimizer = Optimizer::restore(self.job.config.optimizer.rule, vec![vector(1).to_vec()]);
                self.trainer.state = Some((vector(0), optimizer));
            }
            FusedOrder::Steps { plans, workers } => {
                let fails = self.rng.u8(..20) == 0;
                let count = if fails { self.rng.usize(..plans.len()) } else { plans.len() };
                let steps =
                    plans[..count].iter().map(|plan| self.take_fused_step(plan, workers.len())).collect();
                self.report(FusedReport::Steps { steps, failure: fails.then(String::new) });
            }
            FusedOrder::Fetch => {
                let (weights, optimizer) =
                    self.trainer.state.as_ref().expect("only a loaded state is fetched");
                let vectors = |block: usize| [weights[block], optimizer.state()[0][block]];
                let copy = |value: f32| self.job.slices.pool.copy(&[value]);
                let blocks = (0..PARAMETERS).map(|block| vectors(block).map(copy).into()).collect();
                self.report(FusedReport::State(blocks));
            }
            FusedOrder::Release => self.trainer.state = None,
            FusedOrder::Place(..) => {}
        }
    }

    fn take_fused_step(&mut self, plan: &RoundPlan, workers: usize) -> FusedStep {
        let (weights, optimizer) = self.trainer.state.as_mut().expect("only a loaded state is trained");
        self.invariants.check_weights(plan.version, weights);
        let loss;
        (*weights, loss) = self.job.take_step(plan, Step(plan.version.0 + 1), weights, optimizer);
        let time = Duration::from_micros(self.rng.u64(500..5_000));
        let loss = LossSum { loss, weight: plan.rows.into() };
        FusedStep { loss, started: self.now, ended: self.now + time, busy: vec![time; workers] }
    }

    /// The trainer panics, and the reports that it has not sent yet are never made.
    pub fn lose_trainer(&mut self) {
        if self.trainer.state.is_some() {
            self.trainer = SimTrainer { is_lost: true, ..SimTrainer::default() };
            self.report(FusedReport::Lost(String::new()));
        }
    }

    fn report(&mut self, report: FusedReport) {
        self.trainer.reports.push_back(report);
        self.schedule_within(5 * MILLISECOND, SimEvent::TrainerReports);
    }

    pub fn deliver_trainer_report(&mut self) {
        if let Some(report) = self.trainer.reports.pop_front() {
            self.invariants.restart_stall_timer(self.now);
            self.engine.handle_fused_report(report, self.now);
        }
    }
}
