//! Tests of folders and zips of images.

use image::{GrayImage, ImageFormat, RgbImage, RgbaImage};

use super::{
    files::{encoded, grey_png, zip},
    *,
};

#[test]
fn a_folder_and_its_zip_give_sorted_rows_with_a_class_for_each_subfolder() {
    let files = [
        ("pets/dog/1.PNG", grey_png(2, 1, 30)),
        ("pets/NA/2.png", grey_png(2, 1, 20)),
        ("pets/NA/1.png", grey_png(2, 1, 10)),
        ("pets/stray.png", grey_png(2, 1, 0)),
        ("pets/notes.txt", vec![1]),
        ("pets/.DS_Store", vec![1]),
        ("__MACOSX/pets/._1.png", vec![1]),
    ];
    let read = folder(&files).read();
    assert_eq!(read.rows, ["[10, 10]|NA", "[20, 20]|NA", "[30, 30]|dog"]);
    assert_eq!(read.preview.rows[0], ["1×2 image", "NA", "pets/NA/1.png"]);
    read.warns("hidden files were skipped: 2")
        .warns("not PNG or JPEG were skipped: 1")
        .warns("were dropped: 1");
    assert_eq!(file(zip(&files)).read().description, read.description);
}

#[test]
fn images_are_brought_to_one_shape() {
    let red = encoded(RgbImage::from_pixel(200, 100, [255, 0, 0].into()), ImageFormat::Png);
    let clear = encoded(RgbaImage::from_pixel(200, 100, [0; 4].into()), ImageFormat::Png);
    let case = folder(&[("a/1.png", red), ("b/1.png", clear), ("b/2.png", grey_png(5, 5, 9))]);
    assert_eq!(
        case.outcome().unwrap().warns("resized to 32x64").description.reading.shape,
        Some(vec![32, 64, 3])
    );
    assert_eq!(
        case.clone().with("shape=1x1").read().rows,
        ["[255, 0, 0]|a", "[255, 255, 255]|b", "[9, 9, 9]|b"]
    );
    case.with("shape=2000x2000x1").refused("past the limit");
}

#[test]
fn a_photograph_is_turned_the_right_way_up() {
    let jpeg =
        encoded(GrayImage::from_fn(16, 8, |x, _| [if x < 8 { 0 } else { 255 }].into()), ImageFormat::Jpeg);
    let turned =
        b"\xff\xe1\x00\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let read = folder(&[("a/1.jpg", [&jpeg[..2], turned, &jpeg[2..]].concat())]).upload().read();
    assert_eq!(read.description.reading.shape, Some(vec![16, 8, 1]));
    assert!(read.rows[0].starts_with("[0, 0, 0, 0, 0, 0, 0, 0,") && read.rows[0].ends_with("255]|a"));
    folder(&[("a/1.jpg", jpeg[..jpeg.len() - 4].to_vec())]).refused("a/1.jpg: the image is truncated");
}

#[test]
fn loose_images_and_a_single_one_can_be_predicted() {
    let trained = folder(&[("a/1.png", grey_png(2, 1, 1)), ("b/1.png", grey_png(2, 1, 2))]).read();
    let read = folder(&[("y.png", grey_png(9, 9, 8)), ("x.png", grey_png(1, 1, 7))])
        .predict(&trained, &["file"])
        .read();
    assert_eq!((read.rows.join(" ").as_str(), read.kept.as_str()), ("[7, 7] [8, 8]", "x.png\ny.png\n"));
    assert_eq!(file(grey_png(4, 4, 5)).predict(&trained, &[]).read().rows, ["[5, 5]"]);
    let of_tables = file("a,y\n1,p\n2,q\n").read();
    file(grey_png(4, 4, 5)).predict(&of_tables, &[]).refused("not trained on images");
}

#[test]
fn a_folder_that_is_not_of_classes_is_refused() {
    let of =
        |paths: &[&str]| folder(&paths.iter().map(|path| (*path, grey_png(1, 1, 0))).collect::<Vec<_>>());
    of(&["1.png", "2.png"]).refused("one subfolder a class");
    of(&["cat/1.png", "cat/2.png"]).refused("a classifier needs two or more");
    of(&["2023/a/1.png", "2023/b/1.png", "2024/a/1.png", "2024/b/1.png"])
        .refused("give one of those folders alone");
    of(&["a/1.png", "b/1.png"]).with("task=regression").refused("`task` cannot be regression");
    folder(&[("a/1.png", b"text".to_vec())]).refused("a/1.png: it is not a whole PNG or JPEG image");
}

#[test]
fn a_large_transparent_image_is_laid_over_white_like_a_small_one() {
    let half_clear = |side: u32| {
        let row: Vec<u16> =
            (0..side).flat_map(|x| [0, 0, 0, if x < side / 2 { 0 } else { u16::MAX }]).collect();
        let image =
            image::ImageBuffer::<image::Rgba<u16>, _>::from_raw(side, side, row.repeat(side as usize));
        let case = folder(&[("a/1.png", encoded(image.unwrap(), ImageFormat::Png))]);
        case.upload().with("shape=1x4x1").outcome().unwrap().rows
    };
    assert_eq!(half_clear(3072), half_clear(32));
}
