//! The checkpoint of one of Shoal's own models. `checkpoint_file.rs` has the framing around its header and its vectors.

use std::{
    io::{self, BufRead, Seek, Write},
    ops::Range,
    path::Path,
};

use serde::{Deserialize, Serialize};
use shoal_protocol::{TrainingPosition, Validation};

use crate::{CheckpointError, CheckpointFile, CheckpointFormat, ChunkedVector, write_checkpoint_file};

/// Everything that training needs to continue exactly as it would have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    pub position: TrainingPosition,
    /// The offsets of this epoch's batches that later ones have overtaken, under `bounded` and `async`.
    pub unfinished: Vec<u64>,
    pub weights: ChunkedVector,
    /// The optimizer's state, such as Adam's two moments. Each vector is as long as the weights.
    pub optimizer: Vec<ChunkedVector>,
    /// The latest validation.
    pub latest: Option<Validation>,
    /// The best validation so far, and the weights that gave it.
    pub best: Option<(Validation, ChunkedVector)>,
}

/// The length and the number of the vectors that a run's checkpoints must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CheckpointShape {
    pub parameters: usize,
    pub optimizer_vectors: usize,
}

/// The JSON header. The vectors follow it in this order: the weights, the optimizer's, and the best weights if there
/// are any.
#[derive(Serialize, Deserialize)]
pub struct VectorsHeader {
    pub position: TrainingPosition,
    unfinished: Vec<u64>,
    pub parameters: usize,
    pub optimizer_vectors: usize,
    pub latest: Option<Validation>,
    pub best: Option<Validation>,
}

impl VectorsHeader {
    /// Reads the header, and checks that the body has its vectors.
    pub fn read(file: &CheckpointFile<impl BufRead + Seek>) -> Result<Self, CheckpointError> {
        if file.format != CheckpointFormat::Vectors {
            return Err(CheckpointError::Mismatch);
        }
        let header: Self = file.header()?;
        let vectors = 1 + header.optimizer_vectors as u128 + u128::from(header.best.is_some());
        let has_them = (4 * vectors).checked_mul(header.parameters as u128)
            == Some((file.body.end - file.body.start).into());
        if has_them { Ok(header) } else { Err(CheckpointError::Damaged) }
    }
}

/// How much of a checkpoint to load.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Contents {
    HeaderOnly,
    Everything,
}

impl Checkpoint {
    /// Encodes the checkpoint, and returns where its body lies in the file.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<Range<u64>> {
        let header = VectorsHeader {
            position: self.position,
            unfinished: self.unfinished.clone(),
            parameters: self.weights.len(),
            optimizer_vectors: self.optimizer.len(),
            latest: self.latest.clone(),
            best: self.best.as_ref().map(|(validation, _)| validation.clone()),
        };
        let best = self.best.iter().map(|(_, weights)| weights);
        let mut chunks =
            [&self.weights].into_iter().chain(&self.optimizer).chain(best).flat_map(ChunkedVector::chunks);
        write_checkpoint_file(out, CheckpointFormat::Vectors, &header, |out| {
            chunks.try_for_each(|chunk| out.write_all(bytemuck::cast_slice(&chunk)))
        })
    }

    /// Checks and reads a checkpoint's file.
    pub fn read(path: &Path, shape: CheckpointShape) -> Result<Self, CheckpointError> {
        Self::decode(CheckpointFile::open(path)?, shape, Contents::Everything)
    }

    /// Checks the whole file, and returns the checkpoint with every vector empty.
    pub fn read_header(path: &Path, shape: CheckpointShape) -> Result<Self, CheckpointError> {
        Self::decode(CheckpointFile::open(path)?, shape, Contents::HeaderOnly)
    }

    fn decode(
        mut file: CheckpointFile<impl BufRead + Seek>,
        shape: CheckpointShape,
        contents: Contents,
    ) -> Result<Self, CheckpointError> {
        let header = VectorsHeader::read(&file)?;
        if header.parameters != shape.parameters || header.optimizer_vectors != shape.optimizer_vectors {
            return Err(CheckpointError::Mismatch);
        }
        let values_to_read = if contents == Contents::Everything { shape.parameters } else { 0 };
        let mut next_vector = || -> io::Result<ChunkedVector> {
            let mut values = vec![0.0; values_to_read];
            file.reader.read_exact(bytemuck::cast_slice_mut(&mut values))?;
            Ok(values.into())
        };
        Ok(Self {
            position: header.position,
            unfinished: header.unfinished,
            weights: next_vector()?,
            optimizer: (0..shape.optimizer_vectors).map(|_| next_vector()).collect::<io::Result<_>>()?,
            latest: header.latest,
            best: header.best.map(|best| next_vector().map(|weights| (best, weights))).transpose()?,
        })
    }

    /// Applies the result of the validation that was due when the checkpoint was made, and has been finished since.
    pub fn finish_validation(&mut self, validation: Validation) {
        let best = self.best.as_ref().map(|(best, _)| best);
        self.position.plateau = self.position.plateau.after_validation(&validation, best);
        self.position.validation_due = false;
        if best.is_none_or(|best| validation.is_better_than(best)) {
            self.best = Some((validation.clone(), self.weights.clone()));
        }
        self.latest = Some(validation);
    }
}

