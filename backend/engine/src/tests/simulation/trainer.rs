//! The simulated fused trainers: that of the threads, and each worker's GPU. Each carries out each order at once, and its reports arrive later, in order.

use std::{collections::VecDeque, time::Duration};

use shoal_buffers::{Buffer, Frame, FusedOrder, FusedReport, FusedStep, ToTrainerFrame};
use shoal_model::Optimizer;
use shoal_protocol::{FromTrainer, FromWorker, LossSum, RoundPlan, Step, ToTrainer, WorkerId};

use super::{events::SimEvent, world::World};
use crate::tests::toy_job::{MILLISECOND, PARAMETERS};

/// Each block's weight and velocity.
type State = Vec<[f32; 2]>;

#[derive(Default)]
pub struct SimTrainer {
    state: State,
    reports: VecDeque<FusedReport>,
    is_lost: bool,
}

#[derive(Default)]
pub struct SimGpu {
    state: State,
    reports: VecDeque<Frame<FromTrainer, Buffer>>,
}

impl SimGpu {
    pub fn owes_report(&self) -> bool {
        !self.reports.is_empty()
    }
}

impl World {
    pub fn send_to_trainer(&mut self, order: FusedOrder) {
        let mut state = std::mem::take(&mut self.trainer.state);
        match order {
            _ if self.trainer.is_lost => {}
            FusedOrder::Load(blocks) => {
                state = blocks.iter().map(|block| [block[0][0], block[1][0]]).collect()
            }
            FusedOrder::Steps { plans, workers } => {
                let time = Duration::from_micros(self.rng.u64(500..5_000));
                let losses = self.take_fused_steps(&mut state, &plans);
                let failure = (losses.len() < plans.len()).then(String::new);
                let (started, ended) = (self.now, self.now + time);
                let step = |loss| FusedStep { loss, started, ended, busy: vec![time; workers.len()] };
                self.report(FusedReport::Steps { steps: losses.into_iter().map(step).collect(), failure });
            }
            FusedOrder::Fetch => self.report(FusedReport::State(self.copy_state(&state))),
            FusedOrder::Release => state.clear(),
            FusedOrder::Place(..) => {}
        }
        self.trainer.state = state;
    }

    pub fn send_to_gpu(&mut self, worker: WorkerId, Frame { message, tensors }: ToTrainerFrame) {
        let Some(mut gpu) = self.workers.get_mut(&worker).map(|worker| std::mem::take(&mut worker.gpu))
        else {
            return;
        };
        let owed = gpu.reports.len();
        match message {
            ToTrainer::Block(_) => gpu.state.push([tensors[0][0], tensors[1][0]]),
            ToTrainer::Steps(plans) => {
                let losses = self.take_fused_steps(&mut gpu.state, &plans);
                gpu.reports.push_back(FromTrainer::Steps { losses, busy: Duration::MAX }.into());
            }
            ToTrainer::Fetch => {
                let blocks = self.copy_state(&gpu.state).into_iter();
                gpu.reports.extend(blocks.map(|tensors| Frame { message: FromTrainer::Block, tensors }));
            }
            ToTrainer::Release => gpu.state.clear(),
        }
        (owed..gpu.reports.len())
            .for_each(|_| self.schedule_within(5 * MILLISECOND, SimEvent::GpuReports(worker)));
        self.workers.get_mut(&worker).unwrap().gpu = gpu;
    }

    /// Takes the steps, or now and then fails at one of them.
    fn take_fused_steps(&mut self, state: &mut State, plans: &[RoundPlan]) -> Vec<LossSum> {
        assert_eq!(state.len(), PARAMETERS, "only a loaded state is trained");
        let count = if self.rng.u8(..20) == 0 { self.rng.usize(..plans.len()) } else { plans.len() };
        let mut weights: [f32; PARAMETERS] = std::array::from_fn(|block| state[block][0]);
        let velocity = state.iter().map(|block| block[1]).collect();
        let mut optimizer = Optimizer::restore(self.job.config.optimizer.rule, vec![velocity]);
        let mut losses = Vec::new();
        for plan in &plans[..count] {
            self.invariants.check_weights(plan.version, &weights);
            let loss;
            (weights, loss) = self.job.take_step(plan, Step(plan.version.0 + 1), &weights, &mut optimizer);
            losses.push(LossSum { loss, weight: plan.rows.into() });
        }
        *state = (0..PARAMETERS).map(|block| [weights[block], optimizer.state()[0][block]]).collect();
        losses
    }

    fn copy_state(&self, state: &State) -> Vec<Vec<Buffer>> {
        assert_eq!(state.len(), PARAMETERS, "only a loaded state is fetched");
        state.iter().map(|block| block.map(|value| self.job.slices.pool.copy(&[value])).into()).collect()
    }

    pub fn deliver_gpu_report(&mut self, worker: WorkerId) {
        let report = self.workers.get_mut(&worker).and_then(|worker| worker.gpu.reports.pop_front());
        if let Some(Frame { message, tensors }) = report {
            self.invariants.restart_stall_timer(self.now);
            self.engine.handle_worker_frame(
                worker,
                Frame { message: FromWorker::Fused(message), tensors },
                self.now,
            );
        }
    }

    /// The trainer panics, and the reports that it has not sent yet are never made.
    pub fn lose_trainer(&mut self) {
        if !self.trainer.state.is_empty() {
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
