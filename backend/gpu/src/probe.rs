//! A small model with its data, which can be computed on a GPU and on the CPU. A worker's self-test compares the two.

use ndarray::{Array1, Array2, ArrayViewMut1, ArrayViewMut2};
use shoal_dataset::RowOrder;
use shoal_model::{
    CpuWorkspace, DropoutPosition, FingerprintProbe, Network, Optimizer, ParameterUpdate, squared_norm,
};
use shoal_protocol::{BLOCK_VALUES, GpuSpec, LossSum, OptimizerSpec, ShardRange, Step, Summation};

use crate::{Error, Gpu, GpuStep, GpuTrainer, GpuWorkspace, RowSource};

pub struct Probe {
    pub network: Network,
    pub weights: Vec<f32>,
    /// (rows, features)
    pub features: Array2<f32>,
    pub targets: Array1<f32>,
    pub class_weights: Vec<f32>,
    pub summation: Summation,
    pub batch_rows: usize,
}

/// One piece's loss, and its flat gradient.
pub type Piece = (LossSum, Vec<f32>);

/// The losses of some steps, and the weights and the optimizer's vectors after them.
#[derive(Debug, PartialEq)]
pub struct Trained {
    pub losses: Vec<LossSum>,
    pub state: Vec<Vec<f32>>,
}

impl RowSource for Probe {
    fn rows(&self) -> u64 {
        self.targets.len() as u64
    }

    fn gather(
        &self,
        rows: &mut dyn Iterator<Item = u64>,
        mut features: ArrayViewMut2<f32>,
        mut targets: ArrayViewMut1<f32>,
    ) {
        for (index, row) in rows.enumerate() {
            features.row_mut(index).assign(&self.features.row(row as usize));
            targets[index] = self.target(row);
        }
    }

    fn target(&self, row: u64) -> f32 {
        self.targets[row as usize]
    }
}

impl Default for Probe {
    /// Returns a CNN, which has every kind of layer.
    fn default() -> Self {
        let FingerprintProbe { network, weights } = FingerprintProbe::default();
        let mut features = Array2::zeros((FingerprintProbe::ROWS, network.features()));
        let mut targets = Array1::zeros(FingerprintProbe::ROWS);
        FingerprintProbe::fill(features.view_mut(), targets.view_mut());
        Self {
            network,
            weights,
            features,
            targets,
            class_weights: Vec::new(),
            summation: FingerprintProbe::SUMMATION,
            batch_rows: FingerprintProbe::ROWS,
        }
    }
}

impl Probe {
    pub fn workspace(&self, gpu: Gpu, spec: &GpuSpec) -> Result<GpuWorkspace, Error> {
        let mut workspace =
            GpuWorkspace::new(gpu, self.network.clone(), self.summation, self.batch_rows, spec)?;
        workspace.batch.class_weights.clone_from(&self.class_weights);
        Ok(workspace)
    }

    /// Returns the steps of a run from its first on, epoch after epoch.
    pub fn steps(&self, lr: f64) -> impl Iterator<Item = GpuStep> {
        let offsets = |epoch| (0..self.rows()).step_by(self.batch_rows).map(move |offset| (epoch, offset));
        (1..).zip((0..).flat_map(offsets)).map(move |(step, (epoch, epoch_offset))| GpuStep {
            step: Step(step),
            lr,
            order: RowOrder::new(self.rows(), 1, epoch),
            position: DropoutPosition { dropout_key: !u64::from(epoch), epoch_offset },
            rows: self.batch_rows.min((self.rows() - epoch_offset) as usize),
            summation: self.summation,
        })
    }

    pub fn first_step(&self) -> GpuStep {
        self.steps(0.0).next().expect("the steps never end")
    }

