//! Reads an IDX or NumPy array as a table: of numbers if it has two dimensions, and of images if it has more.

mod header;
mod idx;
mod items;
mod npy;

use csv::ByteRecord;
use shoal_protocol::{Format, ReadingOptions};

pub use self::items::ArrayReader;
use self::{header::ElementType, items::ArrayItem};
use super::{
    context::ReadContext,
    images::pixels::{self, ImageShape},
};
use crate::{
    ConversionEnv, Error,
    file_set::ExtractedFile,
    limits::MAX_COLUMNS,
    source::ProgressMode,
    table::{Field, FieldType, InputTable, RowCursor, RowPosition, TableReader, names},
};

/// How an item becomes a row.
enum RowEncoding {
    /// Each value is a cell.
    Numbers,
    /// The item is one cell of pixels.
    Pixels,
    /// The item is one cell of pixels, after it is resized.
    Resized { from: ImageShape, to: ImageShape },
}

struct ArrayTableReader<'a> {
    file: ExtractedFile,
    format: Format,
    env: &'a ConversionEnv<'a>,
    /// The index in an item of each value of a row, unless they are already in order.
    order: Option<Vec<usize>>,
    encoding: RowEncoding,
}

/// How an item's values make up an image.
struct ImageLayout {
    shape: ImageShape,
    channels_first: bool,
    /// The index in an item of each value of the image, in the order of height, width and channels.
    order: Vec<usize>,
}

/// Returns the layout of an item with these sides, or `None` if it has too many to be an image.
fn image_layout(sides: &[usize], fortran: bool) -> Option<ImageLayout> {
    let (sides, channels_first) = match *sides {
        [height, width] => ([height, width, 1], false),
        [first, second, third] => ([first, second, third], first <= 4 && third > 4),
        _ => return None,
    };
    let strides =
        if fortran { [1, sides[0], sides[0] * sides[1]] } else { [sides[1] * sides[2], sides[2], 1] };
    let axes = if channels_first { [1, 2, 0] } else { [0, 1, 2] };
    let shape @ [height, width, channels] = axes.map(|axis| sides[axis]);
    let [down, across, deep] = axes.map(|axis| strides[axis]);
    let index = |value: usize| {
        value / (width * channels) * down + value / channels % width * across + value % channels * deep
    };
    Some(ImageLayout { shape, channels_first, order: (0..height * width * channels).map(index).collect() })
}

