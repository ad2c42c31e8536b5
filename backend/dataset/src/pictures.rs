//! Reads a few of a table's images, for a person to look at.

use crate::{
    CellKind, StoredTable,
    schema::{Precision, leading_bytes, pixels16_values, vector_values},
};

/// An image with one byte for each value, row after row.
pub struct Picture {
    /// The height, the width and the channels.
    pub shape: [usize; 3],
    pub values: Vec<u8>,
    /// The row's class or quantity.
    pub label: Option<String>,
}

/// Returns up to `count` evenly spaced rows, since a folder's rows are sorted by class. A table without images has none.
pub fn pictures(table: &StoredTable, count: u64) -> impl Iterator<Item = Picture> {
    let rows = table.schema().rows;
    (0..count.min(rows)).map_while(move |index| picture(table, table.row(index * rows / count.min(rows))))
}

fn picture(table: &StoredTable, row: &[u8]) -> Option<Picture> {
    let schema = table.schema();
    let with_channels = |shape: &[usize]| [shape[0], shape[1], shape.get(2).copied().unwrap_or(1)];
    let pixels = schema.inputs().find_map(|(offset, column)| {
        let (cell, bytes) = (&row[offset..], column.kind.bytes());
        match &column.kind {
            CellKind::Pixels { shape } if shape.len() > 1 => {
                Some((with_channels(shape), cell[..bytes].to_vec()))
            }
            CellKind::Pixels16 { shape } if shape.len() > 1 => {
                Some((with_channels(shape), stretched(pixels16_values(cell, bytes / 2).collect())))
            }
            _ => None,
        }
    });
    let (shape, values) = pixels.or_else(|| Some((schema.shape?, stretched(numbers(table, row)))))?;
    let label = schema.target_cell().and_then(|(offset, column)| match &column.kind {
        CellKind::Category { dictionary } => {
            dictionary.get(u32::from_le_bytes(leading_bytes(&row[offset..])) as usize).cloned()
        }
        CellKind::Number => Some(f32::from_le_bytes(leading_bytes(&row[offset..])).to_string()),
        kind => Some(Precision::of(kind).read(&row[offset..]).to_string()),
    });
    (values.len() == shape.iter().product::<usize>()).then_some(Picture { shape, values, label })
}

fn numbers(table: &StoredTable, row: &[u8]) -> Vec<f64> {
    let mut values = Vec::new();
    for (offset, column) in table.schema().inputs() {
        let (cell, bytes) = (&row[offset..], column.kind.bytes());
        match &column.kind {
            CellKind::Number | CellKind::Double => values.push(Precision::of(&column.kind).read(cell)),
            CellKind::Vector { length } => values.extend(vector_values(cell, *length)),
            CellKind::Pixels { .. } => values.extend(cell[..bytes].iter().copied().map(f64::from)),
            CellKind::Pixels16 { .. } => values.extend(pixels16_values(cell, bytes / 2)),
            _ => {}
        }
    }
    values
}

/// Maps the lowest value to black and the highest to white, since their range is not known. A missing value is black.
fn stretched(values: Vec<f64>) -> Vec<u8> {
    let low = values.iter().copied().fold(f64::INFINITY, f64::min);
    let high = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    values.into_iter().map(|value| (255.0 * (value - low) / (high - low)).round() as u8).collect()
}
