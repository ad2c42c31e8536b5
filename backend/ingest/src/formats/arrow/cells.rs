//! Formats the values of an Arrow array as cells.

use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, OffsetSizeTrait,
    cast::AsArray,
    types::{
        BinaryType, BinaryViewType, ByteArrayType, ByteViewType, Date32Type, Date64Type, Decimal32Type,
        Decimal64Type, Decimal128Type, Decimal256Type, DurationMicrosecondType, DurationMillisecondType,
        DurationNanosecondType, DurationSecondType, Float16Type, Float32Type, Float64Type, Int8Type,
        Int16Type, Int32Type, Int64Type, LargeBinaryType, LargeUtf8Type, StringViewType,
        Time32MillisecondType, Time32SecondType, Time64MicrosecondType, Time64NanosecondType,
        TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType, TimestampSecondType,
        UInt8Type, UInt16Type, UInt32Type, UInt64Type, Utf8Type,
    },
};
use arrow_schema::{DataType, TimeUnit};

use crate::{
    formats::{
        dataframe::{self, ColumnSample},
        format_cell::{self, DAY, SECOND, TemporalKind},
    },
    table::{FieldType, NESTED, NOT_A_VECTOR},
};

/// Appends the cell of the row with this index.
pub type CellFormatter = Box<dyn Fn(usize, &mut Vec<u8>)>;
type FormatBytes = fn(&[u8], &mut Vec<u8>);

fn unchanged(bytes: &[u8], cell: &mut Vec<u8>) {
    cell.extend_from_slice(bytes);
}

fn primitive<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    format: impl Fn(T::Native, &mut Vec<u8>) + 'static,
) -> CellFormatter {
    let values = array.as_primitive::<T>().values().clone();
    Box::new(move |row, cell| format(values[row], cell))
}

fn integer<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &ArrayRef) -> CellFormatter {
    primitive::<T>(array, |value, cell| format_cell::integer(value.into(), cell))
}

fn decimal<T: ArrowPrimitiveType<Native: std::fmt::Display>>(array: &ArrayRef, scale: i8) -> CellFormatter {
    primitive::<T>(array, move |digits, cell| format_cell::decimal(digits, scale.into(), cell))
}

/// `unit` is the number of nanoseconds in the array's unit.
fn temporal<T: ArrowPrimitiveType<Native: Into<i128>>>(
    array: &ArrayRef,
    temporal: TemporalKind,
    unit: i128,
) -> CellFormatter {
    primitive::<T>(array, move |count, cell| temporal.format(count.into() * unit, cell))
}

fn bytes<T: ByteArrayType>(array: &ArrayRef, format: FormatBytes) -> CellFormatter {
    let array = array.as_bytes::<T>().clone();
    Box::new(move |row, cell| format(array.value(row).as_ref(), cell))
}

fn views<T: ByteViewType>(array: &ArrayRef, format: FormatBytes) -> CellFormatter {
    let array = array.as_byte_view::<T>().clone();
    Box::new(move |row, cell| format(array.value(row).as_ref(), cell))
}

/// Wraps a formatter so that it leaves the cell of a null empty.
fn unless_null(array: &ArrayRef, formatter: CellFormatter) -> CellFormatter {
    match array.nulls().cloned() {
        Some(nulls) => Box::new(move |row, cell| {
            if nulls.is_valid(row) {
                formatter(row, cell);
            }
        }),
        None => formatter,
    }
}

fn binary(array: &ArrayRef, format: FormatBytes) -> Option<CellFormatter> {
    Some(match array.data_type() {
        DataType::Binary => bytes::<BinaryType>(array, format),
        DataType::LargeBinary => bytes::<LargeBinaryType>(array, format),
        DataType::BinaryView => views::<BinaryViewType>(array, format),
        DataType::FixedSizeBinary(_) => {
            let array = array.as_fixed_size_binary().clone();
            Box::new(move |row, cell| format(array.value(row), cell))
        }
        _ => return None,
    })
}

