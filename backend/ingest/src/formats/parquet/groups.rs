//! Reads the rows of a Parquet file's row groups, a batch at a time.

use std::ops::Range;

use csv::ByteRecord;
use parquet::file::reader::FileReader;

use super::{
    cells::{CellSink, ChunkError, ChunkReader},
    error::damaged_error,
    file::ParquetReader,
    leaf::LeafColumn,
    pages,
    spill::{SpillFile, SpilledColumn},
};
use crate::{
    Error, Source,
    limits::{MAX_PARQUET_ITEMS, MAX_PARQUET_PAGE_BYTES, MAX_ROW_BYTES},
    source::CellByteCounter,
    table::{NOT_A_VECTOR, RowCursor, RowPosition},
};

/// The number of cells that a batch aims for.
const BATCH_CELLS: usize = 1 << 14;
const MAX_BATCH_ROWS: u64 = 256;
/// A batch has fewer rows where its values would take more than this.
const BATCH_BYTES: u64 = 4 << 20;

/// Where a column's cells are read from: its pages, or a temporary file that they were copied to.
enum ColumnSource<'a> {
    Pages(Box<ChunkReader<'a>>),
    Spilled(SpilledColumn),
}

/// A cursor that reads a batch of each column, and then returns the batch's rows.
pub struct RowGroupCursor<'a> {
    parquet: &'a ParquetReader<'a>,
    leaves: &'a [Option<LeafColumn>],
    next_group: usize,
    /// For each field that is read, its index and the source of its cells in the current row group.
    columns: Vec<(usize, ColumnSource<'a>)>,
    left_in_group: u64,
    batch_rows: u64,
    /// Each field's cells, for a batch of rows.
    batch: Vec<ByteRecord>,
    left_in_batch: Range<usize>,
    done: u64,
    bytes: CellByteCounter,
}

fn chunk_error(error: ChunkError, rows: u64, source: &Source) -> Error {
    match error {
        ChunkError::Damaged(error) => damaged_error(source, error),
        ChunkError::TooLong => source.error(format!(
            "{} longer than the limit of {} MiB",
            if rows == 1 { "a row is".to_owned() } else { format!("{rows} rows that are read together are") },
            MAX_ROW_BYTES >> 20
        )),
        ChunkError::TooManyItems => source.error(format!(
            "the pages of lists that are read together are past the limit of {MAX_PARQUET_ITEMS} items; `ignore` the column"
        )),
    }
}

impl RowCursor for RowGroupCursor<'_> {
    fn next(&mut self, row: &mut ByteRecord) -> Result<Option<RowPosition>, Error> {
        let ParquetReader { file, env, rows, .. } = self.parquet;
        if self.left_in_batch.is_empty() {
            env.progress.report(self.done, *rows);
            self.left_in_batch = 0..file.source.catch_panic(|| self.next_batch())?;
        }
        let Some(index) = self.left_in_batch.next() else { return Ok(None) };
        row.clear();
        self.batch.iter().for_each(|cells| row.push_field(cells.get(index).unwrap_or(NOT_A_VECTOR)));
        self.bytes.add(row, &file.source, env)?;
        self.done += 1;
        Ok(Some(self.done - 1))
    }
}

impl<'a> RowGroupCursor<'a> {
    pub fn new(parquet: &'a ParquetReader<'a>, leaves: &'a [Option<LeafColumn>]) -> Self {
        Self {
            parquet,
            leaves,
            next_group: 0,
            columns: Vec::new(),
            left_in_group: 0,
            batch_rows: 0,
            batch: vec![ByteRecord::new(); leaves.len()],
            left_in_batch: 0..0,
            done: 0,
            bytes: CellByteCounter::default(),
        }
    }

    /// Reads the next batch, and returns its number of rows, which is zero at the end.
    fn next_batch(&mut self) -> Result<usize, Error> {
        while self.left_in_group == 0 {
            if self.next_group == self.parquet.reader.num_row_groups() {
                return Ok(0);
            }
            self.open_group()?;
        }
        self.read_batch()
    }

