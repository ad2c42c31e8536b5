//! A checkpoint's file: the magic, the format's version and the header's length as little-endian u32s,
//! a JSON header, whole f32 vectors, and a CRC-32 of all that.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use serde::{Deserialize, Serialize};
use shoal_protocol::{Position, Validation};

const MAGIC: &[u8; 8] = b"SHOALCKP";
const FORMAT_VERSION: u32 = 1;

/// All that training needs to go on exactly as it would have.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub position: Position,
    /// The offsets of this epoch's batches that later ones have overtaken, in the modes that allow it.
    pub unfinished: Vec<u64>,
    pub weights: Vec<f32>,
    pub optimizer: Vec<Vec<f32>>,
    pub latest: Option<Validation>,
    /// The best validation so far, and the weights that gave it.
    pub best: Option<(Validation, Vec<f32>)>,
}

/// The vectors follow in this order: weights, the optimizer's, and the best weights if there are any.
#[derive(Serialize, Deserialize)]
struct Header {
    position: Position,
    unfinished: Vec<u64>,
    parameters: usize,
    optimizer_vectors: usize,
    latest: Option<Validation>,
    best: Option<Validation>,
}

#[derive(Debug, thiserror::Error)]
pub enum CheckpointError {
    #[error("it cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("it is truncated or fails its checksum")]
    Damaged,
    #[error("it has format {0}, and this Shoal reads format {FORMAT_VERSION}")]
    Version(u32),
}

impl CheckpointError {
    /// The file is damaged or gone, so no later attempt can do better.
    pub fn is_permanent(&self) -> bool {
        matches!(self, Self::Damaged)
            || matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::NotFound)
    }
}

impl Checkpoint {
    /// Gives the number of bytes written.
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
        let vectors =
            [&self.weights].into_iter().chain(&self.optimizer).chain(self.best.iter().map(|best| &best.1));
        let parts = [&MAGIC[..], words.as_flattened(), &header].into_iter();

        let (mut checksum, mut bytes) = (crc32fast::Hasher::new(), 4);
        for part in parts.chain(vectors.map(|vector| bytemuck::cast_slice(vector))) {
            checksum.update(part);
            out.write_all(part)?;
            bytes += part.len() as u64;
        }
        out.write_all(&checksum.finalize().to_le_bytes())?;
        Ok(bytes)
    }

    pub fn read(path: &Path) -> Result<Self, CheckpointError> {
        Self::decode(&fs::read(path)?)
    }

    fn decode(file: &[u8]) -> Result<Self, CheckpointError> {
        let checked =
            file.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body).to_le_bytes() == **sum);
        let versioned = checked.and_then(|(body, _)| body.strip_prefix(MAGIC)?.split_first_chunk());
        let (version, body) = versioned.ok_or(CheckpointError::Damaged)?;
        match u32::from_le_bytes(*version) {
            FORMAT_VERSION => Self::decode_body(body).ok_or(CheckpointError::Damaged),
            other => Err(CheckpointError::Version(other)),
        }
    }

    fn decode_body(body: &[u8]) -> Option<Self> {
        let (length, body) = body.split_first_chunk()?;
        let (header, values) = body.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let header: Header = serde_json::from_slice(header).ok()?;
        let mut vectors = values.chunks_exact(4 * header.parameters.max(1)).map(bytemuck::pod_collect_to_vec);
        Some(Self {
            position: header.position,
            unfinished: header.unfinished,
            weights: vectors.next()?,
            optimizer: (0..header.optimizer_vectors).map(|_| vectors.next()).collect::<Option<_>>()?,
            latest: header.latest,
            best: header.best.zip(vectors.next()),
        })
    }
}

#[cfg(test)]
mod tests {
    use shoal_protocol::{Figures, Step};

    use super::*;

    fn example() -> (Checkpoint, Vec<u8>) {
        let validation = Validation {
            step: Step(3),
            epoch: 1,
            figures: Figures { rows: 5, loss: 0.1 + 0.2, accuracy: Some(0.4), ..Figures::default() },
        };
        let checkpoint = Checkpoint {
            position: Position {
                step: Step(4),
                epoch: 1,
                offset: 39,
                samples_seen: 139,
                ..Position::default()
            },
            unfinished: vec![0],
            weights: vec![1.0, -2.0],
            optimizer: vec![vec![3.0, 4.0], vec![5.0, 6.0]],
            latest: Some(validation.clone()),
            best: Some((validation, vec![7.0, 8.0])),
        };
        let mut file = Vec::new();
        assert_eq!(checkpoint.write(&mut file).unwrap(), file.len() as u64);
        (checkpoint, file)
    }

    #[test]
    fn it_reads_back_exactly() {
        let (checkpoint, file) = example();
        assert_eq!(Checkpoint::decode(&file).unwrap(), checkpoint);
    }

    #[test]
    fn any_cut_or_flipped_byte_is_noticed() {
        let (_, file) = example();
        for place in 0..file.len() {
            let mut flipped = file.clone();
            flipped[place] ^= 0x10;
            assert!(matches!(Checkpoint::decode(&flipped), Err(CheckpointError::Damaged)));
            assert!(matches!(Checkpoint::decode(&file[..place]), Err(CheckpointError::Damaged)));
        }
    }

    #[test]
    fn a_later_format_is_named_and_not_taken_for_damage() {
        let (_, mut file) = example();
        file.truncate(file.len() - 4);
        file[8] = 9;
        file.extend(crc32fast::hash(&file).to_le_bytes());
        assert!(matches!(Checkpoint::decode(&file), Err(CheckpointError::Version(9))));
    }
}