/// Opens an array as a table. `has_labels` says whether the targets come from another array or file.
pub fn open<'a>(
    file: ExtractedFile,
    mut reading: ReadingOptions,
    has_labels: bool,
    ReadContext { request, env, .. }: ReadContext<'a>,
) -> Result<InputTable<'a>, Error> {
    let source = file.source.clone();
    let mut warnings = Vec::new();
    let format = if reading.format == Some(Format::Idx) { Format::Idx } else { Format::Npy };
    let ArrayReader { header, values, .. } = ArrayReader::open(&source, format, env, ProgressMode::Silent)?;
    let sides: Vec<usize> = header.sizes[1..].iter().map(|side| *side as usize).collect();
    let unlabelled = !has_labels && request.purpose.needs_target();
    let training = request.purpose.training_schema();
    let is_uint8 = (header.element, header.size) == (ElementType::Unsigned, 1);
    let wanted = training.map_or(reading.shape.clone(), |training| training.reading.shape.clone());
    let mut order = None;
    let mut shape = None;
    if sides.is_empty()
        && training.is_none_or(|training| training.inputs().map(|column| column.name.as_str()).ne(["1"]))
    {
        return Err(source.error(
            "it has one dimension, as labels do; send the rows or images as `file`, and this as `labels`",
        ));
    } else if sides.len() > 1 {
        let too_many = || {
            source.error(format!(
                "it has {} dimensions; a table has 2, and images have 3 or 4",
                sides.len() + 1
            ))
        };
        let layout = image_layout(&sides, header.fortran).ok_or_else(too_many)?;
        if layout.channels_first && layout.shape[2] > 1 {
            warnings.push(format!("the shape {sides:?} was taken for channels, height and width"));
        }
        shape = Some(layout.shape);
        if !layout.order.is_sorted() {
            order = Some(layout.order);
        }
    }

    // Rows of bytes are flattened images if the training file, the format or `shape` says so.
    let flat_images = match training {
        Some(training) => training.inputs().any(|column| column.name == pixels::COLUMN),
        None => has_labels && (format == Format::Idx || wanted.is_some()),
    };
    if unlabelled && (shape.is_some() || (is_uint8 && flat_images)) {
        return Err(source.error("images need their labels: send that file as `labels`"));
    }
    let fit = |from: ImageShape| {
        wanted
            .as_ref()
            .map_or(Ok(from), |sides| pixels::shape(sides, from[2]))
            .map_err(|problem| source.error(problem))
    };
    let (fields, encoding) = if is_uint8 && (shape.is_some() || flat_images) {
        let to = if shape.is_some() || wanted.is_some() { Some(fit(shape.unwrap_or([1; 3]))?) } else { None };
        let encoding = match (shape, to) {
            (Some(from), Some(to)) if from != to && pixels::can_convert(from, to) => {
                RowEncoding::Resized { from, to }
            }
            (from, Some(to))
                if from.is_some_and(|from| from != to) || to.iter().product::<usize>() != values =>
            {
                return Err(source.error(format!(
                    "its rows of the shape {sides:?} cannot be brought to the `shape` {to:?}"
                )));
            }
            _ => RowEncoding::Pixels,
        };
        reading.shape = to.map(Vec::from);
        let field_type = match to {
            Some(to) => pixels::field_type(to, pixels::BitDepth::Eight),
            None => FieldType::Pixels(vec![values]),
        };
        (vec![Field::new(pixels::COLUMN, field_type)], encoding)
    } else {
        if values >= MAX_COLUMNS {
            return Err(source.error(format!(
                "a row has {values} numbers, and the limit is {MAX_COLUMNS}; save images as uint8"
            )));
        } else if let Some(from) = shape {
            if fit(from)? != from || (flat_images && training.is_some()) {
                return Err(source.error(format!("its images of the shape {from:?} are not uint8, so cannot be brought to another `shape` or type")));
            }
            reading.shape = Some(from.into());
        }
        let field_type = if header.element.is_text() { FieldType::Text } else { FieldType::Numbers };
        let names = names::by_position(values, request).map_err(|problem| source.error(problem))?;
        (names.into_iter().map(|name| Field::new(name, field_type.clone())).collect(), RowEncoding::Numbers)
    };
    Ok(InputTable {
        warnings,
        ..InputTable::new(source, fields, reading, ArrayTableReader { file, format, env, order, encoding })
    })
}

struct ArrayCursor<'a> {
    array: &'a ArrayTableReader<'a>,
    items: ArrayReader<'a>,
    ordered: Vec<u8>,
    text: Vec<u8>,
}

impl TableReader for ArrayTableReader<'_> {
    fn rows(&self) -> Result<Box<dyn RowCursor + '_>, Error> {
        let items = ArrayReader::open(&self.file.source, self.format, self.env, ProgressMode::Reported)?;
        Ok(Box::new(ArrayCursor { array: self, items, ordered: Vec::new(), text: Vec::new() }))
    }
}

impl RowCursor for ArrayCursor<'_> {
    fn next(&mut self, row: &mut ByteRecord) -> Result<Option<RowPosition>, Error> {
        let Some(ArrayItem { header, elements: mut item, index }) = self.items.next()? else {
            return Ok(None);
        };
        if let Some(order) = &self.array.order {
            self.ordered.clear();
            self.ordered.extend(order.iter().flat_map(|value| &item[value * header.size..][..header.size]));
            item = &self.ordered;
        }
        row.clear();
        match self.array.encoding {
            RowEncoding::Pixels => row.push_field(item),
            RowEncoding::Resized { from, to } => row.push_field(&pixels::convert(item, from, to)),
            RowEncoding::Numbers => {
                for element in item.chunks(header.size) {
                    self.text.clear();
                    match header.element {
                        // A boolean is written as a number, so that a mask can be an image.
                        ElementType::Boolean => self.text.push(b'0' + u8::from(element[0] != 0)),
                        _ => header.format(element, &mut self.text),
                    }
                    row.push_field(&self.text);
                }
            }
        }
        Ok(Some(index))
    }
}
