use std::{fs, io::Write};

use flate2::{Compression, write::GzEncoder};
use shoal_dataset::{Encoder, Table};

use crate::*;

const CLEAN: &str = "a,b,y\n1,2.5,0\n3,-4,1\n";

/// The outcome, and the stored rows' features and labels.
fn read(
    file: &[u8],
    labels: Option<&[u8]>,
    target: Option<&str>,
) -> Result<(Ingested, Vec<f32>, Vec<u32>), String> {
    let folder = tempfile::tempdir().unwrap();
    let source = |name: &str, bytes| {
        fs::write(folder.path().join(name), bytes).unwrap();
        Source { path: folder.path().join(name), name: name.to_owned() }
    };
    let labels = labels.map(|bytes| source("labels", bytes));
    let request = Request { file: source("file", file), labels, target: target.map(str::to_owned) };
    let out = folder.path().join("out");
    let ingested =
        ingest(&request, fs::File::create(&out).unwrap(), 1 << 20).map_err(|error| error.to_string())?;

    let (encoder, rows) = (Encoder::fit(&ingested.stored.schema), ingested.stored.schema.rows);
    let (mut features, mut labels) = (vec![0.0; rows as usize * encoder.features()], vec![0; rows as usize]);
    encoder.bind(Table::open(&out).unwrap()).unwrap().gather(&mut (0..rows), &mut features, &mut labels);
    Ok((ingested, features, labels))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn idx(sizes: &[u32], values: &[u8]) -> Vec<u8> {
    let header =
        [0, 0, 8, sizes.len() as u8].into_iter().chain(sizes.iter().flat_map(|size| size.to_be_bytes()));
    header.chain(values.iter().copied()).collect()
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let (clean, features, labels) = read(CLEAN.as_bytes(), None, None).unwrap();
    assert_eq!((features, labels), (vec![1.0, 2.5, 3.0, -4.0], vec![0, 1]));
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        &CLEAN.replace('\n', "\r\n"),
        &CLEAN.replace('\n', "\r"),
        &CLEAN.replace('\n', ",\n\n"),
        &format!("\u{feff}{CLEAN},,\n"),
        "\"a\",\"b\",\"y\"\n 1 , 2.50 ,0.0\n3e0,-4,+1",
        ",a,b,y\n0,1,2.5,0\n1,3,-4,1\n",
    ];
    for saved in texts.iter().map(|text| text.as_bytes().to_vec()).chain([utf16, gzip(CLEAN.as_bytes())]) {
        let (ingested, ..) = read(&saved, None, None).unwrap();
        assert_eq!(ingested.stored.sha256, clean.stored.sha256, "{}", String::from_utf8_lossy(&saved));
    }
}

#[test]
fn the_target_is_found_by_name_or_position_and_what_is_skipped_is_counted() {
    for target in ["kind", "2"] {
        let (ingested, features, labels) =
            read(b",kind,a\n7,dog,1\n,,\n8,cat,2\n", None, Some(target)).unwrap();
        assert_eq!((features, labels), (vec![1.0, 2.0], vec![1, 0]));
        assert_eq!(ingested.warnings, ["columns with no name were ignored: 1", "empty rows were skipped: 1"]);
    }
    assert!(read(CLEAN.as_bytes(), None, Some("z")).unwrap_err().contains("`target` is \"z\""));
}

#[test]
fn a_bad_table_is_refused_with_its_line_under_every_line_ending() {
    let cases = [
        ("", "the file is empty"),
        ("a,y\n", "no rows"),
        ("a,y\n1,0\n2,0\n", "two or more"),
        ("a;y\n1;0\n", "line 1: the header has one column"),
        ("a,a,y\n1,2,0\n", "line 1: two columns are named \"a\""),
        ("5,3,1\n1,2,0\n", "line 1: this is a row of numbers"),
        ("5.1,3.5,setosa\n1,2,iris\n", "line 1: this is a row of numbers"),
        ("a,y\n1,cat\n2,\"dog\n3,cat\n", "line 3: column \"y\": the class runs over several lines"),
        ("a,b,\n1,0,cat\n3,1,dog\n", "line 2: the last column has values but no name"),
        ("a,y\n1,0\n\n\n2\n", "line 5: it has 1 cells"),
        ("a,y\n1,0\n2,1,3", "line 3: it has 3 cells"),
        ("a,y\n1,0\nx,1\n", "line 3: column \"a\": \"x\" is not a number"),
        ("a,y\n1,0\n,1\n", "line 3: column \"a\": the cell is empty"),
        ("a,y\n1e99,0\n", "line 2: column \"a\": \"1e99\" is not a finite"),
        ("a,y\nnan,0\n", "line 2: column \"a\": \"nan\" is not a finite"),
        ("a,y\n1,0.5\n", "line 2: column \"y\": \"0.5\" is a quantity"),
        ("a,y\n1,\n", "line 2: column \"y\": the row has no class"),
    ];
    for (text, expected) in cases {
        for ending in ["\n", "\r\n", "\r"] {
            let error = read(text.replace('\n', ending).as_bytes(), None, None).unwrap_err();
            assert!(
                error.starts_with("file: ") && error.contains(expected),
                "{text:?} with {ending:?}: {error}"
            );
        }
    }
    assert!(read(b"a,y\n1,caf\xe9\n", None, None).unwrap_err().contains("line 2: this is not UTF-8"));
}

