//! Runs a trained model on new rows, to predict or to evaluate.

use ndarray::{ArrayView1, aview1};
use shoal_dataset::{EncodedTable, Target, UnknownClasses};
use shoal_protocol::{Figures, Invalid, Summation};

use crate::{CpuWorkspace, ModelCard, Network, ValidationAccumulator, WeightsFileError};

/// A batch holds about this many feature values, and at most `MAX_BATCH_ROWS` rows.
const BATCH_VALUES: usize = 1 << 22;
const MAX_BATCH_ROWS: usize = 256;
const ONE_SHARD: Summation = Summation { shards: 1, along_tree: false };

/// A trained model with its weights in memory.
pub struct Predictor {
    pub card: ModelCard,
    network: Network,
    weights: Vec<f32>,
}

/// Why a card and a file of weights do not make a model.
#[derive(Debug, thiserror::Error)]
pub enum PredictorError {
    #[error(transparent)]
    InvalidModel(#[from] Invalid),
    #[error(transparent)]
    Weights(#[from] WeightsFileError),
}

/// The model's prediction for one row.
pub enum Prediction<'a> {
    /// The likeliest class, and each class's probability in the order of the card's classes: (classes).
    Class(&'a str, ArrayView1<'a, f32>),
    /// A quantity in the target's own units.
    Quantity(f32),
    /// A quantity for which an f32 is too coarse.
    LargeQuantity(f64),
}

impl<'a> Prediction<'a> {
    /// Returns each class's probability. A regression has none.
    pub fn probabilities(&self) -> ArrayView1<'a, f32> {
        match self {
            Self::Class(_, probabilities) => *probabilities,
            Self::Quantity(_) | Self::LargeQuantity(_) => aview1(&[]),
        }
    }
}

impl Predictor {
    /// `file` holds the weights, as safetensors.
    pub fn new(card: ModelCard, file: &[u8]) -> Result<Self, PredictorError> {
        let network = card.network()?;
        Ok(Self { weights: network.read_safetensors(file)?, network, card })
    }

    /// Loads each batch of `data` in turn and calls `on_batch`, until that fails.
    fn for_each_batch<Error>(
        &self,
        data: &EncodedTable,
        mut on_batch: impl FnMut(&mut CpuWorkspace) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let batch_rows = (BATCH_VALUES / self.network.features()).clamp(1, MAX_BATCH_ROWS);
        let mut workspace = CpuWorkspace::new(self.network.clone(), ONE_SHARD, batch_rows);
        (0..data.rows()).step_by(batch_rows).try_for_each(|first| {
            let mut rows = first..data.rows().min(first + batch_rows as u64);
            workspace.batch.start(ONE_SHARD, (rows.end - first) as usize, ONE_SHARD.root());
            workspace.load(|features, targets| data.gather(&mut rows, features, targets));
            on_batch(&mut workspace)
        })
    }

    /// Calls `on_prediction` for each row in order, until that fails.
    pub fn predict<Error>(
        &self,
        data: &EncodedTable,
        mut on_prediction: impl FnMut(Prediction) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut probabilities = vec![0.0; self.network.outputs()];
        self.for_each_batch(data, |workspace| {
            workspace.forward(&self.weights).outer_iter().try_for_each(|outputs| {
                match &self.card.encoder.target {
                    Target::Regression { scale, .. } if scale.needs_double() => {
                        on_prediction(Prediction::LargeQuantity(scale.predict(outputs[0])))
                    }
                    Target::Regression { scale, .. } => {
                        on_prediction(Prediction::Quantity(scale.predict(outputs[0]) as f32))
                    }
                    Target::Classification { classes, .. } => {
                        let best = (1..outputs.len())
                            .fold(0, |best, class| if outputs[class] > outputs[best] { class } else { best });
                        probabilities.iter_mut().zip(outputs).for_each(|(probability, logit)| {
                            *probability = libm::expf(logit - outputs[best])
                        });
                        let total: f32 = probabilities.iter().sum();
                        probabilities.iter_mut().for_each(|probability| *probability /= total);
                        on_prediction(Prediction::Class(&classes[best], aview1(&probabilities)))
                    }
                }
            })
        })
    }

    /// Returns the model's metrics on `data`, whose rows of unknown classes are `unknown`.
    pub fn evaluate(&self, data: &EncodedTable, unknown: &UnknownClasses) -> Figures {
        let mut accumulator =
            ValidationAccumulator::new(self.card.encoder.target.clone(), data.rows(), unknown.rows.clone());
        let Ok(()) = self.for_each_batch::<std::convert::Infallible>(data, |workspace| {
            workspace.forward(&self.weights);
            workspace.compute_loss();
            accumulator.add(
                workspace.batch.piece_scores().map(|score| score.loss).sum(),
                workspace.batch.outcomes(),
            );
            Ok(())
        });
        accumulator.figures()
    }
}
