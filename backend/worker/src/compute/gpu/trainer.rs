//! Keeps the model's state on the GPU, and follows the run's orders to load it, train it and send it back.

use std::{mem, sync::Arc, time::Instant};

use shoal_buffers::{Buffer, Frame, ToTrainerFrame};
use shoal_gpu::{GpuStep, GpuTrainer, GpuWorkspace};
use shoal_protocol::{
    BLOCK_VALUES, BlockLayout, FromTrainer, MAX_BURST_STEPS, Pass, RoundPlan, Step, ToTrainer,
};

use crate::{Error, ProtocolViolation, TaskQueue, data::RunData};

pub struct ResidentState {
    trainer: GpuTrainer,
    layout: BlockLayout,
    /// The vectors of each block that has arrived of the next state.
    arriving: Vec<Vec<Arc<Buffer>>>,
    /// The step whose state the GPU holds, if any.
    step: Option<Step>,
}

impl ResidentState {
    pub fn new(trainer: GpuTrainer, layout: BlockLayout) -> Self {
        Self { trainer, layout, arriving: Vec::new(), step: None }
    }

    /// Returns whether the GPU has the weights of this step. If not, the state is dropped, since a task's weights
    /// overwrite it.
    pub fn keep_if_at(&mut self, step: Step) -> bool {
        self.step.take_if(|own| *own != step);
        self.step.is_some()
    }

    pub fn follow_order(
        &mut self,
        Frame { message, tensors }: ToTrainerFrame,
        workspace: &mut GpuWorkspace,
        data: &RunData,
        tasks: &TaskQueue,
    ) -> Result<(), Error> {
        match message {
            ToTrainer::Block(step) => self.load_block(step, tensors, workspace),
            ToTrainer::Steps(plans) => {
                tasks.report(self.take_steps(&plans, workspace, data)?.into());
                Ok(())
            }
            ToTrainer::Fetch => self.send_state(workspace, tasks),
            ToTrainer::Release => {
                self.step = None;
                Ok(())
            }
        }
    }

    fn load_block(
        &mut self,
        step: Step,
        vectors: Vec<Arc<Buffer>>,
        workspace: &GpuWorkspace,
    ) -> Result<(), Error> {
        let values = self.layout.values(self.arriving.len()).len();
        if vectors.len() != self.trainer.vectors() || vectors.iter().any(|vector| vector.len() != values) {
            return Err(ProtocolViolation::BlockSize.into());
        }
        self.arriving.push(vectors);
        if self.arriving.len() < self.layout.blocks() {
            return Ok(());
        }
        let blocks = mem::take(&mut self.arriving);
        for layer in 0..self.layout.layers() {
            for vector in 0..self.trainer.vectors() {
                let values = blocks[self.layout.blocks_of(layer)].iter().map(|block| &block[vector][..]);
                self.trainer.write(workspace, layer, vector, &values.collect::<Vec<_>>());
            }
        }
        self.step = Some(step);
        Ok(())
    }

    fn take_steps(
        &mut self,
        plans: &[RoundPlan],
        workspace: &mut GpuWorkspace,
        data: &RunData,
    ) -> Result<FromTrainer, Error> {
        let started = Instant::now();
        let first =
            self.step.filter(|_| plans.len() <= MAX_BURST_STEPS).ok_or(ProtocolViolation::FusedOrder)?;
        let step = |(version, plan): (u64, &RoundPlan)| match plan.pass {
            Pass::Train { epoch } if plan.version == Step(version) && self.trainer.has_room_for(plan) => {
                let (order, position) = data.training_position(epoch, plan.offset);
                let RoundPlan { lr, rows, summation, .. } = *plan;
                Ok(GpuStep { step: plan.version.next(), lr, order, position, rows: rows as usize, summation })
            }
            _ => Err(ProtocolViolation::FusedOrder),
        };
        let steps = (first.0..).zip(plans).map(step).collect::<Result<Vec<_>, _>>()?;
        let losses = self.trainer.take_steps(workspace, &data.training, &steps)?;
        data.training.check_intact()?;
        self.step = Some(Step(first.0 + losses.len() as u64));
        Ok(FromTrainer::Steps { losses, busy: started.elapsed() })
    }

    fn send_state(&self, workspace: &mut GpuWorkspace, tasks: &TaskQueue) -> Result<(), Error> {
        self.step.ok_or(ProtocolViolation::FusedOrder)?;
        for layer in 0..self.layout.layers() {
            let mut blocks: Vec<Vec<Buffer>> = self.layout.blocks_of(layer).map(|_| Vec::new()).collect();
            for vector in 0..self.trainer.vectors() {
                self.trainer.read(workspace, layer, vector, |values| {
                    for (block, values) in blocks.iter_mut().zip(values.chunks(BLOCK_VALUES)) {
                        block.push(tasks.pool().copy(values));
                    }
                })?;
            }
            blocks
                .into_iter()
                .for_each(|tensors| tasks.report(Frame { message: FromTrainer::Block, tensors }));
        }
        Ok(())
    }
}
