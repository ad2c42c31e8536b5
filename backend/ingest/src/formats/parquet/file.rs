//! Opens a Parquet file, and checks its footer against the limits.

use std::fs::File;

use parquet::{
    basic::Compression,
    file::{
        metadata::ParquetStatisticsPolicy::SkipAll,
        reader::{FileReader, SerializedFileReader},
        serialized_reader::ReadOptionsBuilder,
    },
};

use super::{error::damaged_error, footer, leaf::LeafColumn};
use crate::{ConversionEnv, Error, file_set::ExtractedFile};

/// An open Parquet file.
pub struct ParquetReader<'a> {
    pub file: ExtractedFile,
    pub env: &'a ConversionEnv<'a>,
    pub reader: SerializedFileReader<File>,
    /// A second handle on the file, for reading the pages' headers.
    pub headers: File,
    pub rows: u64,
    /// For each field, the column of a row group that its cells come from, or `None` if it is not read.
    pub leaves: Vec<Option<LeafColumn>>,
}

impl<'a> ParquetReader<'a> {
    /// Opens the file, and leaves `leaves` for the caller to fill.
    pub fn open(file: ExtractedFile, env: &'a ConversionEnv<'a>) -> Result<Self, Error> {
        let source = &file.source;
        let (opened, length) = source.open_seekable("Parquet", env)?;
        footer::check(&opened, length, source)?;
        let options = ReadOptionsBuilder::new()
            .with_column_stats_policy(SkipAll)
            .with_encoding_stats_policy(SkipAll)
            .with_size_stats_policy(SkipAll);
        let reader = SerializedFileReader::new_with_options(opened, options.build())
            .map_err(|error| damaged_error(source, error))?;
        let groups = reader.metadata().row_groups();
        let mut bytes = 0u64;
        for chunk in groups.iter().flat_map(|group| group.columns()) {
            let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
            if [start, chunk.compressed_size()].iter().any(|bytes| *bytes as u64 > length) {
                return Err(source.error("the file is damaged: a column lies outside it"));
            } else if chunk.compression() == Compression::LZO {
                return Err(
                    source.error("it is compressed with LZO; save it with snappy, zstd, gzip, Brotli or lz4")
                );
            }
            bytes = bytes.saturating_add(chunk.uncompressed_size() as u64);
        }
        if bytes > env.max_read_bytes {
            return Err(source.too_large_error(env));
        }
        let rows = groups.iter().fold(0u64, |rows, group| rows.saturating_add(group.num_rows() as u64));
        Ok(Self { headers: source.open(env)?.file, file, env, reader, rows, leaves: Vec::new() })
    }
}
