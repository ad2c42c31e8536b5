//! What every checkpoint's file consists of, in order: the magic bytes, the format's version and the header's length as
//! little-endian u32s, a JSON header, the body, and a CRC-32 of everything before it.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, Write},
    ops::Range,
    path::Path,
};

use serde::{Serialize, de::DeserializeOwned};

const MAGIC: &[u8; 8] = b"SHOALCKP";
/// The size of the magic bytes, the version and the header's length.
const PREFIX_BYTES: u64 = 16;
const CRC_BYTES: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckpointFormat {
    /// The body is whole f32 vectors. `Checkpoint` reads and writes it.
    Vectors = 1,
    /// The body is a script's tensors.
    Tensors = 2,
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
    #[error("it has format {0}, and this Shoal reads formats 1 and 2")]
    Version(u32),
}

impl CheckpointError {
    /// Returns whether the file is damaged or gone, so that no later attempt can do better.
    pub fn is_permanent(&self) -> bool {
        matches!(self, Self::Damaged | Self::Mismatch)
            || matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::NotFound)
    }
}

/// Writes a checkpoint's file, and returns where its body lies.
pub fn write_checkpoint_file(
    out: &mut dyn Write,
    format: CheckpointFormat,
    header: &impl Serialize,
    write_body: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<Range<u64>> {
    let header = serde_json::to_vec(header)?;
    let words = [format as u32, header.len() as u32].map(u32::to_le_bytes);
    let mut out = ChecksumWriter { out, checksum: crc32fast::Hasher::new(), bytes: 0 };
    [&MAGIC[..], words.as_flattened(), &header].into_iter().try_for_each(|part| out.write_all(part))?;
    let start = out.bytes;
    write_body(&mut out)?;
    out.out.write_all(&out.checksum.finalize().to_le_bytes())?;
    Ok(start..out.bytes)
}

/// Returns the size of the file that has this body.
pub fn checkpoint_file_bytes(body: &Range<u64>) -> u64 {
    body.end + CRC_BYTES
}

struct ChecksumWriter<'a> {
    out: &'a mut dyn Write,
    checksum: crc32fast::Hasher,
    bytes: u64,
}

impl Write for ChecksumWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.out.write(bytes)?;
        self.checksum.update(&bytes[..written]);
        self.bytes += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// A checkpoint whose checksum is right.
pub struct CheckpointFile<Reader = BufReader<File>> {
    pub format: CheckpointFormat,
    pub body: Range<u64>,
    /// This is at the start of the body.
    pub reader: Reader,
    header: Vec<u8>,
}

impl CheckpointFile {
    pub fn open(path: &Path) -> Result<Self, CheckpointError> {
        Self::new(BufReader::with_capacity(1 << 18, File::open(path)?))
    }
}

impl<Reader: BufRead + Seek> CheckpointFile<Reader> {
    pub(crate) fn new(mut reader: Reader) -> Result<Self, CheckpointError> {
        let length = verify(&mut reader)?;
        if read_array(&mut reader)? != *MAGIC {
            return Err(CheckpointError::Damaged);
        }
        let format = match u32::from_le_bytes(read_array(&mut reader)?) {
            1 => CheckpointFormat::Vectors,
            2 => CheckpointFormat::Tensors,
            other => return Err(CheckpointError::Version(other)),
        };
        let header_bytes = u32::from_le_bytes(read_array(&mut reader)?);
        let body = PREFIX_BYTES + u64::from(header_bytes)..length - CRC_BYTES;
        if body.start > body.end {
            return Err(CheckpointError::Damaged);
        }
        let mut header = vec![0; header_bytes as usize];
        reader.read_exact(&mut header)?;
        Ok(Self { format, body, reader, header })
    }

    pub fn header<T: DeserializeOwned>(&self) -> Result<T, CheckpointError> {
        serde_json::from_slice(&self.header).or(Err(CheckpointError::Damaged))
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
    if length < PREFIX_BYTES + CRC_BYTES {
        return Err(CheckpointError::Damaged);
    }
    file.rewind()?;
    let mut checksum = crc32fast::Hasher::new();
    let mut body = file.by_ref().take(length - CRC_BYTES);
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
