//! Formats the values of one Parquet column in one row group as cells.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use csv::ByteRecord;
use parquet::{
    column::{
        page::{Page, PageMetadata, PageReader},
        reader::{ColumnReader, ColumnReaderImpl, get_column_reader},
    },
    data_type::{AsBytes, DataType},
    errors::ParquetError,
    file::reader::RowGroupReader,
};

use super::leaf::{LeafColumn, ValueType};
use crate::{formats::format_cell, limits::MAX_PARQUET_ITEMS};

/// Why a batch of a column's cells cannot be read.
pub enum ChunkError {
    Damaged(ParquetError),
    TooLong,
    TooManyItems,
}

impl From<ParquetError> for ChunkError {
    fn from(error: ParquetError) -> Self {
        Self::Damaged(error)
    }
}

/// Where a column's cells go, and how many bytes they may take.
pub struct CellSink<'a> {
    pub record: &'a mut ByteRecord,
    pub max_bytes: usize,
}

/// Limits the items of lists that are read together. The column's reader would otherwise decode all the pages
/// of a long list at once.
struct CountedPages {
    pages: Box<dyn PageReader>,
    items: Arc<AtomicU64>,
}

impl Iterator for CountedPages {
    type Item = Result<Page, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for CountedPages {
    fn get_next_page(&mut self) -> Result<Option<Page>, ParquetError> {
        let page = self.pages.get_next_page()?;
        let items =
            page.as_ref().filter(|page| page.is_data_page()).map_or(0, |page| u64::from(page.num_values()));
        if self.items.fetch_add(items, Relaxed) + items > MAX_PARQUET_ITEMS {
            return Err(ParquetError::General("too many items".to_owned()));
        }
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>, ParquetError> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<(), ParquetError> {
        self.pages.skip_next_page()
    }
}

/// Reads one column chunk, which is one column in one row group.
pub struct ChunkReader<'a> {
    leaf: &'a LeafColumn,
    reader: ColumnReader,
    /// The number of list items in the pages that were begun since the last batch.
    items: Arc<AtomicU64>,
}

fn too_few_values() -> ChunkError {
    ParquetError::General("a column has fewer values than its row group has rows".to_owned()).into()
}

fn read_values<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    ReadRequest { rows, cells, value_level }: ReadRequest,
    format: impl Fn(&T::T, &mut Vec<u8>),
) -> Result<(), ChunkError> {
    let mut levels = Vec::new();
    let mut values = Vec::new();
    let mut text = Vec::new();
    if reader.read_records(rows, Some(&mut levels), None, &mut values)?.0 != rows {
        return Err(too_few_values());
    }
    let mut values = values.iter();
    for row in 0..rows {
        text.clear();
        // A column that cannot be null has no levels.
        if levels.get(row).is_none_or(|level| *level == value_level) {
            let value = values.next().ok_or_else(too_few_values)?;
            if cells.record.as_slice().len() + value.as_bytes().len() > cells.max_bytes {
                return Err(ChunkError::TooLong);
            }
            format(value, &mut text);
        }
        cells.record.push_field(&text);
    }
    Ok(())
}

fn read_lists<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    ReadRequest { rows, cells, value_level }: ReadRequest,
    item_level: i16,
    number: impl Fn(&T::T) -> f32,
) -> Result<(), ChunkError> {
    let mut levels = Vec::new();
    let mut repetitions = Vec::new();
    let mut values = Vec::new();
    let mut cell = Vec::new();
    reader.read_records(rows, Some(&mut levels), Some(&mut repetitions), &mut values)?;
    if levels.len() * size_of::<f32>() > cells.max_bytes {
        return Err(ChunkError::TooLong);
    }
    let mut values = values.iter();
    for (index, level) in levels.iter().enumerate() {
        if *level >= item_level {
            let item = if *level == value_level {
                number(values.next().ok_or_else(too_few_values)?)
            } else {
                f32::NAN
            };
            cell.extend_from_slice(&item.to_le_bytes());
        }
        if repetitions.get(index + 1).is_none_or(|repetition| *repetition == 0) {
            cells.record.push_field(&cell);
            cell.clear();
        }
    }
    if cells.record.len() == rows { Ok(()) } else { Err(too_few_values()) }
}

/// A number of rows to read, and where their cells go.
struct ReadRequest<'a> {
    rows: usize,
    cells: CellSink<'a>,
    /// The definition level of a value that is not null.
    value_level: i16,
}

impl<'a> ChunkReader<'a> {
    pub fn open(group: &dyn RowGroupReader, leaf: &'a LeafColumn) -> Result<Self, ParquetError> {
        let mut pages = group.get_column_page_reader(leaf.index)?;
        let items = Arc::<AtomicU64>::default();
        if let ValueType::List { .. } = leaf.value_type {
            pages = Box::new(CountedPages { pages, items: items.clone() });
        }
        Ok(Self { leaf, reader: get_column_reader(leaf.column.clone(), pages), items })
    }

    /// Fills an empty record with the cells of the next `rows` rows. A null is an empty cell.
    pub fn read(&mut self, rows: usize, cells: CellSink) -> Result<(), ChunkError> {
        self.items.store(0, Relaxed);
        let read =
            self.read_typed(ReadRequest { rows, cells, value_level: self.leaf.column.max_def_level() });
        read.map_err(|error| {
            if self.items.load(Relaxed) > MAX_PARQUET_ITEMS { ChunkError::TooManyItems } else { error }
        })
    }

    fn read_typed(&mut self, request: ReadRequest) -> Result<(), ChunkError> {
        use ColumnReader::*;
        match (&mut self.reader, &self.leaf.value_type) {
            (FloatColumnReader(reader), &ValueType::List { item_level }) => {
                read_lists(reader, request, item_level, |value| *value)
            }
            (DoubleColumnReader(reader), &ValueType::List { item_level }) => {
                read_lists(reader, request, item_level, |value| *value as f32)
            }
            (FixedLenByteArrayColumnReader(reader), &ValueType::List { item_level }) => {
                read_lists(reader, request, item_level, |value| {
                    value.data().try_into().map_or(f32::NAN, |bytes| half::f16::from_le_bytes(bytes).to_f32())
                })
            }
            (BoolColumnReader(reader), _) => {
                read_values(reader, request, |value, text| format_cell::display(value, text))
            }
            (Int32ColumnReader(reader), value_type) => read_values(reader, request, |value, text| {
                value_type.format_integer((*value).into(), (*value as u32).into(), text)
            }),
            (Int64ColumnReader(reader), value_type) => read_values(reader, request, |value, text| {
                value_type.format_integer((*value).into(), *value as u64, text)
            }),
            (Int96ColumnReader(reader), value_type) => read_values(reader, request, |value, text| {
                value_type.format_integer(value.to_micros().into(), 0, text)
            }),
            (FloatColumnReader(reader), _) => {
                read_values(reader, request, |value, text| format_cell::float32(*value, text))
            }
            (DoubleColumnReader(reader), _) => {
                read_values(reader, request, |value, text| format_cell::float64(*value, text))
            }
            (ByteArrayColumnReader(reader), value_type) => {
                read_values(reader, request, |value, text| value_type.format_bytes(value.data(), text))
            }
            (FixedLenByteArrayColumnReader(reader), value_type) => {
                read_values(reader, request, |value, text| value_type.format_bytes(value.data(), text))
            }
        }
    }
}
