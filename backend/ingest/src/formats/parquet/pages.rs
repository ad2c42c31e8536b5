//! Reads the headers of a column's pages in one row group, to learn how much memory decoding them will take.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
};

use flate2::read::MultiGzDecoder;
use lz4_flex::frame::FrameDecoder;
use parquet::{
    basic::{Compression, Type},
    file::metadata::ColumnChunkMetaData,
};

use super::{
    error::damaged_error,
    thrift::{self, ThriftValue},
};
use crate::{Error, Progress, Source, cell::quoted, limits::MAX_PARQUET_PAGE_BYTES};

// The ids of fields, and the values of enums, in parquet.thrift.
const TYPE: i64 = 1;
const UNCOMPRESSED_SIZE: i64 = 2;
const COMPRESSED_SIZE: i64 = 3;
const DATA_HEADER: i64 = 5;
const DICTIONARY_HEADER: i64 = 7;
const DATA_HEADER_V2: i64 = 8;
const VALUES: i64 = 1;
const ENCODING: i64 = 2;
const ENCODING_V2: i64 = 4;
const DEFINITION_BYTES: i64 = 5;
const REPETITION_BYTES: i64 = 6;
const DICTIONARY_PAGE: u64 = 2;
const DELTA_LENGTH_BYTE_ARRAY: u64 = 6;
const DELTA_BYTE_ARRAY: u64 = 7;

/// The approximate memory that a column's reader takes besides its pages.
const READER_BYTES: u64 = 8 << 10;
const ZSTD_READER_BYTES: u64 = 160 << 10;

#[derive(Default)]
struct PageHeader {
    kind: u64,
    bytes: u64,
    compressed_bytes: u64,
    /// The size of the levels at the start of a version 2 page, which are not compressed.
    level_bytes: u64,
    values: u64,
    encoding: u64,
}

impl PageHeader {
    fn read(input: &mut impl Read) -> io::Result<Self> {
        let mut header = Self::default();
        thrift::walk(input, |path, value| {
            let ThriftValue::Integer(integer) = value else { return };
            // Each is an i32, so a negative one counts as a very large one.
            let integer = u64::from(integer as u32);
            match path {
                [TYPE] => header.kind = integer,
                [UNCOMPRESSED_SIZE] => header.bytes = integer,
                [COMPRESSED_SIZE] => header.compressed_bytes = integer,
                [DATA_HEADER | DICTIONARY_HEADER | DATA_HEADER_V2, VALUES] => header.values = integer,
                [DATA_HEADER, ENCODING] | [DATA_HEADER_V2, ENCODING_V2] => header.encoding = integer,
                [DATA_HEADER_V2, DEFINITION_BYTES | REPETITION_BYTES] => header.level_bytes += integer,
                _ => {}
            }
        })?;
        Ok(header)
    }

    /// Returns the page's decoded size, including the tables that its decoder makes.
    fn decoded_bytes(&self, column: Type) -> u64 {
        let bytes_a_value = match (self.kind, self.encoding, column) {
            (DICTIONARY_PAGE, _, Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY) => 32,
            (DICTIONARY_PAGE, ..) => 12,
            (_, DELTA_LENGTH_BYTE_ARRAY | DELTA_BYTE_ARRAY, _) => 8,
            _ => 0,
        };
        self.bytes.max(self.compressed_bytes) + self.values * bytes_a_value
    }

    /// Returns the mean size of a value. Where values share prefixes, each may be as long as the page.
    fn value_bytes(&self) -> u64 {
        let sharing = if self.encoding == DELTA_BYTE_ARRAY { 1 } else { self.values.max(1) };
        self.bytes.max(self.compressed_bytes) / sharing
    }
}

/// The memory that reading one column chunk takes.
pub struct ColumnMemory {
    /// The most bytes that its reader holds at one time.
    pub reader_bytes: u64,
    /// The mean size of a list, or of a value in the page where that is largest.
    pub cell_bytes: u64,
}

/// Measures a column chunk of `rows` rows, and fails if a page is past the limit.
pub fn measure(
    file: &File,
    chunk: &ColumnChunkMetaData,
    rows: u64,
    source: &Source,
    progress: &Progress,
) -> Result<ColumnMemory, Error> {
    let unreadable = |error: io::Error| damaged_error(source, error);
    let (mut position, length) = chunk.byte_range();
    let end = position + length;
    let mut input = BufReader::with_capacity(1 << 10, file);
    let mut dictionary_bytes = 0;
    let mut page_bytes = 0;
    let mut value_bytes = 0;
    let mut values = 0;
    let is_list = chunk.column_descr().max_rep_level() > 0;
    while position < end && (is_list || values < rows) {
        progress.check()?;
        input.seek(SeekFrom::Start(position)).map_err(unreadable)?;
        let header = PageHeader::read(&mut input).map_err(unreadable)?;
        position = input.stream_position().map_err(unreadable)? + header.compressed_bytes;
        if header.kind == DICTIONARY_PAGE {
            dictionary_bytes += header.decoded_bytes(chunk.column_type());
        } else {
            page_bytes = page_bytes.max(header.decoded_bytes(chunk.column_type()));
            values += header.values;
        }
        value_bytes = value_bytes.max(header.value_bytes());
        if dictionary_bytes + page_bytes > MAX_PARQUET_PAGE_BYTES {
            return Err(source.error(format!(
                "column {}: a page and its dictionary are past the limit of {} MiB; save it with smaller pages",
                quoted(&chunk.column_path().parts()[0]),
                MAX_PARQUET_PAGE_BYTES >> 20
            )));
        }
        if is_longer_than_declared(&mut input, &header, chunk.compression()).map_err(unreadable)? {
            return Err(damaged_error(source, "a page is longer than its header says"));
        }
    }
    let fixed =
        if matches!(chunk.compression(), Compression::ZSTD(_)) { ZSTD_READER_BYTES } else { READER_BYTES };
    let cell_bytes = if is_list { size_of::<f64>() as u64 * values / rows.max(1) } else { value_bytes };
    Ok(ColumnMemory { reader_bytes: fixed + dictionary_bytes + page_bytes, cell_bytes })
}

/// Returns whether a page decompresses to more than its header declares. The `parquet` crate decompresses gzip,
/// Brotli and LZ4 frames to their end, whatever that says.
fn is_longer_than_declared(
    input: &mut BufReader<&File>,
    header: &PageHeader,
    compression: Compression,
) -> io::Result<bool> {
    if !matches!(compression, Compression::GZIP(_) | Compression::BROTLI(_) | Compression::LZ4) {
        return Ok(false);
    }
    input.seek_relative(header.level_bytes as i64)?;
    let body = input.take(header.compressed_bytes.saturating_sub(header.level_bytes));
    let decoder: Box<dyn Read + '_> = match compression {
        Compression::LZ4 => Box::new(FrameDecoder::new(body)),
        Compression::BROTLI(_) => Box::new(brotli_decompressor::Decompressor::new(body, 1 << 12)),
        _ => Box::new(MultiGzDecoder::new(body)),
    };
    // A page that is in another framing, or is not compressed, fails to decode here, and is left to that crate.
    let length = io::copy(&mut decoder.take(header.bytes + 1), &mut io::sink());
    Ok(length.is_ok_and(|length| length > header.bytes))
}
