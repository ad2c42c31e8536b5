//! A run's model with its weights. Those are in memory only while the run has its share of the server's memory.

use std::{
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use sha2::{Digest, Sha256};
use shoal_model::Optimizer;
use shoal_protocol::{Incarnation, Run, Spec, Step, Which};
use shoal_store::{Checkpoint, CheckpointError, CheckpointShape, ChunkedVector, RunFolder};

use super::model::Model;
use crate::{Error, blob::parse_file, resources::check_room_for_values};

#[derive(Clone)]
pub struct ModelState {
    pub model: Model,
    /// Its vectors are empty while there is a `source`.
    pub checkpoint: Arc<Checkpoint>,
    pub source: Option<WeightsSource>,
    /// Within one incarnation, a step has only one set of weights.
    pub incarnation: Incarnation,
}

/// Where to get the vectors of a run that has not started or resumed yet.
#[derive(Clone)]
pub struct WeightsSource {
    folder: RunFolder,
    shape: CheckpointShape,
    start: Start,
}

#[derive(Clone, Copy)]
enum Start {
    Random {
        seed: u64,
    },
    /// The weights that the spec's `init` named, or that a script sent.
    FirstModel,
    Checkpoint(Step),
}

pub fn checkpoint_shape(model: &Model, spec: &Spec) -> CheckpointShape {
    CheckpointShape { parameters: model.parameters(), optimizer_vectors: Optimizer::server_vectors(spec) }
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
    pub fn new(model: &Model, spec: &Spec, folder: RunFolder, checkpoint: Option<Step>) -> Self {
        let start = match checkpoint {
            Some(step) => Start::Checkpoint(step),
            None if spec.init.is_some() || spec.is_external() => Start::FirstModel,
            None => Start::Random { seed: spec.seed },
        };
        Self { folder, shape: checkpoint_shape(model, spec), start }
    }

    /// Returns `header`, a checkpoint without vectors, with its vectors.
    pub fn load(&self, model: &Model, header: &Checkpoint) -> Result<Checkpoint, Error> {
        if let Start::Checkpoint(step) = self.start {
            return self.load_checkpoint(step, header);
        }
        let CheckpointShape { parameters, optimizer_vectors } = self.shape;
        check_room_for_values(2 * parameters)?;
        let first_model = self.folder.first_model();
        let weights = match (model, self.start) {
            (Model::Awaited, _) => return Err(Error::NoModel),
            (Model::Builtin { network, .. }, Start::Random { seed }) => {
                let mut weights = vec![0.0; parameters];
                network.initialise(seed, &mut weights);
                weights
            }
            (Model::Builtin { network, .. }, _) => {
                parse_file(&first_model, |file| network.read_safetensors(file))?
            }
            (Model::External { model, .. }, _) => parse_file(&first_model, |file| model.weights(file))?,
        };
        let zeros = ChunkedVector::from(vec![0.0; parameters]);
        Ok(Checkpoint {
            weights: weights.into(),
            optimizer: vec![zeros; optimizer_vectors],
            ..header.clone()
        })
    }

    fn load_checkpoint(&self, step: Step, header: &Checkpoint) -> Result<Checkpoint, Error> {
        check_room_for_values((2 + self.shape.optimizer_vectors) * self.shape.parameters)?;
        let path = self.folder.checkpoint(step);
        let mut checkpoint =
            Checkpoint::read(&path, self.shape).map_err(|error| unusable_checkpoint(&path, &error))?;
        // The header may have been given a validation from the history, which the file lacks.
        if checkpoint.position.validation_due
            && !header.position.validation_due
            && let Some(validation) = &header.latest
        {
            checkpoint.finish_validation(validation.clone());
        }
        Ok(checkpoint)
    }
}

impl ModelState {
    /// Returns the checkpoint with its vectors, which it reads from the source if they are not in memory.
    pub fn load(&self) -> Result<Arc<Checkpoint>, Error> {
        match &self.source {
            Some(source) => source.load(&self.model, &self.checkpoint).map(Arc::new),
            None => Ok(self.checkpoint.clone()),
        }
    }

    /// Writes the files that an ended run keeps, and records them in `run`.
    pub fn store(&self, folder: &RunFolder, run: &mut Run) -> Result<(), Error> {
        let checkpoint = self.load()?;
        let stage = |which| {
            let (weights, step) = select_weights(&checkpoint, Some(which))?;
            folder.stage(|out| {
                let mut out = HashingWriter { out, hash: Sha256::new() };
                self.model.write_safetensors(weights, step, &mut out)?;
                Ok::<_, Error>(hex::encode(out.hash.finalize()))
            })
        };
        if let Some(card) = self.model.card() {
            // The card's file may have been damaged or removed since the run began.
            folder.write(&folder.model_card(), |out| out.write_all(card.to_json().as_bytes()))?;
        }
        // Both are written before either is in place, so that a full disk leaves no file that the run does not show.
        let best = checkpoint.best.is_some().then(|| stage(Which::Best)).transpose()?;
        let (last, sha256) = stage(Which::Last)?;
        folder.place(last, &folder.last_model())?;
        if let Some((best, _)) = best {
            folder.place(best, &folder.best_model())?;
        }
        run.weights_sha256 = Some(sha256);
        run.best_validation = checkpoint.best.as_ref().map(|(best, _)| best.clone());
        Ok(())
    }
}

/// Returns some weights and their step. By default those are the best if the run has been validated, and else the last.
pub fn select_weights(
    checkpoint: &Checkpoint,
    which: Option<Which>,
) -> Result<(&ChunkedVector, Step), Error> {
    match (which, &checkpoint.best) {
        (Some(Which::Best), None) => Err(Error::NoBestWeights),
        (Some(Which::Best) | None, Some((validation, weights))) => Ok((weights, validation.step)),
        (Some(Which::Last), _) | (None, None) => Ok((&checkpoint.weights, checkpoint.position.step)),
    }
}

struct HashingWriter<'a> {
    out: &'a mut dyn Write,
    hash: Sha256,
}

impl Write for HashingWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.out.write(bytes)?;
        self.hash.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