/// Returns the formatter of an array of single values, or `None` for a nested array.
fn scalars(array: &ArrayRef) -> Option<CellFormatter> {
    use DataType::*;
    use TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};
    let formatter: CellFormatter = match array.data_type() {
        Null => Box::new(|_, _| {}),
        Boolean => {
            let array = array.as_boolean().clone();
            Box::new(move |row, cell| format_cell::display(array.value(row), cell))
        }
        Int8 => integer::<Int8Type>(array),
        Int16 => integer::<Int16Type>(array),
        Int32 => integer::<Int32Type>(array),
        Int64 => integer::<Int64Type>(array),
        UInt8 => integer::<UInt8Type>(array),
        UInt16 => integer::<UInt16Type>(array),
        UInt32 => integer::<UInt32Type>(array),
        UInt64 => integer::<UInt64Type>(array),
        Duration(Second) => integer::<DurationSecondType>(array),
        Duration(Millisecond) => integer::<DurationMillisecondType>(array),
        Duration(Microsecond) => integer::<DurationMicrosecondType>(array),
        Duration(Nanosecond) => integer::<DurationNanosecondType>(array),
        Float16 => primitive::<Float16Type>(array, |value, cell| format_cell::float32(value.to_f32(), cell)),
        Float32 => primitive::<Float32Type>(array, format_cell::float32),
        Float64 => primitive::<Float64Type>(array, format_cell::float64),
        Decimal32(_, scale) => decimal::<Decimal32Type>(array, *scale),
        Decimal64(_, scale) => decimal::<Decimal64Type>(array, *scale),
        Decimal128(_, scale) => decimal::<Decimal128Type>(array, *scale),
        Decimal256(_, scale) => decimal::<Decimal256Type>(array, *scale),
        Date32 => temporal::<Date32Type>(array, TemporalKind::Date, DAY),
        Date64 => temporal::<Date64Type>(array, TemporalKind::Date, 1_000_000),
        Time32(Second) => temporal::<Time32SecondType>(array, TemporalKind::TimeOfDay, SECOND),
        Time32(Millisecond) => temporal::<Time32MillisecondType>(array, TemporalKind::TimeOfDay, 1_000_000),
        Time64(Microsecond) => temporal::<Time64MicrosecondType>(array, TemporalKind::TimeOfDay, 1_000),
        Time64(Nanosecond) => temporal::<Time64NanosecondType>(array, TemporalKind::TimeOfDay, 1),
        Timestamp(unit, zone) => {
            let kind = TemporalKind::DateTime(zone.as_deref().map(dataframe::zone));
            match unit {
                Second => temporal::<TimestampSecondType>(array, kind, SECOND),
                Millisecond => temporal::<TimestampMillisecondType>(array, kind, 1_000_000),
                Microsecond => temporal::<TimestampMicrosecondType>(array, kind, 1_000),
                Nanosecond => temporal::<TimestampNanosecondType>(array, kind, 1),
            }
        }
        Utf8 => bytes::<Utf8Type>(array, unchanged),
        LargeUtf8 => bytes::<LargeUtf8Type>(array, unchanged),
        Utf8View => views::<StringViewType>(array, unchanged),
        Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            let values = scalars(dictionary.values())?;
            // With no values, every row is null.
            let keys = if dictionary.values().is_empty() { Vec::new() } else { dictionary.normalized_keys() };
            Box::new(move |row, cell| keys.get(row).into_iter().for_each(|key| values(*key, cell)))
        }
        _ => binary(array, format_cell::bytes)?,
    };
    Some(unless_null(array, formatter))
}

/// Returns the formatter of an array of bytes, or of the `bytes` in a struct, which is how Hugging Face stores
/// an image.
fn image_files(array: &ArrayRef) -> Option<CellFormatter> {
    let image_files = array.as_struct_opt().map_or(Some(array), |fields| fields.column_by_name("bytes"))?;
    Some(unless_null(array, unless_null(image_files, binary(image_files, unchanged)?)))
}

fn floats<T: ArrowPrimitiveType>(items: &ArrayRef, number: fn(T::Native) -> f32) -> CellFormatter {
    let items = items.as_primitive::<T>().clone();
    Box::new(move |index, cell| {
        let item = if items.is_valid(index) { number(items.value(index)) } else { f32::NAN };
        cell.extend_from_slice(&item.to_le_bytes());
    })
}

fn lists_of(
    items: &ArrayRef,
    range: impl Fn(usize) -> std::ops::Range<usize> + 'static,
) -> Option<CellFormatter> {
    let item = match items.data_type() {
        DataType::Float16 => floats::<Float16Type>(items, |value| value.to_f32()),
        DataType::Float32 => floats::<Float32Type>(items, |value| value),
        DataType::Float64 => floats::<Float64Type>(items, |value| value as f32),
        _ => return None,
    };
    Some(Box::new(move |row, cell| range(row).for_each(|index| item(index, cell))))
}

fn lists_with_offsets<O: OffsetSizeTrait>(array: &ArrayRef) -> Option<CellFormatter> {
    let items = array.as_list::<O>().values();
    let offsets = array.as_list::<O>().offsets().clone();
    lists_of(items, move |row| offsets[row].as_usize()..offsets[row + 1].as_usize())
}

/// Returns the formatter of an array of lists of floats.
fn vectors(array: &ArrayRef) -> Option<CellFormatter> {
    let formatter = match *array.data_type() {
        DataType::List(_) => lists_with_offsets::<i32>(array),
        DataType::LargeList(_) => lists_with_offsets::<i64>(array),
        DataType::FixedSizeList(_, length) => {
            let length = length as usize;
            lists_of(array.as_fixed_size_list().values(), move |row| row * length..(row + 1) * length)
        }
        _ => None,
    };
    Some(unless_null(array, formatter?))
}

/// Infers a column's type from its data type and its first rows.
pub fn field_type(array: &ArrayRef) -> FieldType {
    let sample = |formatter: CellFormatter| {
        let mut sample = ColumnSample::default();
        let mut cell = Vec::new();
        for row in 0..array.len() {
            cell.clear();
            formatter(row, &mut cell);
            if !sample.add(&cell) {
                break;
            }
        }
        sample
    };
    if let Some(formatter) = vectors(array) {
        sample(formatter).list_type().unwrap_or(NESTED)
    } else if image_files(array).is_some_and(|formatter| sample(formatter).has_image()) {
        FieldType::ImageFiles
    } else if scalars(array).is_none() {
        NESTED
    } else if array.data_type().is_numeric() {
        FieldType::Numbers
    } else {
        FieldType::Text
    }
}

/// Returns the formatter of a column of this type.
pub fn formatter(array: &ArrayRef, field_type: &FieldType) -> CellFormatter {
    let formatter = if *field_type == FieldType::ImageFiles {
        image_files(array)
    } else {
        scalars(array).or_else(|| vectors(array))
    };
    formatter.unwrap_or_else(|| unless_null(array, Box::new(|_, cell| cell.extend_from_slice(NOT_A_VECTOR))))
}
