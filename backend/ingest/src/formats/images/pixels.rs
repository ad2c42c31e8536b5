//! Decodes one image, and resizes it to the stored shape and depth.

use std::io::Cursor;

use image::{
    ColorType, DynamicImage, GrayImage, ImageBuffer, ImageDecoder, ImageReader, ImageResult, Limits, Pixel,
    RgbImage, imageops::FilterType, metadata::Orientation,
};

use super::jpeg;
use crate::{
    limits::{MAX_DECODING_BYTES, MAX_IMAGE_BYTES, MAX_IMAGE_SIDE, MAX_IMAGE_VALUES},
    table::FieldType,
};

/// The name of the column that holds the images of a folder or an array.
pub const COLUMN: &str = "pixels";

/// An image that decodes to more bytes than this is never copied at its full size.
const LARGE_IMAGE_BYTES: usize = 64 << 20;

/// An image's height, width and channels.
pub type ImageShape = [usize; 3];

/// The number of bits in a stored value.
#[derive(Clone, Copy, PartialEq)]
pub enum BitDepth {
    Eight = 8,
    Sixteen = 16,
}

impl BitDepth {
    fn of(colour: ColorType) -> Self {
        if colour.bytes_per_pixel() > colour.channel_count() { Self::Sixteen } else { Self::Eight }
    }
}

/// The `shape` option asks for images with too many values.
#[derive(Debug, thiserror::Error)]
#[error("the `shape` {0:?} is past the limit of {MAX_IMAGE_VALUES} values")]
pub struct ShapeTooLarge(ImageShape);

/// Returns the shape that the `shape` option gives. `channels` is used if it has only two sides.
pub fn shape(sides: &[usize], channels: usize) -> Result<ImageShape, ShapeTooLarge> {
    let side = |axis: usize, otherwise| sides.get(axis).copied().unwrap_or(otherwise);
    let shape = [side(0, 0), side(1, 0), side(2, channels)];
    match shape.iter().fold(1usize, |values, side| values.saturating_mul(*side)) {
        1..=MAX_IMAGE_VALUES => Ok(shape),
        _ => Err(ShapeTooLarge(shape)),
    }
}

/// Returns the type of a column of such images. The shape of a grey image has no channels.
pub fn field_type(shape: ImageShape, depth: BitDepth) -> FieldType {
    let sides = shape[..if shape[2] == 1 { 2 } else { 3 }].to_vec();
    if depth == BitDepth::Sixteen { FieldType::Pixels16(sides) } else { FieldType::Pixels(sides) }
}

/// Returns a decoder for an image that is within the limits, and the bytes that decoding it will take.
fn decoder(file: &[u8]) -> ImageResult<(impl ImageDecoder, u64)> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_IMAGE_BYTES);
    limits.max_image_width = Some(MAX_IMAGE_SIDE);
    limits.max_image_height = Some(MAX_IMAGE_SIDE);
    let mut reader = ImageReader::new(Cursor::new(file)).with_guessed_format()?;
    reader.limits(limits.clone());
    let decoder = reader.into_decoder()?;
    limits.reserve(decoder.total_bytes())?;

    let mut bytes = file.len() as u64 + decoder.total_bytes();
    if jpeg::is_jpeg(file) {
        // A JPEG's decoder has a copy of the file.
        let (width, height) = decoder.dimensions();
        bytes += file.len() as u64 + jpeg::coefficient_bytes(file, u64::from(width) * u64::from(height));
    }
    limits.max_alloc = Some(MAX_DECODING_BYTES);
    limits.reserve(bytes)?;
    Ok((decoder, bytes))
}

/// Returns an image's depth, and its shape after any rotation that its metadata asks for, without decoding it.
pub fn measure(file: &[u8]) -> ImageResult<(ImageShape, BitDepth)> {
    let (mut decoder, _) = decoder(file)?;
    let (mut width, mut height) = decoder.dimensions();
    if decoder.orientation().is_ok_and(turns_sideways) {
        (width, height) = (height, width);
    }
    let colour = decoder.color_type();
    Ok(([height as usize, width as usize, if colour.has_color() { 3 } else { 1 }], BitDepth::of(colour)))
}

/// Decodes an image to the bytes of a cell. `before_decoding` is told how many bytes decoding will take.
pub fn decode(
    file: &[u8],
    to: ImageShape,
    depth: BitDepth,
    before_decoding: impl FnOnce(u64),
) -> ImageResult<Vec<u8>> {
    let (mut decoder, bytes) = decoder(file)?;
    before_decoding(bytes);
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = DynamicImage::from_decoder(decoder)?;
    if image.as_bytes().len() > LARGE_IMAGE_BYTES {
        image = shrink_large(image, if turns_sideways(orientation) { [to[1], to[0], to[2]] } else { to });
    }
    image.apply_orientation(orientation);
    Ok(fit(if image.color().has_alpha() { over_white(image, depth) } else { image }, to, depth))
}

