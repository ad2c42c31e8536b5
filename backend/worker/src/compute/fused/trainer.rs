//! Takes fused steps, and keeps a way back from one that is not finite.
//!
//! A step overwrites the state. Keeping the old weights too would cost every step a share of the cache, so the trainer
//! instead copies the state now and then. After a step that is not finite, it repeats the steps since that copy.

use std::time::{Duration, Instant};

use shoal_buffers::{Buffer, BufferPool, FusedStep, SharedValues};
use shoal_model::{CpuWorkspace, FusedWorkspace, Optimizer, PackedState};
use shoal_protocol::{BlockLayout, LossSum, RoundPlan, Task};

use super::FusedSetup;
use crate::{Error, data::RunData};

/// The state is copied when the steps since the last copy have taken this many times as long as copying does.
const STEP_TIME_PER_COPY_TIME: u32 = 200;

pub struct FusedTrainer {
    data: RunData,
    layout: BlockLayout,
    /// The weights and the optimizer's vectors.
    vectors: usize,
    threads_per_worker: usize,
    /// The CPUs of each worker that the team stands for. A worker that is not pinned has none.
    placement: Vec<Vec<u32>>,
    workspace: FusedWorkspace,
    state: PackedState,
    backup: Backup,
}

/// An earlier state, and the steps that lead from it to the present one.
struct Backup {
    state: PackedState,
    copy_time: Duration,
    plans: Vec<RoundPlan>,
    step_time: Duration,
}

impl Backup {
    fn renew(&mut self, state: &PackedState) {
        let started = Instant::now();
        self.state.copy_from(state);
        self.copy_time = started.elapsed();
        self.plans.clear();
        self.step_time = Duration::ZERO;
    }
}

impl FusedTrainer {
    pub fn open(FusedSetup { spec, card, network, files, .. }: &FusedSetup) -> Result<Self, Error> {
        // The workers have opened the same files, and have logged whatever there is to say.
        let data = RunData::open(spec, card, files, drop)?;
        let rows = data.training.rows().min(spec.largest_batch().into()) as usize;
        let mut workspace = CpuWorkspace::new(network.clone(), spec.summation(), rows);
        workspace.batch.class_weights.clone_from(&card.class_weights);
        let zeros = || PackedState::zeros(&network.layers, &spec.optimizer);
        Ok(Self {
            data,
            layout: network.layout(),
            vectors: 1 + Optimizer::server_vectors(spec),
            threads_per_worker: spec.workers.threads as usize,
            placement: Vec::new(),
            workspace: FusedWorkspace::new(workspace, spec.optimizer, rows),
            state: zeros(),
            backup: Backup {
                state: zeros(),
                copy_time: Duration::ZERO,
                plans: Vec::new(),
                step_time: Duration::ZERO,
            },
        })
    }

    pub fn load(&mut self, blocks: &[Vec<SharedValues>]) {
        for layer in 0..self.workspace.workspace.layers() {
            for vector in 0..self.vectors {
                let values = blocks[self.layout.blocks_of(layer)].iter().map(|block| &block[vector][..]);
                self.state.write(layer, vector, &values.collect::<Vec<_>>());
            }
        }
        self.backup.renew(&self.state);
    }

    pub fn copy_state(&self, pool: &BufferPool) -> Vec<Vec<Buffer>> {
        let take_block =
            |block| (0..self.vectors).map(|_| pool.take(self.layout.values(block).len())).collect();
        let mut blocks: Vec<Vec<Buffer>> = (0..self.layout.blocks()).map(take_block).collect();
        for layer in 0..self.workspace.workspace.layers() {
            for vector in 0..self.vectors {
                let values =
                    blocks[self.layout.blocks_of(layer)].iter_mut().map(|block| &mut block[vector][..]);
                self.state.read(layer, vector, &mut values.collect::<Vec<_>>());
            }
        }
        blocks
    }

    /// Starts a new team, unless the present one stands for workers on these CPUs. The calling thread is its first.
    pub fn use_workers(&mut self, placement: Vec<Vec<u32>>) -> Result<(), Error> {
        if placement == self.placement {
            return Ok(());
        }
        let threads_per_worker = self.threads_per_worker;
        let cpus = placement.clone();
        let pin = move |thread: usize| {
            let cpus = &cpus[thread / threads_per_worker];
            if !cpus.is_empty() {
                // The worker's own thread has been pinned to these CPUs, and has reported any failure.
                shoal_hardware::pin(cpus).ok();
            }
        };
        pin(0);
        let count = placement.len() * threads_per_worker;
        let spawned = self.workspace.workspace.threads.spawn_with(count, pin);
        spawned.map_err(|error| Error::Threads(count as u32, error.into()))?;
        self.placement = placement;
        Ok(())
    }

    /// Takes one step. After an error, the state is as it was before.
    pub fn step(&mut self, plan: RoundPlan) -> Result<FusedStep, Error> {
        let started = Instant::now();
        if self.backup.step_time > STEP_TIME_PER_COPY_TIME * self.backup.copy_time {
            self.backup.renew(&self.state);
        }
        let loss = self.compute(plan).inspect_err(|error| {
            if let Error::NonFiniteStep(_) = error {
                self.go_back();
            }
        })?;
        let ended = Instant::now();
        self.backup.plans.push(plan);
        self.backup.step_time += ended - started;

        let threads = self.workspace.workspace.threads.take_busy_times(ended - started);
        let busy =
            threads.chunks(self.threads_per_worker).filter_map(|threads| threads.iter().max().copied());
        Ok(FusedStep { loss, started, ended, busy: busy.collect() })
    }

    fn compute(&mut self, plan: RoundPlan) -> Result<LossSum, Error> {
        self.data.load_batch(Task { plan, shards: plan.summation.root() }, &mut self.workspace.workspace)?;
        let step = plan.version.next();
        self.workspace.step(&mut self.state, step, plan.lr).map_err(|_| Error::NonFiniteStep(step))
    }

    fn go_back(&mut self) {
        self.state.copy_from(&self.backup.state);
        for plan in self.backup.plans.clone() {
            self.compute(plan).expect("a step that has succeeded can be repeated");
        }
    }
}
