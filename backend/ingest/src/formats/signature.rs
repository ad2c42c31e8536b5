//! Detects a file's format from its first bytes.

use std::io::Read;

use shoal_protocol::Format;

use super::{context::ReadContext, jsonl, libsvm};
use crate::{ConversionEnv, Error, Source, source::ProgressMode};

const SIGNATURE_BYTES: u64 = 512;
const TEXT_SAMPLE_BYTES: u64 = 1 << 16;

/// What a file's first bytes say that it is.
pub enum Signature {
    Known(Format),
    /// A zip, which may be a folder, a workbook or a NumPy archive.
    Zip,
    /// Anything else, for which `detect_text_format` decides.
    Text,
}

fn read_start(reader: impl Read, bytes: u64, source: &Source, env: &ConversionEnv) -> Result<Vec<u8>, Error> {
    let mut start = Vec::new();
    reader.take(bytes).read_to_end(&mut start).map_err(|error| source.read_error(error, env))?;
    Ok(start)
}

/// Returns whether the file has no bytes once it is decompressed.
pub fn is_empty(source: &Source, env: &ConversionEnv) -> Result<bool, Error> {
    Ok(read_start(source.byte_reader(env, ProgressMode::Silent)?, 1, source, env)?.is_empty())
}

/// Returns whether these bytes start as a PNG or JPEG file does.
pub fn is_image(file: &[u8]) -> bool {
    matches!(file, [0x89, b'P', b'N', b'G', ..] | [0xff, 0xd8, 0xff, ..])
}

/// Reads a file's signature. It fails for an empty file, and for a known format that is not supported.
pub fn detect(source: &Source, env: &ConversionEnv) -> Result<Signature, Error> {
    let start = read_start(source.byte_reader(env, ProgressMode::Silent)?, SIGNATURE_BYTES, source, env)?;
    let refuse = |problem: &str| Err(source.error(problem));
    match &start[..] {
        [] => refuse("the file is empty"),
        [b'P', b'A', b'R', b'1', ..] if start.iter().any(|byte| *byte < b'\t' || *byte == 0x15) => {
            Ok(Signature::Known(Format::Parquet))
        }
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..] | [0xff, 0xff, 0xff, 0xff, _, _, _, 0..=0x7f, ..] => {
            Ok(Signature::Known(Format::Arrow))
        }
        [b'F', b'E', b'A', b'1', 0, ..] => refuse("this is version 1 of Feather; save it as version 2"),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Ok(Signature::Known(Format::Npy)),
        _ if is_image(&start) => Ok(Signature::Known(Format::Images)),
        [0, 0, ..] => Ok(Signature::Known(Format::Idx)),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => {
            source.open_seekable("a zip", env).map(|_| Signature::Zip)
        }
        [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            refuse("this is an .xls workbook, or one with a password; save it as xlsx with none, or as CSV")
        }
        [b'7', b'z', 0xbc, 0xaf, ..] | [b'R', b'a', b'r', b'!', 0x1a, ..] => {
            refuse("this is a 7z or RAR archive; unpack it, or send a zip")
        }
        _ if start.get(257..262) == Some(b"ustar") => {
            refuse("this is a tar archive; unpack it, or send a zip")
        }
        _ => Ok(Signature::Text),
    }
}

/// Chooses between JSON Lines, LIBSVM and CSV from the start of a text.
pub fn detect_text_format(source: &Source, context: ReadContext) -> Result<Format, Error> {
    let text = source.text_reader(context.encoding, context.env, ProgressMode::Silent)?;
    let start = read_start(text, TEXT_SAMPLE_BYTES, source, context.env)?;
    Ok(if jsonl::is_json(&start) {
        Format::Jsonl
    } else if libsvm::is_libsvm(&start) {
        Format::Libsvm
    } else {
        Format::Csv
    })
}
