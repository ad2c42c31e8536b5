//! The stored form: raw typed columns that never change, read through a memory map.
//!
//! A file is the magic and the format's version, the rows one after another, the schema as JSON, and
//! the schema's length. The schema comes last so that rows can be written as they are read.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use memmap2::Mmap;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const MAGIC: &[u8; 8] = b"SHOALSET";
const FORMAT_VERSION: u32 = 1;
const HEADER: usize = MAGIC.len() + 4;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    pub rows: u64,
    /// In the order of a row's cells.
    pub columns: Vec<Column>,
    /// The index of the column to predict.
    pub target: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(flatten)]
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Kind {
    /// A little-endian f32.
    Number,
    /// A little-endian u32, which indexes the dictionary.
    Category { dictionary: Vec<String> },
    /// One byte a pixel.
    Pixels { shape: Vec<usize> },
}

impl Kind {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Number | Self::Category { .. } => 4,
            Self::Pixels { shape } => shape.iter().product(),
        }
    }
}

impl Schema {
    fn row_bytes(&self) -> usize {
        self.columns.iter().map(|column| column.kind.bytes()).sum()
    }
}

/// What a finished file amounts to.
#[derive(Debug)]
pub struct Stored {
    pub schema: Schema,
    pub bytes: u64,
    pub sha256: String,
}

pub struct Writer<W: Write> {
    out: BufWriter<W>,
    hash: Sha256,
    bytes: u64,
    room: u64,
}

impl<W: Write> Writer<W> {
    /// Writing more than `room` bytes fails as a full disk does.
    pub fn new(out: W, room: u64) -> io::Result<Self> {
        let mut writer =
            Self { out: BufWriter::with_capacity(1 << 16, out), hash: Sha256::new(), bytes: 0, room };
        writer.cells(MAGIC)?;
        writer.cells(&FORMAT_VERSION.to_le_bytes())?;
        Ok(writer)
    }

    /// Appends cells, in the schema's order.
    pub fn cells(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.bytes += bytes.len() as u64;
        if self.bytes > self.room {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.hash.update(bytes);
        self.out.write_all(bytes)
    }

    pub fn finish(mut self, schema: Schema) -> io::Result<Stored> {
        assert_eq!(
            self.bytes,
            HEADER as u64 + schema.rows * schema.row_bytes() as u64,
            "rows follow the schema"
        );
        let json = serde_json::to_vec(&schema)?;
        self.cells(&json)?;
        self.cells(&(json.len() as u64).to_le_bytes())?;
        self.out.flush()?;
        Ok(Stored { schema, bytes: self.bytes, sha256: hex::encode(self.hash.finalize()) })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot open the data set {0}: {1}")]
    Io(PathBuf, io::Error),
    #[error("the data set {0} is damaged")]
    Damaged(PathBuf),
    #[error("the data set {0} has format {1}, and this Shoal reads format {FORMAT_VERSION}")]
    Version(PathBuf, u32),
}

impl OpenError {
    /// The file is damaged or gone, so no later attempt can do better.
    pub fn is_permanent(&self) -> bool {
        matches!(self, Self::Damaged(_))
            || matches!(self, Self::Io(_, error) if error.kind() == io::ErrorKind::NotFound)
    }
}

/// An open data set. Every process that opens one shares the same pages.
pub struct Table {
    map: Mmap,
    schema: Schema,
    row_bytes: usize,
}

impl Table {
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        #[allow(unsafe_code)]
        // SAFETY: a data set is renamed into place whole and is never written again.
        let map = File::open(path).and_then(|file| unsafe { Mmap::map(&file) });
        let map = map.map_err(|error| OpenError::Io(path.into(), error))?;
        let damaged = || OpenError::Damaged(path.into());
        let (version, body) =
            map.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or_else(damaged)?;
        if u32::from_le_bytes(*version) != FORMAT_VERSION {
            return Err(OpenError::Version(path.into(), u32::from_le_bytes(*version)));
        }
        let schema = read_schema(body).ok_or_else(damaged)?;
        Ok(Self { map, row_bytes: schema.row_bytes(), schema })
    }

    /// Reads it all now, and keeps it from being paged out. It has been read even if the system refuses that.
    pub fn make_resident(&self) -> io::Result<()> {
        self.map.lock().inspect_err(|_| {
            std::hint::black_box(self.map.iter().step_by(4096).fold(0, |all, byte| all | byte));
        })
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    pub fn row(&self, index: u64) -> &[u8] {
        &self.map[HEADER + index as usize * self.row_bytes..][..self.row_bytes]
    }
}

fn read_schema(body: &[u8]) -> Option<Schema> {
    let (body, length) = body.split_last_chunk()?;
    let (rows, json) = body.split_at(body.len().checked_sub(u64::from_le_bytes(*length) as usize)?);
    let schema: Schema = serde_json::from_slice(json).ok()?;
    let whole = schema.rows.checked_mul(schema.row_bytes() as u64)? == rows.len() as u64;
    (whole && schema.target < schema.columns.len()).then_some(schema)
}
