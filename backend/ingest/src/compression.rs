//! The formats that a whole file may be compressed in.

use std::io::{self, BufRead, Read};

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::GzDecoder;
use lzma_rust2::XzReader;

use crate::limits::MAX_XZ_BYTES;

/// The number of leading bytes that identify a file's compression.
pub const MAGIC_BYTES: u64 = 10;
/// The extensions of compressed files.
pub const EXTENSIONS: [&str; 6] = ["gz", "gzip", "zst", "zstd", "xz", "bz2"];

/// A format that wraps a whole file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}

impl Compression {
    /// Detects the compression from a file's first bytes.
    pub fn detect(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // The second pattern is a skippable frame, which `pzstd` writes first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] | [b'B', b'Z', b'h', _, 0x17, 0x72, ..] => {
                Some(Self::Bzip2)
            }
            _ => None,
        }
    }

    /// Returns a reader that decompresses every stream of the file, one after another.
    pub fn decoder<'a>(self, file: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Gzip => Box::new(PaddedGzip(Some(GzDecoder::new(file)))),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(file)?),
            Self::Xz => Box::new(XzReader::new_mem_limit(file, true, MAX_XZ_BYTES >> 10)),
            Self::Bzip2 => Box::new(MultiBzDecoder::new(file)),
        })
    }
}

/// A gzip reader that skips zeros after a member, as `gzip` does. Some writers pad their last block with them.
struct PaddedGzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for PaddedGzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let file = member.get_mut();
            while let zeros @ 1.. = file.fill_buf()?.iter().take_while(|byte| **byte == 0).count() {
                file.consume(zeros);
            }
            if file.fill_buf()?.is_empty() {
                self.0 = None;
            } else {
                self.0 = self.0.take().map(|member| GzDecoder::new(member.into_inner()));
            }
        }
        Ok(0)
    }
}