    /// Opens the next row group. Its columns are spilled to a file if their readers would not fit in memory
    /// together.
    fn open_group(&mut self) -> Result<(), Error> {
        let ParquetReader { file, env, reader, headers, .. } = self.parquet;
        let source = &file.source;
        self.columns.clear();
        let group = reader.get_row_group(self.next_group).map_err(|error| damaged_error(source, error))?;
        let rows = group.metadata().num_rows() as u64;
        let mut reader_bytes = 0;
        let mut row_bytes = 1;
        for leaf in self.leaves.iter().flatten() {
            let memory =
                pages::measure(headers, group.metadata().column(leaf.index), rows, source, env.progress)?;
            reader_bytes += memory.reader_bytes;
            row_bytes += memory.cell_bytes;
        }
        let max_rows = (BATCH_BYTES / row_bytes).clamp(1, MAX_BATCH_ROWS);
        self.batch_rows = ((BATCH_CELLS / self.leaves.len().max(1)).max(16) as u64).min(max_rows);

        let mut spill = None;
        if reader_bytes > MAX_PARQUET_PAGE_BYTES {
            spill = Some(SpillFile::new(env, self.leaves.len())?);
        }
        for (field, leaf) in self.leaves.iter().enumerate() {
            let Some(leaf) = leaf else { continue };
            let chunk = ChunkReader::open(&*group, leaf).map_err(|error| damaged_error(source, error))?;
            let column = match &mut spill {
                None => ColumnSource::Pages(Box::new(chunk)),
                Some(spill) => ColumnSource::Spilled(self.spill_column(chunk, rows, spill)?),
            };
            self.columns.push((field, column));
        }
        if let Some(spill) = spill {
            spill.finish()?;
        }
        self.left_in_group = rows;
        self.next_group += 1;
        Ok(())
    }

    fn spill_column(
        &self,
        mut chunk: ChunkReader,
        mut rows_left: u64,
        spill: &mut SpillFile,
    ) -> Result<SpilledColumn, Error> {
        let source = &self.parquet.file.source;
        let env = self.parquet.env;
        let column = spill.start_column();
        let mut record = ByteRecord::new();
        while rows_left > 0 {
            env.progress.check()?;
            let rows = rows_left.min(self.batch_rows);
            record.clear();
            let cells = CellSink { record: &mut record, max_bytes: MAX_ROW_BYTES };
            chunk.read(rows as usize, cells).map_err(|error| chunk_error(error, rows, source))?;
            spill.append(&record)?;
            if spill.length() > env.max_read_bytes {
                return Err(source.too_large_error(env));
            }
            rows_left -= rows;
        }
        Ok(column)
    }

    fn read_batch(&mut self) -> Result<usize, Error> {
        let rows = self.left_in_group.min(self.batch_rows);
        self.left_in_group -= rows;
        let to_error = |error| chunk_error(error, rows, &self.parquet.file.source);
        // A record keeps its memory when it is cleared, and the long cells may be in another column each time.
        let share = 4 * BATCH_BYTES as usize / self.columns.len().max(1);
        let mut max_bytes = MAX_ROW_BYTES;
        let mut cell = Vec::new();
        for (field, column) in &mut self.columns {
            let record = &mut self.batch[*field];
            if record.as_slice().len() > share {
                *record = ByteRecord::new();
            }
            record.clear();
            match column {
                ColumnSource::Pages(chunk) => {
                    chunk.read(rows as usize, CellSink { record, max_bytes }).map_err(to_error)?
                }
                ColumnSource::Spilled(spilled) => {
                    for _ in 0..rows {
                        spilled.read(&mut cell)?;
                        if record.as_slice().len() + cell.len() > max_bytes {
                            return Err(to_error(ChunkError::TooLong));
                        }
                        record.push_field(&cell);
                    }
                }
            }
            max_bytes = max_bytes.saturating_sub(record.as_slice().len());
        }
        Ok(rows as usize)
    }
}