#[cfg(test)]
mod tests {
    use shoal_protocol::{Figures, Step};

    use super::*;

    const SHAPE: CheckpointShape = CheckpointShape { parameters: 2, optimizer_vectors: 2 };

    fn decode(file: &[u8]) -> Result<Checkpoint, CheckpointError> {
        Checkpoint::decode(CheckpointFile::new(io::Cursor::new(file))?, SHAPE, Contents::Everything)
    }

    fn example() -> (Checkpoint, Vec<u8>) {
        let validation = Validation {
            step: Step(3),
            epoch: 1,
            ranked_by: Default::default(),
            monitor: None,
            figures: Figures { rows: 5, loss: 0.1 + 0.2, accuracy: Some(0.4), ..Figures::default() },
        };
        let checkpoint = Checkpoint {
            position: TrainingPosition {
                step: Step(4),
                epoch: 1,
                offset: 39,
                samples_seen: 139,
                ..TrainingPosition::default()
            },
            unfinished: vec![0],
            weights: vec![1.0, -2.0].into(),
            optimizer: vec![vec![3.0, 4.0].into(), vec![5.0, 6.0].into()],
            latest: Some(validation.clone()),
            best: Some((validation, vec![7.0, 8.0].into())),
        };
        let mut file = Vec::new();
        assert_eq!(crate::checkpoint_file_bytes(&checkpoint.write(&mut file).unwrap()), file.len() as u64);
        (checkpoint, file)
    }

    #[test]
    fn a_checkpoint_reads_back_exactly() {
        let (checkpoint, file) = example();
        assert_eq!(decode(&file).unwrap(), checkpoint);
    }

    #[test]
    fn another_models_checkpoint_is_refused() {
        let (_, file) = example();
        let wider = CheckpointShape { parameters: 3, ..SHAPE };
        assert!(matches!(
            Checkpoint::decode(
                CheckpointFile::new(io::Cursor::new(file)).unwrap(),
                wider,
                Contents::HeaderOnly
            ),
            Err(CheckpointError::Mismatch)
        ));
    }

    #[test]
    fn any_cut_or_flipped_byte_is_noticed() {
        let (_, file) = example();
        for index in 0..file.len() {
            let mut flipped = file.clone();
            flipped[index] ^= 0x10;
            assert!(matches!(decode(&flipped), Err(CheckpointError::Damaged)));
            assert!(matches!(decode(&file[..index]), Err(CheckpointError::Damaged)));
        }
    }

    #[test]
    fn a_later_format_is_named_and_not_taken_for_damage() {
        let (_, mut file) = example();
        file.truncate(file.len() - 4);
        file[8] = 9;
        file.extend(crc32fast::hash(&file).to_le_bytes());
        assert!(matches!(decode(&file), Err(CheckpointError::Version(9))));
    }
}