#[test]
fn a_doubtful_reading_comes_with_a_warning() {
    let cases = [
        ("0,1,y\n1,2,0\n3,4,1\n", "taken for a header"),
        ("a,y\n1,0\n2,?\n", "words such as \"?\""),
        ("a,y\n1,Cat\n2,cat\n", "\"Cat\" and \"cat\""),
        ("a,y\n1,100\n2,250\n3,399\n", "3 rows have 3 classes"),
    ];
    for (text, expected) in cases {
        let warnings = read(text.as_bytes(), None, None).unwrap().0.warnings;
        assert!(matches!(&warnings[..], [warning] if warning.contains(expected)), "{text:?}: {warnings:?}");
    }
}

#[test]
fn idx_pixels_are_scaled_to_the_unit_range() {
    let (images, labels) = (idx(&[2, 1, 2], &[0, 255, 51, 102]), idx(&[2], &[7, 3]));
    for (images, labels) in [(gzip(&images), gzip(&labels)), (images, labels)] {
        let (_, features, labels) = read(&images, Some(&labels), None).unwrap();
        assert_eq!((features, labels), (vec![0.0, 1.0, 0.2, 0.4], vec![1, 0]));
    }
}

#[test]
fn idx_files_cut_anywhere_or_mixed_up_are_refused() {
    let (images, labels) = (idx(&[2, 1, 2], &[1, 2, 3, 4]), idx(&[2], &[7, 3]));
    let error = |images: &[u8], labels: &[u8]| read(images, Some(labels), None).unwrap_err();
    for whole in [images.clone(), gzip(&images)] {
        for length in 2..whole.len() {
            assert!(error(&whole[..length], &labels).starts_with("file: the file is truncated"), "{length}");
        }
    }
    assert!(error(&images, &labels[..9]).starts_with("labels: the file is truncated"));
    assert!(error(&labels, &images).contains("send the images as `file`"));
    assert!(error(&images, &idx(&[3], &[1, 2, 3])).contains("2 images, but labels has 3"));
    assert!(error(&idx(&[2, 1], &[1, 2, 3]), &labels).contains("more than the 2 items"));
    assert!(error(&idx(&[2, u32::MAX, u32::MAX, u32::MAX], &[]), &labels).contains("must have 1 to"));
    assert!(read(&images, None, None).unwrap_err().contains("need their labels"));
}

#[test]
fn output_stops_at_its_room() {
    let large = format!("a,y\n{}", "1,0\n2,1\n".repeat(100_000));
    assert!(read(&gzip(large.as_bytes()), None, None).unwrap_err().contains("cannot store"));
}

#[test]
fn damaged_files_are_read_or_refused_without_a_panic() {
    let (mut rng, labels, mut refused) = (fastrand::Rng::with_seed(1), idx(&[2], &[7, 3]), 0);
    for case in 0..600 {
        let mut file = if case % 2 == 0 { CLEAN.as_bytes().to_vec() } else { idx(&[2, 1, 2], &[1, 2, 3, 4]) };
        for _ in 0..rng.usize(1..4) {
            let place = rng.usize(..file.len());
            file[place] = *rng.choice(b",\n\r\" 0a\x00\x01\xff").unwrap();
        }
        refused += usize::from(read(&file, (case % 2 == 1).then_some(&labels), None).is_err());
    }
    assert!((300..600).contains(&refused), "{refused}");
}
