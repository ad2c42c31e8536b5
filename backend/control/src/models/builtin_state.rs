//! The weights of one of Shoal's own models. They are in memory only while the run has its share of the server's memory.

use std::{io::Write, path::Path, sync::Arc};

use shoal_model::{ModelCard, Network, Optimizer};
use shoal_protocol::{Spec, Step, Which};
use shoal_store::{Checkpoint, CheckpointError, CheckpointShape, ChunkedVector, RunFolder};

use crate::{Error, blob::parse_file, resources::check_room_for_values};

/// More than the header of any built-in model's safetensors file.
const HEADER_BYTES: u64 = 1 << 16;

#[derive(Clone)]
pub struct BuiltinState {
    pub card: Arc<ModelCard>,
    pub network: Network,
    /// Its vectors are empty while there is a `source`.
    pub checkpoint: Arc<Checkpoint>,
    pub source: Option<WeightsSource>,
}

/// Where to get the vectors of a run that has not started or resumed yet.
#[derive(Clone)]
pub struct WeightsSource {
    folder: RunFolder,
    optimizer_vectors: usize,
    start: Start,
}

#[derive(Clone, Copy)]
enum Start {
    Random {
        seed: u64,
    },
    /// The weights that the spec's `init` named.
    FirstModel,
    Checkpoint(Step),
}

pub fn checkpoint_shape(network: &Network, spec: &Spec) -> CheckpointShape {
    CheckpointShape { parameters: network.parameters(), optimizer_vectors: Optimizer::server_vectors(spec) }
}

pub fn unusable_checkpoint(path: &Path, error: &CheckpointError) -> Error {
    Error::UnusableFile {
        file: format!("the checkpoint {}", path.display()),
        cause: error.to_string(),
        is_permanent: error.is_permanent(),
    }
}

impl WeightsSource {
    /// The run goes on from the checkpoint of this step, or else from its start.
    pub fn new(spec: &Spec, folder: RunFolder, checkpoint: Option<Step>) -> Self {
        let start = match checkpoint {
            Some(step) => Start::Checkpoint(step),
            None if spec.init.is_some() => Start::FirstModel,
            None => Start::Random { seed: spec.seed },
        };
        Self { folder, optimizer_vectors: Optimizer::server_vectors(spec), start }
    }

    /// Returns `header`, a checkpoint without vectors, with its vectors.
    pub fn load(&self, network: &Network, header: &Checkpoint) -> Result<Checkpoint, Error> {
        let parameters = network.parameters();
        if let Start::Checkpoint(step) = self.start {
            return self.load_checkpoint(step, parameters, header);
        }
        check_room_for_values(2 * parameters)?;
        let weights = if let Start::Random { seed } = self.start {
            let mut weights = vec![0.0; parameters];
            network.initialise(seed, &mut weights);
            weights
        } else {
            parse_file(&self.folder.first_model(), |file| network.read_safetensors(file))?
        };
        let zeros = ChunkedVector::from(vec![0.0; parameters]);
        Ok(Checkpoint {
            weights: weights.into(),
            optimizer: vec![zeros; self.optimizer_vectors],
            ..header.clone()
        })
    }

    fn load_checkpoint(
        &self,
        step: Step,
        parameters: usize,
        header: &Checkpoint,
    ) -> Result<Checkpoint, Error> {
        check_room_for_values((2 + self.optimizer_vectors) * parameters)?;
        let path = self.folder.checkpoint(step);
        let shape = CheckpointShape { parameters, optimizer_vectors: self.optimizer_vectors };
        let mut checkpoint =
            Checkpoint::read(&path, shape).map_err(|error| unusable_checkpoint(&path, &error))?;
        // The header may have been given a validation from the history, which the file lacks. Or else a fork skips it.
        if checkpoint.position.validation_due && !header.position.validation_due {
            match header.latest.clone().filter(|validation| validation.step == step) {
                Some(validation) => checkpoint.finish_validation(validation),
                None => checkpoint.position.validation_due = false,
            }
        }
        Ok(checkpoint)
    }
}

impl BuiltinState {
    /// Returns the state with its vectors, which it reads from the source if they are not in memory.
    pub(super) fn load(&self) -> Result<Self, Error> {
        let Some(source) = &self.source else { return Ok(self.clone()) };
        let checkpoint = Arc::new(source.load(&self.network, &self.checkpoint)?);
        Ok(Self { checkpoint, source: None, ..self.clone() })
    }

    pub(super) fn file_bytes(&self) -> u64 {
        4 * self.network.parameters() as u64 + HEADER_BYTES
    }

    pub(super) fn write_safetensors(&self, which: Which, out: &mut dyn Write) -> Result<(), Error> {
        let weights = match which {
            Which::Best => &self.checkpoint.best.as_ref().ok_or(Error::NoBestWeights)?.1,
            Which::Last => &self.checkpoint.weights,
        };
        check_room_for_values(weights.len())?;
        Ok(self.network.write_safetensors(&weights.to_vec(), out)?)
    }
}
