//! Replaces a table's column of image files with their pixels, all in one shape and depth.

use std::collections::BTreeMap;

use csv::ByteRecord;

use super::{
    file::ImageSource,
    pixels::{self, BitDepth, ImageShape},
};
use crate::{
    Error, Source,
    formats::context::ReadContext,
    table::{InputTable, RowCursor, RowPosition, SkippedRows, TableReader},
};

const DEFAULT_SIDE: usize = 64;
const BAD_IMAGES_SHOWN: usize = 20;

/// What the images' headers say. An image whose header cannot be read is reported when it is decoded.
#[derive(Default)]
struct ImageSizes {
    /// The number of images with each height, and with each width.
    sides: [BTreeMap<usize, u64>; 2],
    has_colour: bool,
    has_16_bits: bool,
}

impl ImageSizes {
    fn of(
        table: &InputTable,
        column: usize,
        images: &ImageSource,
        context: ReadContext,
    ) -> Result<Self, Error> {
        let mut sizes = Self::default();
        let mut rows = table.reader.rows()?;
        let mut row = ByteRecord::new();
        while let Some(position) = rows.next(&mut row)? {
            if let Ok((shape, depth)) =
                images.read(position, &row[column], context.env, |file, _| pixels::measure(file))?
            {
                sizes
                    .sides
                    .iter_mut()
                    .zip(shape)
                    .for_each(|(counts, side)| *counts.entry(side).or_default() += 1);
                sizes.has_colour |= shape[2] > 1;
                sizes.has_16_bits |= depth == BitDepth::Sixteen;
            }
        }
        Ok(sizes)
    }

    /// Returns the median height and width, scaled down if they are large.
    fn default_sides(&self) -> [usize; 2] {
        let median = self.sides.each_ref().map(|counts| {
            let half = counts.values().sum::<u64>() / 2;
            let mut seen = 0;
            let is_past_half = |(_, count): &(_, &u64)| {
                seen += **count;
                seen > half
            };
            counts.iter().find(is_past_half).map_or(1, |(side, _)| *side)
        });
        let longest = median[0].max(median[1]).max(DEFAULT_SIDE);
        median.map(|side| ((side * DEFAULT_SIDE + longest / 2) / longest).max(1))
    }

    fn all_have(&self, sides: [usize; 2]) -> bool {
        self.sides.iter().zip(sides).all(|(counts, side)| counts.keys().all(|found| *found == side))
    }
}

struct DecodingReader<'a> {
    reader: Box<dyn TableReader + 'a>,
    source: Source,
    context: ReadContext<'a>,
    column: usize,
    images: ImageSource,
    shape: ImageShape,
    depth: BitDepth,
}

/// Returns the table with the images of `column` decoded. Unless the options or the training file give their
/// shape and depth, it first reads every image's header.
pub fn wrap<'a>(
    mut table: InputTable<'a>,
    column: usize,
    images: ImageSource,
    context: ReadContext<'a>,
) -> Result<InputTable<'a>, Error> {
    let (sides, bits) = match context.request.purpose.training_schema().map(|training| &training.reading) {
        Some(trained) => (trained.shape.clone(), trained.bit_depth.or(Some(8))),
        None => (table.reading.shape.clone(), table.reading.bit_depth),
    };
    let is_specified = bits.is_some() && sides.as_ref().is_some_and(|sides| sides.len() == 3);
    let sizes =
        if is_specified { ImageSizes::default() } else { ImageSizes::of(&table, column, &images, context)? };
    let sides = sides.unwrap_or_else(|| {
        let usual @ [height, width] = sizes.default_sides();
        if !sizes.all_have(usual) {
            table.warnings.push(format!("the images were resized to {height}x{width} (see `shape`)"));
        }
        usual.into()
    });
    let shape = pixels::shape(&sides, if sizes.has_colour { 3 } else { 1 })
        .map_err(|problem| table.source.error(problem))?;
    if !matches!(shape[2], 1 | 3) {
        return Err(table.source.error("the `shape` of images has 1 channel for grey, or 3 for colour"));
    }
    let depth =
        if bits.map_or(sizes.has_16_bits, |bits| bits == 16) { BitDepth::Sixteen } else { BitDepth::Eight };
    table.reading.shape = Some(shape.into());
    table.reading.bit_depth = Some(depth as u8);
    table.fields[column].field_type = pixels::field_type(shape, depth);
    let decoder = DecodingReader {
        reader: table.reader,
        source: table.source.clone(),
        context,
        column,
        images,
        shape,
        depth,
    };
    Ok(InputTable { reader: Box::new(decoder), ..table })
}

struct DecodingCursor<'a> {
    decoder: &'a DecodingReader<'a>,
    rows: Box<dyn RowCursor + 'a>,
    cells: ByteRecord,
    bad_images: usize,
    /// The location and the problem of each of the first bad images.
    problems: Vec<String>,
}

impl TableReader for DecodingReader<'_> {
    fn rows(&self) -> Result<Box<dyn RowCursor + '_>, Error> {
        Ok(Box::new(DecodingCursor {
            decoder: self,
            rows: self.reader.rows()?,
            cells: ByteRecord::new(),
            bad_images: 0,
            problems: Vec::new(),
        }))
    }

    fn locate(&self, position: RowPosition) -> String {
        self.reader.locate(position)
    }
}

impl DecodingCursor<'_> {
    fn list_problems(&self) -> String {
        let more = self.bad_images - self.problems.len();
        self.problems.join("; ") + &if more > 0 { format!("; and {more} more") } else { String::new() }
    }
}

impl RowCursor for DecodingCursor<'_> {
    /// After a bad image that may not be skipped, this reads on to the end, so that all of them are reported at
    /// once.
    fn next(&mut self, row: &mut ByteRecord) -> Result<Option<RowPosition>, Error> {
        let &DecodingReader { ref source, context, column, ref images, shape, depth, .. } = self.decoder;
        let may_skip = context.request.options.skip_bad_images == Some(true);
        while let Some(position) = self.rows.next(&mut self.cells)? {
            let decoded = images.read(position, &self.cells[column], context.env, |file, permit| {
                pixels::decode(file, shape, depth, |bytes| permit.wait_if_large(bytes))
            });
            match decoded? {
                Ok(decoded_pixels) if may_skip || self.bad_images == 0 => {
                    row.clear();
                    row.extend(
                        self.cells
                            .iter()
                            .enumerate()
                            .map(|(index, cell)| if index == column { &decoded_pixels } else { cell }),
                    );
                    return Ok(Some(position));
                }
                Ok(_) => {}
                Err(problem) => {
                    self.bad_images += 1;
                    if self.problems.len() < BAD_IMAGES_SHOWN {
                        self.problems.push(format!("{}: {problem}", self.decoder.locate(position)));
                    }
                }
            }
        }
        if may_skip || self.bad_images == 0 {
            return Ok(None);
        }
        let them =
            if self.bad_images == 1 { "it".to_owned() } else { format!("these {} images", self.bad_images) };
        Err(source.error(format!(
            "{}; replace or remove {them}, or give `--skip-bad-images`",
            self.list_problems()
        )))
    }

    fn skipped(&self) -> SkippedRows {
        let mut skipped = self.rows.skipped();
        if self.bad_images > 0 {
            skipped.warnings.push(format!(
                "images that cannot be read were skipped: {} ({})",
                self.bad_images,
                self.list_problems()
            ));
        }
        skipped
    }
}
