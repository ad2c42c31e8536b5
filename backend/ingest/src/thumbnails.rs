//! Makes small PNG files of some of a data set's images.

use std::io::{self, Cursor};

use base64::{Engine, prelude::BASE64_STANDARD};
use image::{DynamicImage, ImageFormat, Rgb, RgbImage};
use shoal_dataset::{Picture, StoredTable, pictures};
use shoal_protocol::Thumbnail;

const COUNT: u64 = 16;
const MAX_SIDE: u32 = 160;

pub fn thumbnails(table: &StoredTable) -> io::Result<Vec<Thumbnail>> {
    pictures(table, COUNT).map(thumbnail).collect()
}

fn thumbnail(Picture { shape: [height, width, channels], values, label }: Picture) -> io::Result<Thumbnail> {
    let colour = |x: u32, y: u32| {
        let pixel = &values[(y as usize * width + x as usize) * channels..][..channels];
        Rgb(pixel.first_chunk().copied().unwrap_or([pixel[0]; 3]))
    };
    let mut image = DynamicImage::from(RgbImage::from_fn(width as u32, height as u32, colour));
    if image.width().max(image.height()) > MAX_SIDE {
        image = image.thumbnail(MAX_SIDE, MAX_SIDE);
    }
    let mut png = Cursor::new(Vec::new());
    image.write_to(&mut png, ImageFormat::Png).map_err(io::Error::other)?;
    Ok(Thumbnail { png: BASE64_STANDARD.encode(png.into_inner()), label })
}