fn turns_sideways(orientation: Orientation) -> bool {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH)
}

/// Blends the image with white in place and shrinks it, so that rotating and converting it take little memory.
fn shrink_large(mut image: DynamicImage, to: ImageShape) -> DynamicImage {
    match &mut image {
        DynamicImage::ImageLumaA8(pixels) => blend_with_white(pixels, u8::MAX),
        DynamicImage::ImageRgba8(pixels) => blend_with_white(pixels, u8::MAX),
        DynamicImage::ImageLumaA16(pixels) => blend_with_white(pixels, u16::MAX),
        DynamicImage::ImageRgba16(pixels) => blend_with_white(pixels, u16::MAX),
        _ => {}
    }
    shrink(image, to)
}

/// Composites an image over white. Each pixel's last value is its opacity.
fn blend_with_white<P: Pixel>(image: &mut ImageBuffer<P, Vec<P::Subpixel>>, white: P::Subpixel)
where
    P::Subpixel: Into<u64> + TryFrom<u64>,
{
    let max: u64 = white.into();
    for pixel in image.pixels_mut() {
        let Some((opacity, colours)) = pixel.channels_mut().split_last_mut() else { continue };
        let alpha: u64 = std::mem::replace(opacity, white).into();
        for colour in colours {
            let blended = ((*colour).into() * alpha + max * (max - alpha) + max / 2) / max;
            *colour = blended.try_into().unwrap_or(white);
        }
    }
}

/// Returns the image over white, as a viewer shows it, since the colour under a transparent pixel is arbitrary.
fn over_white(image: DynamicImage, depth: BitDepth) -> DynamicImage {
    if depth == BitDepth::Sixteen && BitDepth::of(image.color()) == depth {
        let mut image = image.into_rgba16();
        blend_with_white(&mut image, u16::MAX);
        return image.into();
    }
    let mut image = image.into_rgba8();
    blend_with_white(&mut image, u8::MAX);
    image.into()
}

/// Averages the image down to four times the shape, which is much faster than filtering a photograph at its
/// full size.
fn shrink(mut image: DynamicImage, [height, width, _]: ImageShape) -> DynamicImage {
    let width = image.width().min(4 * width as u32);
    let height = image.height().min(4 * height as u32);
    // The `image` crate adds a block's values in a u32, which a large block of 16-bit values would overflow.
    let is_16_bit = BitDepth::of(image.color()) == BitDepth::Sixteen;
    while is_16_bit && image.width().div_ceil(width) * image.height().div_ceil(height) > u32::from(u16::MAX) {
        image = image.thumbnail_exact((image.width() / 16).max(width), (image.height() / 16).max(height));
    }
    if (width, height) == (image.width(), image.height()) {
        image
    } else {
        image.thumbnail_exact(width, height)
    }
}

/// Resizes an image to exactly this shape, and returns its values as little-endian bytes.
fn fit(image: DynamicImage, shape @ [height, width, channels]: ImageShape, depth: BitDepth) -> Vec<u8> {
    let width = width as u32;
    let height = height as u32;
    let mut image = shrink(image, shape);
    if (image.width(), image.height()) != (width, height) {
        image = image.resize_exact(width, height, FilterType::Triangle);
    }
    let bytes = |values: Vec<u16>| values.into_iter().flat_map(u16::to_le_bytes).collect();
    match (depth, channels) {
        (BitDepth::Eight, 1) => image.into_luma8().into_raw(),
        (BitDepth::Eight, _) => image.into_rgb8().into_raw(),
        (BitDepth::Sixteen, 1) => bytes(image.into_luma16().into_raw()),
        (BitDepth::Sixteen, _) => bytes(image.into_rgb16().into_raw()),
    }
}

/// Returns whether both shapes are grey or RGB, which `convert` needs.
pub fn can_convert(from: ImageShape, to: ImageShape) -> bool {
    [from[2], to[2]].iter().all(|channels| matches!(channels, 1 | 3))
}

/// Resizes an image of bytes. The shapes must pass `can_convert`.
pub fn convert(pixels: &[u8], [height, width, channels]: ImageShape, to: ImageShape) -> Vec<u8> {
    let width = width as u32;
    let height = height as u32;
    let pixels = pixels.to_vec();
    let image = match channels {
        1 => GrayImage::from_raw(width, height, pixels).map(DynamicImage::from),
        _ => RgbImage::from_raw(width, height, pixels).map(DynamicImage::from),
    };
    fit(image.expect("the pixels fill their shape"), to, BitDepth::Eight)
}