    /// Computes these shards of a step as a worker's task.
    pub fn pieces(
        &self,
        workspace: &mut GpuWorkspace,
        weights: &[f32],
        step: &GpuStep,
        shards: ShardRange,
    ) -> Result<Vec<Piece>, Error> {
        workspace.batch.training = Some(step.position);
        let rows = workspace.batch.start(step.summation, step.rows, shards);
        workspace.load(self, 0, step.sources().skip(rows.start).take(rows.len()));
        for (index, layer) in self.network.layers.iter().enumerate() {
            workspace.write_weights(index, &[&weights[layer.range()]]);
            workspace.forward_layer(index);
        }
        let mut gradients = vec![vec![f32::NAN; weights.len()]; workspace.batch.pieces().count()];
        workspace.loss_and_backward(|index, pieces| {
            let range = self.network.layers[index].range();
            for (gradient, piece) in gradients.iter_mut().zip(pieces.chunks(range.len())) {
                gradient[range.clone()].copy_from_slice(piece);
            }
        })?;
        Ok(workspace.batch.piece_scores().zip(gradients).collect())
    }

    /// Computes the whole of the first step's batch.
    pub fn on_gpu(&self, workspace: &mut GpuWorkspace) -> Result<Piece, Error> {
        Ok(self.pieces(workspace, &self.weights, &self.first_step(), self.summation.root())?.remove(0))
    }

    pub fn on_cpu(&self) -> Piece {
        let step = self.first_step();
        let mut workspace = CpuWorkspace::new(self.network.clone(), self.summation, step.rows);
        workspace.batch.training = Some(step.position);
        workspace.batch.class_weights.clone_from(&self.class_weights);
        workspace.batch.start(self.summation, step.rows, self.summation.root());
        workspace.load(|features, targets| self.gather(&mut step.sources(), features, targets));
        let mut gradients = [vec![0.0; self.weights.len()]];
        workspace.forward(&self.weights);
        workspace.compute_loss();
        workspace.backward(&self.weights, &mut gradients);
        let [gradient] = gradients;
        (workspace.batch.piece_scores().next().expect("a whole batch is one piece"), gradient)
    }

    /// Takes these steps as a worker and a parameter server do, up to the first that is not finite.
    pub fn train_sharded(
        &self,
        workspace: &mut GpuWorkspace,
        spec: OptimizerSpec,
        steps: &[GpuStep],
    ) -> Result<Trained, Error> {
        let mut optimizer = Optimizer::new(spec.rule, self.weights.len());
        let state = |weights: Vec<f32>, optimizer: &Optimizer| {
            [weights].into_iter().chain(optimizer.state().iter().map(|vector| vector.to_vec())).collect()
        };
        let mut trained = Trained { losses: Vec::new(), state: state(self.weights.clone(), &optimizer) };
        for step in steps {
            let old_weights = &trained.state[0];
            let (loss, mut values) =
                self.pieces(workspace, old_weights, step, step.summation.root())?.remove(0);
            let blocks =
                self.network.layers.iter().flat_map(|layer| values[layer.range()].chunks(BLOCK_VALUES));
            let clip = spec.clip_factor(|| blocks.map(squared_norm).sum::<f64>().sqrt() / loss.divisor());
            let scale = clip as f32 / loss.divisor() as f32;
            let update = ParameterUpdate { values: &mut values, addend: None, scale, old_weights };
            if !(loss.loss.is_finite() && optimizer.apply(step.step, step.lr, update)) {
                break;
            }
            trained.losses.push(loss);
            trained.state = state(values, &optimizer);
        }
        Ok(trained)
    }

    /// Takes these steps as one burst.
    pub fn train_fused(
        &self,
        workspace: &mut GpuWorkspace,
        spec: OptimizerSpec,
        steps: &[GpuStep],
    ) -> Result<Trained, Error> {
        let mut trainer = GpuTrainer::new(workspace, spec, self.batch_rows)?;
        for (index, layer) in self.network.layers.iter().enumerate() {
            trainer.write(workspace, index, 0, &[&self.weights[layer.range()]]);
        }
        let losses = trainer.take_steps(workspace, self, steps)?;
        let mut state = vec![Vec::new(); trainer.vectors()];
        for (vector, flat) in state.iter_mut().enumerate() {
            for layer in 0..self.network.layers.len() {
                trainer.read(workspace, layer, vector, |values| flat.extend(values))?;
            }
        }
        Ok(Trained { losses, state })
    }
}
