//! The format of a checkpoint's file. It holds, in order: the magic bytes, the format's version and the header's
//! length as little-endian u32s, a JSON header, whole f32 vectors, and a CRC-32 of everything before it.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, Write},
    path::Path,
};

use serde::{Deserialize, Serialize};
use shoal_protocol::{TrainingPosition, Validation};

use crate::ChunkedVector;

const MAGIC: &[u8; 8] = b"SHOALCKP";
const FORMAT_VERSION: u32 = 1;
/// The total size of the magic bytes, the version, the header's length and the CRC.
const FRAMING_BYTES: u64 = 20;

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
struct Header {
    position: TrainingPosition,
    unfinished: Vec<u64>,
    parameters: usize,
    optimizer_vectors: usize,
    latest: Option<Validation>,
    best: Option<Validation>,
}

/// How much of a checkpoint to load.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Contents {
    HeaderOnly,
    Everything,
}

/// Why a checkpoint cannot be loaded.
#[derive(Debug, thiserror::Error)]
pub enum CheckpointError {
    #[error("it cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("it is truncated or fails its checksum")]
    Damaged,
    #[error("it is that of another model")]
    Mismatch,
    #[error("it has format {0}, and this Shoal reads format {FORMAT_VERSION}")]
    Version(u32),
}

impl CheckpointError {
    /// Returns whether the file is damaged or gone, so that no later attempt can do better.
    pub fn is_permanent(&self) -> bool {
        matches!(self, Self::Damaged | Self::Mismatch)
            || matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::NotFound)
    }
}

impl Checkpoint {
    /// Encodes the checkpoint, and returns the number of bytes written.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<u64> {
        let header = serde_json::to_vec(&Header {
            position: self.position,
            unfinished: self.unfinished.clone(),
            parameters: self.weights.len(),
            optimizer_vectors: self.optimizer.len(),
            latest: self.latest.clone(),
            best: self.best.as_ref().map(|(validation, _)| validation.clone()),
        })?;
        let words = [FORMAT_VERSION, header.len() as u32].map(u32::to_le_bytes);
        let mut checksum = crc32fast::Hasher::new();
        let mut bytes = 4;
        let mut write = |part: &[u8]| {
            checksum.update(part);
            bytes += part.len() as u64;
            out.write_all(part)
        };
        [&MAGIC[..], words.as_flattened(), &header].into_iter().try_for_each(&mut write)?;
        let best = self.best.iter().map(|(_, weights)| weights);
        for chunk in
            [&self.weights].into_iter().chain(&self.optimizer).chain(best).flat_map(ChunkedVector::chunks)
        {
            write(bytemuck::cast_slice(&chunk))?;
        }
        out.write_all(&checksum.finalize().to_le_bytes())?;
        Ok(bytes)
    }

    /// Checks and reads a checkpoint's file.
    pub fn read(path: &Path, shape: CheckpointShape) -> Result<Self, CheckpointError> {
        Self::decode(BufReader::with_capacity(1 << 18, File::open(path)?), shape, Contents::Everything)
    }

    /// Checks the whole file, and returns the checkpoint with every vector empty.
    pub fn read_header(path: &Path, shape: CheckpointShape) -> Result<Self, CheckpointError> {
        Self::decode(BufReader::with_capacity(1 << 18, File::open(path)?), shape, Contents::HeaderOnly)
    }

    fn decode(
        mut file: impl BufRead + Seek,
        shape: CheckpointShape,
        contents: Contents,
    ) -> Result<Self, CheckpointError> {
        let length = verify(&mut file)?;
        if read_array(&mut file)? != *MAGIC {
            return Err(CheckpointError::Damaged);
        }
        match u32::from_le_bytes(read_array(&mut file)?) {
            FORMAT_VERSION => {}
            other => return Err(CheckpointError::Version(other)),
        }
        let header_bytes = u32::from_le_bytes(read_array(&mut file)?).into();
        let header: Header =
            serde_json::from_reader((&mut file).take(header_bytes)).or(Err(CheckpointError::Damaged))?;
        if header.parameters != shape.parameters || header.optimizer_vectors != shape.optimizer_vectors {
            return Err(CheckpointError::Mismatch);
        }
        let vectors = 1 + shape.optimizer_vectors + usize::from(header.best.is_some());
        if length != FRAMING_BYTES + header_bytes + (4 * vectors * shape.parameters) as u64 {
            return Err(CheckpointError::Damaged);
        }
        let values_to_read = if contents == Contents::Everything { shape.parameters } else { 0 };
        let mut next_vector = || -> io::Result<ChunkedVector> {
            let mut values = vec![0.0; values_to_read];
            file.read_exact(bytemuck::cast_slice_mut(&mut values))?;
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

fn read_array<const N: usize>(file: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes).map(|()| bytes)
}

/// Checks the CRC, seeks back to the start, and returns the file's length.
fn verify(file: &mut (impl BufRead + Seek)) -> Result<u64, CheckpointError> {
    // The read comes first so that a folder in the file's place, which has a length too, is reported as an I/O
    // error.
    file.fill_buf()?;
    let length = file.seek(io::SeekFrom::End(0))?;
    if length < FRAMING_BYTES {
        return Err(CheckpointError::Damaged);
    }
    file.rewind()?;
    let mut checksum = crc32fast::Hasher::new();
    let mut body = file.by_ref().take(length - 4);
    while let chunk @ [_, ..] = body.fill_buf()? {
        checksum.update(chunk);
        let consumed = chunk.len();
        body.consume(consumed);
    }
    if read_array(file)? != checksum.finalize().to_le_bytes() {
        return Err(CheckpointError::Damaged);
    }
    file.rewind()?;
    Ok(length)
}

#[cfg(test)]
mod tests {
    use shoal_protocol::{Figures, Step};

    use super::*;

    const SHAPE: CheckpointShape = CheckpointShape { parameters: 2, optimizer_vectors: 2 };

    fn decode(file: &[u8]) -> Result<Checkpoint, CheckpointError> {
        Checkpoint::decode(io::Cursor::new(file), SHAPE, Contents::Everything)
    }

    fn example() -> (Checkpoint, Vec<u8>) {
        let validation = Validation {
            step: Step(3),
            epoch: 1,
            ranked_by: Default::default(),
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
        assert_eq!(checkpoint.write(&mut file).unwrap(), file.len() as u64);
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
            Checkpoint::decode(io::Cursor::new(file), wider, Contents::HeaderOnly),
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
