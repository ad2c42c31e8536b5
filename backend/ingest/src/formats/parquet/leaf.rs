//! Decides which of a Parquet file's leaf columns are read, and what their values stand for.

use jiff::tz::TimeZone;
use parquet::{
    basic::{ConvertedType, LogicalType, TimeUnit, Type},
    schema::types::{ColumnDescPtr, ColumnDescriptor, SchemaDescriptor},
};

use crate::{
    formats::{
        dataframe::DataFrameMetadata,
        format_cell::{self, DAY, TemporalKind},
    },
    table::FieldType,
};

/// What a column's integers or bytes stand for.
#[derive(Clone)]
pub enum ValueType {
    Plain,
    Unsigned,
    /// A decimal with this scale.
    Decimal(i32),
    Half,
    /// A date or a time, with the number of nanoseconds in its unit.
    Temporal(TemporalKind, i128),
    /// Bytes that are not declared to be text, which are passed on as they are.
    Binary {
        is_nested: bool,
    },
    /// A list of floats. An item has at least this definition level, and an empty or null list has a lower one.
    List {
        item_level: i16,
    },
}

/// A column that holds values, as opposed to a group in the schema.
#[derive(Clone)]
pub struct LeafColumn {
    /// Its index among the columns of a row group.
    pub index: usize,
    pub column: ColumnDescPtr,
    pub value_type: ValueType,
}

fn scalar(column: &ColumnDescriptor, declared: &DataFrameMetadata) -> ValueType {
    use ConvertedType as Legacy;
    let nanoseconds = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => 1_000_000,
        TimeUnit::MICROS => 1_000,
        TimeUnit::NANOS => 1,
    };
    let date_time = |is_instant: bool, unit| {
        let zone = declared.zone(column.name()).or(is_instant.then_some(TimeZone::UTC));
        ValueType::Temporal(TemporalKind::DateTime(zone), unit)
    };
    match (column.logical_type_ref(), column.converted_type()) {
        (Some(LogicalType::Timestamp(kind)), _) => {
            date_time(kind.is_adjusted_to_u_t_c, nanoseconds(&kind.unit))
        }
        (Some(LogicalType::Time(kind)), _) => {
            ValueType::Temporal(TemporalKind::TimeOfDay, nanoseconds(&kind.unit))
        }
        (Some(LogicalType::Float16), _) => ValueType::Half,
        (_, Legacy::DECIMAL) => ValueType::Decimal(column.type_scale()),
        (_, Legacy::DATE) => ValueType::Temporal(TemporalKind::Date, DAY),
        (_, Legacy::TIMESTAMP_MILLIS) => date_time(true, 1_000_000),
        (_, Legacy::TIMESTAMP_MICROS) => date_time(true, 1_000),
        (_, Legacy::TIME_MILLIS) => ValueType::Temporal(TemporalKind::TimeOfDay, 1_000_000),
        (_, Legacy::TIME_MICROS) => ValueType::Temporal(TemporalKind::TimeOfDay, 1_000),
        (_, Legacy::UINT_8 | Legacy::UINT_16 | Legacy::UINT_32 | Legacy::UINT_64) => ValueType::Unsigned,
        _ if column.physical_type() == Type::INT96 => date_time(false, 1_000),
        (None, Legacy::NONE) if column.physical_type() == Type::BYTE_ARRAY => {
            ValueType::Binary { is_nested: false }
        }
        _ => ValueType::Plain,
    }
}

/// Returns `None` for a column that is nested in any other way than a list of floats or the `bytes` of an image.
fn value_type(column: &ColumnDescriptor, declared: &DataFrameMetadata) -> Option<ValueType> {
    let is_float = matches!(column.physical_type(), Type::FLOAT | Type::DOUBLE)
        || column.logical_type_ref() == Some(&LogicalType::Float16);
    match (column.path().parts(), column.max_rep_level()) {
        _ if column.converted_type() == ConvertedType::INTERVAL => None,
        ([_], 0) => Some(scalar(column, declared)),
        ([_, name], 0) if name == "bytes" && column.physical_type() == Type::BYTE_ARRAY => {
            Some(ValueType::Binary { is_nested: true })
        }
        (path, 1) if is_float && path.len() <= 3 => Some(ValueType::List {
            item_level: column.max_def_level() - i16::from(column.self_type().is_optional()),
        }),
        _ => None,
    }
}

impl LeafColumn {
    /// Returns the leaf column to read, if any, for each of the schema's top-level fields.
    pub fn of_fields(schema: &SchemaDescriptor, declared: &DataFrameMetadata) -> Vec<Option<Self>> {
        let mut leaves = vec![None; schema.root_schema().get_fields().len()];
        let mut columns = vec![0; leaves.len()];
        (0..schema.num_columns()).for_each(|index| columns[schema.get_column_root_idx(index)] += 1);
        for (index, column) in schema.columns().iter().enumerate() {
            let field = schema.get_column_root_idx(index);
            // A map's values are repeated as a list's items are, but have a column of keys beside them.
            let is_whole =
                |value_type: &ValueType| columns[field] == 1 || !matches!(value_type, ValueType::List { .. });
            if let Some(value_type) = value_type(column, declared).filter(is_whole) {
                leaves[field] = Some(Self { index, column: column.clone(), value_type });
            }
        }
        leaves
    }

    /// Returns the type of a column of single values.
    pub fn field_type(&self) -> FieldType {
        match (&self.value_type, self.column.physical_type()) {
            (ValueType::Unsigned | ValueType::Decimal(_) | ValueType::Half, _) => FieldType::Numbers,
            (ValueType::Plain, Type::INT32 | Type::INT64 | Type::FLOAT | Type::DOUBLE) => FieldType::Numbers,
            _ => FieldType::Text,
        }
    }
}

impl ValueType {
    /// Appends an integer, which is given both as signed and as unsigned.
    pub fn format_integer(&self, signed: i128, unsigned: u64, text: &mut Vec<u8>) {
        match self {
            Self::Unsigned => format_cell::integer(unsigned.into(), text),
            Self::Decimal(scale) => format_cell::decimal(signed, *scale, text),
            Self::Temporal(temporal, unit) => temporal.format(signed * unit, text),
            _ => format_cell::integer(signed, text),
        }
    }

    pub fn format_bytes(&self, bytes: &[u8], text: &mut Vec<u8>) {
        match (self, bytes) {
            (Self::Half, &[low, high]) => {
                format_cell::float32(half::f16::from_le_bytes([low, high]).to_f32(), text)
            }
            (Self::Decimal(scale), [first, rest @ ..]) => {
                let push = |value: i128, byte: &u8| Some(value.checked_mul(256)? + i128::from(*byte));
                match rest.iter().try_fold(i128::from(*first as i8), push) {
                    Some(digits) => format_cell::decimal(digits, *scale, text),
                    None => {
                        let digits = rest
                            .iter()
                            .fold(f64::from(*first as i8), |value, byte| value * 256.0 + f64::from(*byte));
                        format_cell::decimal(digits, *scale, text);
                    }
                }
            }
            (Self::Binary { .. }, _) => text.extend_from_slice(bytes),
            _ => format_cell::bytes(bytes, text),
        }
    }
}
