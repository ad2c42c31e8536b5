//! Decodes one image, and brings it to a shape.

use std::io::Cursor;

use image::{
    DynamicImage, GrayImage, ImageDecoder, ImageReader, ImageResult, Limits, RgbImage, imageops::FilterType,
    metadata::Orientation,
};

use crate::{
    limits::{MOST_IMAGE_BYTES, MOST_PIXELS},
    table::{Field, Holds},
};

pub const COLUMN: &str = "pixels";

/// Height, width and channels.
pub type Shape = [usize; 3];

/// From the option, which may leave the channels as they are.
pub fn shape(sides: &[usize], channels: usize) -> Result<Shape, String> {
    let side = |axis: usize, otherwise| sides.get(axis).copied().unwrap_or(otherwise);
    let shape = [side(0, 0), side(1, 0), side(2, channels)];
    match shape.iter().fold(1usize, |values, side| values.saturating_mul(*side)) {
        1..=MOST_PIXELS => Ok(shape),
        _ => Err(format!("the `shape` {shape:?} is past the limit of {MOST_PIXELS} values")),
    }
}

pub fn field(shape: Shape) -> Field {
    Field::new(COLUMN, Holds::Pixels(shape[..if shape[2] == 1 { 2 } else { 3 }].to_vec()))
}

fn decoder(file: &[u8]) -> ImageResult<impl ImageDecoder> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(MOST_IMAGE_BYTES);
    let mut reader = ImageReader::new(Cursor::new(file)).with_guessed_format()?;
    reader.limits(limits.clone());
    let decoder = reader.into_decoder()?;
    limits.reserve(decoder.total_bytes())?;
    Ok(decoder)
}

/// The shape of an image the right way up, without decoding it.
pub fn measure(file: &[u8]) -> ImageResult<Shape> {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    let mut decoder = decoder(file)?;
    let (mut width, mut height) = decoder.dimensions();
    if matches!(decoder.orientation(), Ok(Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH)) {
        (width, height) = (height, width);
    }
    Ok([height as usize, width as usize, if decoder.color_type().has_color() { 3 } else { 1 }])
}

/// The decoder fills in the rest of a JPEG that is cut short, so its end is looked for here.
pub fn is_cut_short(file: &[u8]) -> bool {
    let last = |marker: [u8; 2]| file.windows(2).rposition(|pair| pair == marker);
    // Phones append data of their own after the end, in which any bytes may come. So only the first scan counts.
    let mut at = 2;
    while let Some(&[0xff, marker, high, low]) =
        file.get(at..at + 4).filter(|_| file.starts_with(&[0xff, 0xd8]))
    {
        if marker == 0xda {
            return last([0xff, 0xd9]) < Some(at);
        }
        at += 2 + usize::from(u16::from_be_bytes([high, low]));
    }
    false
}

pub fn decode(file: &[u8], to: Shape) -> ImageResult<Vec<u8>> {
    let mut decoder = decoder(file)?;
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(fit(if image.color().has_alpha() { over_white(image) } else { image }, to))
}

/// What a viewer shows, since the colour under a transparent pixel is arbitrary.
fn over_white(image: DynamicImage) -> DynamicImage {
    let mut image = image.into_rgba8();
    for pixel in image.pixels_mut() {
        let alpha = u32::from(pixel[3]);
        pixel.0 = pixel.0.map(|value| ((u32::from(value) * alpha + 255 * (255 - alpha) + 127) / 255) as u8);
        pixel[3] = 255;
    }
    image.into()
}

fn fit(mut image: DynamicImage, [height, width, channels]: Shape) -> Vec<u8> {
    let (width, height) = (width as u32, height as u32);
    // Averaging first is much faster than filtering a photograph at its full size.
    if image.width() > 4 * width || image.height() > 4 * height {
        image = image.thumbnail_exact(image.width().min(4 * width), image.height().min(4 * height));
    }
    if (image.width(), image.height()) != (width, height) {
        image = image.resize_exact(width, height, FilterType::Triangle);
    }
    if channels == 1 { image.into_luma8().into_raw() } else { image.into_rgb8().into_raw() }
}

pub fn can_convert(from: Shape, to: Shape) -> bool {
    [from[2], to[2]].iter().all(|channels| matches!(channels, 1 | 3))
}

/// The shapes must pass `can_convert`.
pub fn convert(pixels: &[u8], [height, width, channels]: Shape, to: Shape) -> Vec<u8> {
    let (width, height, pixels) = (width as u32, height as u32, pixels.to_vec());
    let image = match channels {
        1 => GrayImage::from_raw(width, height, pixels).map(DynamicImage::from),
        _ => RgbImage::from_raw(width, height, pixels).map(DynamicImage::from),
    };
    fit(image.expect("the pixels fill their shape"), to)
}
