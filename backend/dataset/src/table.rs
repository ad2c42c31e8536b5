//! The stored format of a data set: raw typed cells that never change, read through a memory map.
//!
//! A file holds the magic bytes and the format's version, the rows one after another, the entries of sparse
//! cells, the schema as JSON, and the schema's length. The schema comes last so that rows can be written as
//! they are read.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Seek, Write},
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use crate::{CellKind, Schema, guarded_map::GuardedMap, schema::leading_bytes};

const MAGIC: &[u8; 8] = b"SHOALSET";
/// Earlier formats have fewer kinds of column, and read as this one does.
const FORMAT_VERSION: u32 = 3;
const HEADER_BYTES: usize = MAGIC.len() + 4;

/// A sparse entry is a u32 index and an f32 value.
const ENTRY_BYTES: usize = 8;

/// The description of a file that `TableWriter` has finished.
#[derive(Debug)]
pub struct WrittenTable {
    pub schema: Schema,
    pub bytes: u64,
    pub sha256: String,
}

/// Writes a stored table. Append each row's cells in the schema's order, and then call `finish`.
pub struct TableWriter<W: Write> {
    out: BufWriter<W>,
    hash: Sha256,
    bytes: u64,
    byte_limit: u64,
    /// A temporary file that holds the sparse entries until the last row is written.
    entries: BufWriter<File>,
    entry_count: u64,
}

impl<W: Write> TableWriter<W> {
    /// The temporary file is made in the folder `scratch`. Writing more than `byte_limit` bytes fails as a
    /// full disk does.
    pub fn new(out: W, scratch: &Path, byte_limit: u64) -> io::Result<Self> {
        let out = BufWriter::with_capacity(1 << 18, out);
        let entries = BufWriter::new(tempfile::tempfile_in(scratch)?);
        let mut writer = Self { out, hash: Sha256::new(), bytes: 0, byte_limit, entries, entry_count: 0 };
        writer.cells(MAGIC)?;
        writer.cells(&FORMAT_VERSION.to_le_bytes())?;
        Ok(writer)
    }

    /// Appends cells, in the schema's order.
    pub fn cells(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.bytes += bytes.len() as u64;
        if self.bytes > self.byte_limit {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.hash.update(bytes);
        self.out.write_all(bytes)
    }

    /// Appends a sparse cell.
    pub fn sparse(&mut self, entries: &[(u32, f32)]) -> io::Result<()> {
        self.byte_limit = self.byte_limit.saturating_sub((ENTRY_BYTES * entries.len()) as u64);
        self.cells(&self.entry_count.to_le_bytes())?;
        self.cells(&(entries.len() as u32).to_le_bytes())?;
        self.entry_count += entries.len() as u64;
        entries.iter().try_for_each(|(index, value)| {
            self.entries.write_all([index.to_le_bytes(), value.to_le_bytes()].as_flattened())
        })
    }

    /// Appends the sparse entries and the schema, which must describe the rows that were written.
    pub fn finish(mut self, schema: Schema) -> io::Result<WrittenTable> {
        assert_eq!(
            self.bytes,
            HEADER_BYTES as u64 + schema.rows * schema.row_bytes() as u64,
            "rows follow the schema"
        );
        self.entries.rewind()?;
        let mut entries = BufReader::with_capacity(1 << 18, self.entries.get_ref().try_clone()?);
        while let chunk @ [_, ..] = entries.fill_buf()? {
            let length = chunk.len();
            self.cells(chunk)?;
            entries.consume(length);
        }
        let json = serde_json::to_vec(&schema)?;
        self.cells(&json)?;
        self.cells(&(json.len() as u64).to_le_bytes())?;
        self.out.flush()?;
        Ok(WrittenTable { schema, bytes: self.bytes, sha256: hex::encode(self.hash.finalize()) })
    }
}

/// Why a stored table cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot open the data set {0}: {1}")]
    Io(PathBuf, io::Error),
    #[error("the data set {0} is damaged")]
    Damaged(PathBuf),
    #[error("the data set {0} has format {1}, and this Shoal reads up to format {FORMAT_VERSION}")]
    Version(PathBuf, u32),
}

impl OpenError {
    /// Returns whether the file is damaged or gone, so that a retry cannot succeed.
    pub fn is_permanent(&self) -> bool {
        matches!(self, Self::Damaged(_))
            || matches!(self, Self::Io(_, error) if error.kind() == io::ErrorKind::NotFound)
    }
}

/// An open data set. Every process that opens one shares the same pages.
pub struct StoredTable {
    path: PathBuf,
    map: GuardedMap,
    schema: Schema,
    row_bytes: usize,
}

impl StoredTable {
    /// Maps the file into memory, and checks its header and its schema.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        let map = File::open(path).and_then(|file| GuardedMap::new(&file));
        let map = map.map_err(|error| OpenError::Io(path.into(), error))?;
        let damaged = || OpenError::Damaged(path.into());
        let (version, body) =
            map.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or_else(damaged)?;
        if !(1..=FORMAT_VERSION).contains(&u32::from_le_bytes(*version)) {
            return Err(OpenError::Version(path.into(), u32::from_le_bytes(*version)));
        }
        let schema = read_schema(body).ok_or_else(damaged)?;
        Ok(Self { path: path.into(), map, row_bytes: schema.row_bytes(), schema })
    }

    /// Fails if the file has been truncated since it was opened. Its rows then read as zeros, so call this
    /// after reading and before using any result.
    pub fn check_intact(&self) -> Result<(), OpenError> {
        if self.map.is_intact() { Ok(()) } else { Err(OpenError::Damaged(self.path.clone())) }
    }

    /// Reads the whole file now, and locks it in memory. If the system refuses the lock, the file is still
    /// read.
    pub fn make_resident(&self) -> io::Result<()> {
        self.map.lock().inspect_err(|_| {
            std::hint::black_box(self.map.iter().step_by(4096).fold(0, |bits, byte| bits | byte));
        })
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Returns the cells of one row.
    pub fn row(&self, index: u64) -> &[u8] {
        &self.map[HEADER_BYTES + index as usize * self.row_bytes..][..self.row_bytes]
    }

    /// Returns the (index, value) entries of the sparse cell at the start of `cell`.
    pub fn entries(&self, cell: &[u8]) -> impl Iterator<Item = (u32, f32)> {
        let first = u64::from_le_bytes(leading_bytes(cell)) as usize;
        let count = u32::from_le_bytes(leading_bytes(&cell[8..])) as usize;
        let sparse_bytes = &self.map[HEADER_BYTES + self.schema.rows as usize * self.row_bytes..];
        let entries = sparse_bytes[first * ENTRY_BYTES..][..count * ENTRY_BYTES].chunks_exact(ENTRY_BYTES);
        entries.map(|entry| {
            (u32::from_le_bytes(leading_bytes(entry)), f32::from_le_bytes(leading_bytes(&entry[4..])))
        })
    }
}

/// Reads the schema from the end of a file. Returns `None` unless it accounts for the bytes before it.
fn read_schema(body: &[u8]) -> Option<Schema> {
    let (body, length) = body.split_last_chunk()?;
    let (rows, json) = body.split_at(body.len().checked_sub(u64::from_le_bytes(*length) as usize)?);
    let schema: Schema = serde_json::from_slice(json).ok()?;
    let entries = (rows.len() as u64).checked_sub(schema.rows.checked_mul(schema.row_bytes() as u64)?)?;
    let is_complete = entries == 0 || schema.columns.iter().any(|column| column.kind == CellKind::Sparse);
    (is_complete && schema.target < Some(schema.columns.len())).then_some(schema)
}
