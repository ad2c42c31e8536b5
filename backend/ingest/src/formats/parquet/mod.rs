//! Reads a Parquet file.
//!
//! `file` opens it, `leaf` picks the columns, and `groups` reads their rows. `footer` and `pages` check the
//! sizes that it declares before the `parquet` crate allocates for them.

mod cells;
mod error;
mod file;
mod footer;
mod groups;
mod leaf;
mod pages;
mod spill;
mod thrift;

use arrow_ipc::convert::try_schema_from_ipc_buffer;
use base64::{Engine, prelude::BASE64_STANDARD};
use csv::ByteRecord;
use parquet::file::{metadata::FileMetaData, reader::FileReader};
use shoal_protocol::Format;

use self::{
    file::ParquetReader,
    groups::RowGroupCursor,
    leaf::{LeafColumn, ValueType},
};
use super::{
    context::ReadContext,
    dataframe::{ColumnSample, DataFrameMetadata},
};
use crate::{
    Error,
    file_set::ExtractedFile,
    table::{FieldType, InputTable, NESTED, RowCursor, TableReader},
};

/// Returns what the file's key-value metadata declares, including any Arrow schema in it.
fn declared(metadata: &FileMetaData) -> DataFrameMetadata {
    let value =
        |key: &str| metadata.key_value_metadata()?.iter().find(|pair| pair.key == key)?.value.as_deref();
    let schema = value("ARROW:schema")
        .and_then(|text| try_schema_from_ipc_buffer(&BASE64_STANDARD.decode(text).ok()?).ok());
    DataFrameMetadata::new(schema.as_ref(), value)
}

impl ParquetReader<'_> {
    /// Reads the first cells of one column.
    fn sample(&self, leaf: &LeafColumn) -> Result<ColumnSample, Error> {
        let leaves = [Some(leaf.clone())];
        let mut groups = RowGroupCursor::new(self, &leaves);
        let mut row = ByteRecord::new();
        let mut sample = ColumnSample::default();
        while groups.next(&mut row)?.is_some() && sample.add(&row[0]) {}
        Ok(sample)
    }

    /// Returns a column's type, and how to read it if it is to be read.
    fn classify(
        &self,
        leaf: LeafColumn,
        may_be_input: bool,
    ) -> Result<(FieldType, Option<LeafColumn>), Error> {
        match leaf.value_type {
            ValueType::List { .. } if may_be_input => Ok(self
                .sample(&leaf)?
                .list_type()
                .map_or((NESTED, None), |field_type| (field_type, Some(leaf)))),
            ValueType::Binary { is_nested } if may_be_input || !is_nested => {
                Ok(match (self.sample(&leaf)?.has_image(), is_nested) {
                    (true, _) => (FieldType::ImageFiles, Some(leaf)),
                    (false, true) => (NESTED, None),
                    (false, false) => {
                        (FieldType::Text, Some(LeafColumn { value_type: ValueType::Plain, ..leaf }))
                    }
                })
            }
            ValueType::List { .. } | ValueType::Binary { .. } => Ok((NESTED, None)),
            _ => Ok((leaf.field_type(), Some(leaf))),
        }
    }
}

/// Opens the file as a table with a field for each top-level field of its schema.
pub fn open<'a>(file: ExtractedFile, context: ReadContext<'a>) -> Result<InputTable<'a>, Error> {
    let source = file.source.clone();
    let reading = context.options_for(Format::Parquet)?;
    source.catch_panic(|| {
        let mut parquet = ParquetReader::open(file, context.env)?;
        let metadata = parquet.reader.metadata().file_metadata();
        let declared = declared(metadata);
        let schema = metadata.schema_descr_ptr();
        let mut fields = Vec::new();
        for (index, (root, leaf)) in schema
            .root_schema()
            .get_fields()
            .iter()
            .zip(LeafColumn::of_fields(&schema, &declared))
            .enumerate()
        {
            let (field_type, leaf) = match leaf {
                Some(leaf) => parquet.classify(leaf, context.may_be_input(root.name().trim(), index))?,
                None => (NESTED, None),
            };
            fields.push(declared.field(root.name(), field_type));
            parquet.leaves.push(leaf);
        }
        Ok(declared.map_values(InputTable::new(source.clone(), fields, reading, parquet), context))
    })
}

impl TableReader for ParquetReader<'_> {
    fn rows(&self) -> Result<Box<dyn RowCursor + '_>, Error> {
        Ok(Box::new(RowGroupCursor::new(self, &self.leaves)))
    }
}
