//! One Parquet file, read a batch of rows at a time.

use std::fs::File;

use csv::ByteRecord;
use parquet::{
    basic::Compression,
    column::reader::ColumnReader,
    errors::ParquetError,
    file::reader::{FileReader, SerializedFileReader},
};

use super::parquet_cells::{self, Meaning};
use crate::{
    Error, Source, Workplace,
    bundle::Extracted,
    table::{Field, Holds},
};

const BATCH_CELLS: usize = 1 << 14;

pub struct Part {
    reader: SerializedFileReader<File>,
    pub file: Extracted,
    pub fields: Vec<Field>,
    /// For each field that is not nested, its column in a row group.
    leaves: Vec<Option<(usize, Meaning)>>,
    pub rows: u64,
    next_group: usize,
    columns: Vec<Option<ColumnReader>>,
    left_in_group: u64,
    /// Each field's cells, for a batch of rows.
    pub batch: Vec<ByteRecord>,
}

fn damaged(source: &Source, error: ParquetError) -> Error {
    source.fault(format!("this is not a whole Parquet file; is it truncated or damaged? ({error})"))
}

impl Part {
    pub fn open(file: Extracted, place: &Workplace) -> Result<Self, Error> {
        let source = file.source.clone();
        let (opened, length, gzipped) = source.file(place)?;
        if gzipped {
            return Err(source.fault("Parquet cannot be read gzipped as a whole; decompress it"));
        }
        source.guarded(|| {
            let reader = SerializedFileReader::new(opened).map_err(|error| damaged(&source, error))?;
            let (groups, mut bytes) = (reader.metadata().row_groups(), 0u64);
            for chunk in groups.iter().flat_map(|group| group.columns()) {
                let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
                if [start, chunk.compressed_size()].iter().any(|bytes| *bytes as u64 > length) {
                    return Err(source.fault("the file is damaged: a column lies outside it"));
                } else if matches!(chunk.compression(), Compression::BROTLI(_) | Compression::LZO) {
                    return Err(source.fault(
                        "it is compressed with Brotli or LZO; save it with snappy, zstd, gzip or lz4",
                    ));
                }
                bytes = bytes.saturating_add(chunk.uncompressed_size() as u64);
            }
            if bytes > place.most_bytes {
                return Err(source.too_large(place));
            }
            let rows = groups.iter().fold(0u64, |rows, group| rows.saturating_add(group.num_rows() as u64));

            let schema = reader.metadata().file_metadata().schema_descr();
            let nested = Holds::Unusable("it is nested, as a list, a map or a struct is");
            let mut fields: Vec<Field> = schema
                .root_schema()
                .get_fields()
                .iter()
                .map(|field| Field::new(field.name().trim(), nested.clone()))
                .collect();
            let mut leaves = vec![None; fields.len()];
            for (leaf, column) in schema.columns().iter().enumerate() {
                if column.path().parts().len() == 1 && column.max_rep_level() == 0 {
                    let (root, meaning) = (schema.get_column_root_idx(leaf), Meaning::of(column));
                    leaves[root] = Some((leaf, meaning));
                    fields[root].holds = match column.name().starts_with("__index_level_") {
                        true => Holds::Unusable("it is an index that pandas saved"),
                        false => meaning.holds(column.physical_type()),
                    };
                }
            }
            let batch = vec![ByteRecord::new(); fields.len()];
            Ok(Self {
                reader,
                file,
                fields,
                leaves,
                rows,
                next_group: 0,
                columns: Vec::new(),
                left_in_group: 0,
                batch,
            })
        })
    }

    /// Gives the number of rows in the batch, which is zero at the end.
    pub fn next_batch(&mut self) -> Result<usize, Error> {
        let source = self.file.source.clone();
        source.guarded(|| self.read().map_err(|error| damaged(&source, error)))
    }

    fn read(&mut self) -> Result<usize, ParquetError> {
        while self.left_in_group == 0 {
            if self.next_group == self.reader.num_row_groups() {
                return Ok(0);
            }
            let group = self.reader.get_row_group(self.next_group)?;
            let columns = self
                .leaves
                .iter()
                .map(|leaf| leaf.map(|(leaf, _)| group.get_column_reader(leaf)).transpose());
            self.columns = columns.collect::<Result<_, _>>()?;
            self.left_in_group = group.metadata().num_rows() as u64;
            self.next_group += 1;
        }
        let rows =
            self.left_in_group.min((BATCH_CELLS / self.fields.len().max(1)).clamp(16, 256) as u64) as usize;
        self.left_in_group -= rows as u64;
        for ((column, leaf), cells) in self.columns.iter_mut().zip(&self.leaves).zip(&mut self.batch) {
            if let (Some(column), Some((_, meaning))) = (column, leaf) {
                parquet_cells::read(column, *meaning, rows, cells)?;
            }
        }
        Ok(rows)
    }
}
