//! What the Parquet and Arrow readers share: the column types that pandas, Hugging Face and Arrow metadata
//! declare, and what the first rows show about a column of lists or bytes.

use std::collections::{HashMap, HashSet};

use arrow_schema::{DataType, Schema, TimeUnit};
use jiff::tz::TimeZone;
use serde_json::Value;
use shoal_protocol::ReadingVersion;

use super::{
    context::ReadContext,
    signature,
    value_mapping::{self, ValueMapping},
};
use crate::{
    cell::date,
    limits::MAX_IMAGE_VALUES,
    table::{Field, FieldType, InputTable, NESTED, PANDAS_INDEX},
};

const SAMPLE_ROWS: usize = 256;
const SAMPLE_BYTES: usize = 4 << 20;

/// A summary of the first cells of a column of lists or of bytes, which shows what the column holds.
#[derive(Default)]
pub struct ColumnSample {
    lengths: Vec<usize>,
    has_image: bool,
}

impl ColumnSample {
    /// Adds a cell, and returns whether more are wanted.
    pub fn add(&mut self, cell: &[u8]) -> bool {
        self.lengths.push(cell.len());
        self.has_image |= signature::is_image(cell);
        self.lengths.len() < SAMPLE_ROWS && self.lengths.iter().sum::<usize>() < SAMPLE_BYTES
    }

    /// Returns whether any cell is an image. One is enough, since a damaged image among others is reported when
    /// it is decoded.
    pub fn has_image(&self) -> bool {
        self.has_image
    }

    /// Returns the type of a column of lists, or `None` if their lengths differ or are past the limit.
    pub fn list_type(&self) -> Option<FieldType> {
        let mut lengths =
            self.lengths.iter().filter(|bytes| **bytes > 0).map(|bytes| bytes / size_of::<f32>());
        let Some(first) = lengths.next() else { return Some(NESTED) };
        (first <= MAX_IMAGE_VALUES && lengths.all(|length| length == first))
            .then_some(FieldType::Vector(first))
    }
}

/// What a file's metadata declares about its columns, by their names.
#[derive(Default)]
pub struct DataFrameMetadata {
    indexes: HashSet<String>,
    categoricals: HashSet<String>,
    zones: HashMap<String, TimeZone>,
    mappings: HashMap<String, ValueMapping>,
}

/// Returns the time zone with this name or offset. A zone that this system does not know is taken for UTC,
/// which gives the same instants.
pub fn zone(name: &str) -> TimeZone {
    date::parse_offset(name)
        .map(TimeZone::fixed)
        .or_else(|| TimeZone::get(name).ok())
        .unwrap_or(TimeZone::UTC)
}

impl DataFrameMetadata {
    /// `metadata` returns the file's value for a key. Metadata that cannot be parsed declares nothing.
    pub fn new<'a>(schema: Option<&Schema>, metadata: impl Fn(&str) -> Option<&'a str>) -> Self {
        let json =
            |key| metadata(key).and_then(|text| serde_json::from_str::<Value>(text).ok()).unwrap_or_default();
        let pandas = json("pandas");
        let hugging_face = json("huggingface");
        let items = |key: &str| pandas[key].as_array().into_iter().flatten();
        let owned = |name: &Value| name.as_str().map(str::to_owned);
        let categoricals = items("columns").filter(|column| column["pandas_type"] == "categorical");
        let features = hugging_face["info"]["features"].as_object().into_iter().flatten();
        let class_labels = features.filter(|(_, feature)| feature["_type"] == "ClassLabel").filter_map(
            |(column, feature)| {
                let names = feature["names"].as_array()?.iter().map(owned).collect::<Option<_>>()?;
                Some((column.clone(), ValueMapping::ClassNames(names)))
            },
        );
        let mappings: HashMap<String, ValueMapping> = class_labels.collect();
        let mut declared = Self {
            indexes: items("index_columns").filter_map(owned).collect(),
            categoricals: categoricals
                .filter_map(|column| owned(&column["field_name"]))
                .chain(mappings.keys().cloned())
                .collect(),
            zones: HashMap::new(),
            mappings,
        };
        for field in schema.iter().flat_map(|schema| schema.fields()) {
            if let DataType::Dictionary(..) = field.data_type() {
                declared.categoricals.insert(field.name().clone());
            } else if let DataType::Timestamp(_, Some(name)) = field.data_type() {
                declared.zones.insert(field.name().clone(), zone(name));
            } else if let DataType::Duration(unit) = field.data_type() {
                let scale = match unit {
                    TimeUnit::Second => 0,
                    TimeUnit::Millisecond => 3,
                    TimeUnit::Microsecond => 6,
                    TimeUnit::Nanosecond => 9,
                };
                declared.mappings.insert(field.name().clone(), ValueMapping::Seconds(scale));
            }
        }
        declared
    }

    pub fn zone(&self, column: &str) -> Option<TimeZone> {
        self.zones.get(column).cloned()
    }

    /// Replaces class indices with their names, and durations with seconds. This is not done for a model that
    /// was trained under the first version of the rules, which saw the integers as they are stored.
    pub fn map_values<'a>(&self, table: InputTable<'a>, context: ReadContext<'a>) -> InputTable<'a> {
        let training = context.request.purpose.training_schema();
        if training.is_some_and(|training| training.version == ReadingVersion::FIRST) {
            return table;
        }
        let mapping = |field: &Field| {
            if field.field_type.is_text() { self.mappings.get(&field.name).cloned() } else { None }
        };
        let mappings = table.fields.iter().map(mapping).collect();
        value_mapping::wrap(table, mappings, context.env)
    }

    /// Returns a column's field, where `field_type` is what its data type alone says.
    pub fn field(&self, name: &str, field_type: FieldType) -> Field {
        let field_type = match field_type {
            _ if name.starts_with("__index_level_") || name == "__null_dask_index__" => PANDAS_INDEX,
            FieldType::Text | FieldType::Numbers if self.indexes.contains(name) => FieldType::Index,
            FieldType::Text | FieldType::Numbers if self.categoricals.contains(name) => FieldType::Categories,
            field_type => field_type,
        };
        Field::new(name.trim(), field_type)
    }
}
