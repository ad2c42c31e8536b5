//! Builds files of each binary format, and tests what all formats share.

use std::{
    io::{Cursor, Write},
    sync::Arc,
};

use ::parquet::{
    basic::Compression,
    column::writer::ColumnWriter,
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::parser::parse_message_type,
};
use flate2::write::GzEncoder;
use image::{DynamicImage, GrayImage, ImageFormat};

use super::*;

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn zip(files: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut zip = ::zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (path, bytes) in files {
        zip.start_file(*path, ::zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

pub fn idx(code: u8, sizes: &[u32], values: &[u8]) -> Vec<u8> {
    let header =
        [0, 0, code, sizes.len() as u8].into_iter().chain(sizes.iter().flat_map(|size| size.to_be_bytes()));
    header.chain(values.iter().copied()).collect()
}

pub fn npy(kind: &str, fortran: bool, sizes: &[usize], values: &[u8]) -> Vec<u8> {
    let shape: String = sizes.iter().map(|size| format!("{size},")).collect();
    let order = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': '{kind}', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), values].concat()
}

pub fn encoded(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

pub fn grey_png(width: u32, height: u32, value: u8) -> Vec<u8> {
    encoded(GrayImage::from_pixel(width, height, [value].into()), ImageFormat::Png)
}

/// Builds a Parquet file. `fields` is in Parquet's own schema language. Each column is its cells with `|`
/// between them, and an empty cell is null.
pub fn parquet(fields: &str, columns: &[&str], compression: Compression) -> Vec<u8> {
    fn parsed<T: std::str::FromStr<Err: std::fmt::Debug>>(cells: &[&str]) -> Vec<T> {
        cells.iter().map(|cell| cell.parse().unwrap()).collect()
    }
    let schema = Arc::new(parse_message_type(&format!("message table {{ {fields} }}")).unwrap());
    let properties = Arc::new(WriterProperties::builder().set_compression(compression).build());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, properties).unwrap();
    let mut group = writer.next_row_group().unwrap();
    for column in columns {
        let levels: Vec<i16> = column.split('|').map(|cell| i16::from(!cell.is_empty())).collect();
        let cells: Vec<&str> = column.split('|').filter(|cell| !cell.is_empty()).collect();
        let starts = vec![0; levels.len()];
        let mut column = group.next_column().unwrap().unwrap();
        let levels = Some(&levels[..]);
        let starts = Some(&starts[..]);
        match column.untyped() {
            ColumnWriter::BoolColumnWriter(column) => column.write_batch(&parsed(&cells), levels, starts),
            ColumnWriter::Int32ColumnWriter(column) => column.write_batch(&parsed(&cells), levels, starts),
            ColumnWriter::Int64ColumnWriter(column) => column.write_batch(&parsed(&cells), levels, starts),
            ColumnWriter::FloatColumnWriter(column) => column.write_batch(&parsed(&cells), levels, starts),
            ColumnWriter::DoubleColumnWriter(column) => column.write_batch(&parsed(&cells), levels, starts),
            ColumnWriter::ByteArrayColumnWriter(column) => column.write_batch(
                &cells.iter().map(|cell| (*cell).into()).collect::<Vec<_>>(),
                levels,
                starts,
            ),
            _ => unreachable!("no test has such a column"),
        }
        .unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    writer.into_inner().unwrap()
}

/// Builds a workbook of one sheet. `rows` is the XML of the sheet's rows.
pub fn xlsx(rows: &str) -> Vec<u8> {
    const TYPES: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let relation = |kind: &str, target: &str| {
        format!(
            r#"<Relationships><Relationship Id="r1" Type="{TYPES}/{kind}" Target="{target}"/></Relationships>"#
        )
    };
    let workbook =
        format!(r#"<workbook xmlns:r="{TYPES}"><sheets><sheet name="Data" r:id="r1"/></sheets></workbook>"#);
    zip(&[
        ("_rels/.rels", relation("officeDocument", "xl/workbook.xml").into()),
        ("xl/_rels/workbook.xml.rels", relation("worksheet", "worksheets/sheet1.xml").into()),
        ("xl/workbook.xml", workbook.into()),
        ("xl/worksheets/sheet1.xml", format!("<worksheet><sheetData>{rows}</sheetData></worksheet>").into()),
    ])
}

/// Returns the XML of a sheet's rows, which are given with `|` between cells. A cell that is not a number is text.
pub fn sheet(rows: &[&str]) -> String {
    let cell = |text: &str| match text.parse::<f64>() {
        Ok(_) => format!("<c><v>{text}</v></c>"),
        Err(_) => format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#),
    };
    rows.iter().map(|row| format!("<row>{}</row>", row.split('|').map(cell).collect::<String>())).collect()
}

/// Builds the same small table as an Arrow file and as an Arrow stream.
fn arrow() -> [Vec<u8>; 2] {
    use arrow_array::{
        ArrayRef, DictionaryArray, Float64Array, ListArray, RecordBatch,
        types::{Float32Type, Int8Type},
    };
    use arrow_ipc::{
        CompressionType,
        writer::{FileWriter, IpcWriteOptions, StreamWriter},
    };
    let lists = [Some([Some(0.5), None]), None, Some([Some(1.0), Some(2.0)])];
    let columns: [(&str, ArrayRef); 3] = [
        ("a", Arc::new(Float64Array::from(vec![Some(1.5), None, Some(3.0)]))),
        ("list", Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(lists))),
        ("y", Arc::new(DictionaryArray::<Int8Type>::from_iter(["p", "q", "p"]))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME)).unwrap();
    let mut file = FileWriter::try_new_with_options(Vec::new(), &batch.schema(), options).unwrap();
    let mut stream = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    file.write(&batch).unwrap();
    stream.write(&batch).unwrap();
    [file.into_inner().unwrap(), stream.into_inner().unwrap()]
}

/// Returns small files of every format, each with the name that `FUZZ_FORMAT` picks it by.
pub fn one_of_each() -> Vec<(&'static str, Case)> {
    let fields =
        "optional double a; optional int32 day (DATE); repeated int32 list; optional binary y (UTF8);";
    let part = |compression| parquet(fields, &["1.5||3", "1|2|3", "1|2|3", "p|q|p"], compression);
    let jpeg = encoded(
        image::RgbImage::from_fn(9, 8, |x, y| [x as u8 * 20, y as u8 * 20, 7].into()),
        ImageFormat::Jpeg,
    );
    let images = [("a/1.png", grey_png(3, 2, 9)), ("b/2.jpg", jpeg)];
    let table = "Report\n\nid;when;price;note;y\n1;13/02/2024 10:00;1.234,5 €;\"a;\"\"b\";TRUE\n2;01/03/2024;7,5 €;NA;FALSE\n";
    let floats: Vec<u8> = [1f32, 2., 3., 4., 0., 1.].iter().flat_map(|value| value.to_le_bytes()).collect();
    vec![
        ("csv", file("a,b,c,y\n1,2.5,2024-01-31T10:00:00Z,0\n3,-4e2,2024-02-01,1\n5,,\"Feb 3, 2024\",1\n")),
        ("csv", file(table)),
        ("csv", file("1.5   2 \t\"a b\" x\r\n2.5   ? \t\"c\"\"\" y\r\n")),
        ("csv", file("\"a\", \"y\"\n\"r1\", 5%, \"p\"\n\"r2\", 7%, \"q\"\n")),
        ("csv", file("a\tb\n1\t2\n3\t5\n").labels("label\ncat\ndog\n")),
        ("gzip", file(gzip(table))),
        ("libsvm", file("+1 qid:1 1:0.5 7:-2 # note\n-1 2:1e3\n")),
        ("idx", file(idx(8, &[2, 1, 2], &[1, 2, 3, 4])).labels(idx(8, &[2], &[7, 3]))),
        ("npy", file(npy("<f4", true, &[2, 3], &floats))),
        (
            "npy",
            file(npy("|u1", false, &[2, 1, 2, 3], &[5; 12])).labels(npy(
                "<U1",
                false,
                &[2],
                b"a\0\0\0b\0\0\0",
            )),
        ),
        ("parquet", file(part(Compression::UNCOMPRESSED))),
        (
            "parquet",
            folder(&[
                ("k=1/0.parquet", part(Compression::SNAPPY)),
                ("k=2/0.parquet", part(Compression::LZ4_RAW)),
            ]),
        ),
        (
            "parquet",
            file(parquet(
                "repeated float list; optional binary y;",
                &["0.5|1.5", "p|q"],
                Compression::BROTLI(Default::default()),
            )),
        ),
        ("arrow", file(&arrow()[0])),
        ("arrow", file(&arrow()[1])),
        (
            "jsonl",
            file(
                "{\"a\": 1.5, \"v\": [0.5, 1], \"y\": \"p\"}\n\n{\"a\": NaN, \"n\": {}, \"y\": \"\\u00e9\"}\n",
            ),
        ),
        ("xlsx", file(xlsx(&sheet(&["Report", "a|b|y", "1.234|1,5|p", "2|2|q"])))),
        (
            "npz",
            file(zip(&[
                ("X.npy", npy("<f4", false, &[2, 3], &floats)),
                ("y.npy", npy("|u1", false, &[2], &[0, 1])),
            ])),
        ),
        (
            "csv",
            folder(&[
                ("train/0.csv", "a,y\n1,p\n".into()),
                ("train/1.csv", "2,q\n".into()),
                ("test/0.csv", "a\n3\n".into()),
            ]),
        ),
        ("zstd", file(zstd::encode_all(table.as_bytes(), 1).unwrap())),
        ("images", folder(&images)),
        ("zip", file(zip(&images))),
        ("zip", file(zip(&[("table.csv", table.into())]))),
    ]
}

#[test]
fn every_format_can_be_aborted_and_keeps_to_its_limits() {
    for (_, case) in one_of_each() {
        let read = case.read();
        assert_eq!(read.preview.rows.len() as u64, read.description.rows);
        Case { aborted: true, ..case.clone() }.refused("the conversion was aborted");
        Case { max_read_bytes: 10, ..case.clone() }.refused("more than the limit of 10 bytes");
        Case { max_write_bytes: 30, ..case }.refused("cannot store the data set");
    }
}

#[test]
fn the_limit_on_bytes_counts_them_after_decompression() {
    let text = lines("a,y", 5000, |row| format!("{},{}", row % 3, row % 2));
    for packed in [gzip(&text), zip(&[("a.csv", text.into())])] {
        Case { max_read_bytes: 10_000, ..file(packed) }
            .refused("limit of 10000 bytes, after any decompression");
    }
}

#[test]
fn a_zip_of_one_table_is_that_table() {
    let text = "a,y\n1,p\n2,q\n";
    let zipped = zip(&[("data/a.csv", text.into()), ("__MACOSX/data/._a.csv", vec![0; 9])]);
    assert_eq!(file(&zipped).read().description, file(text).read().description);
    file(&zipped[..zipped.len() - 9]).refused("the zip is truncated");
    file(zip(&[("a.csv", text.into()), ("b.csv", "b,y\n1,p\n".into())])).refused("send one table alone");
    file(zip(&[("a.txt", text.into()), ("b.txt", text.into())])).refused("send one table alone");
    file(zip(&[("a.csv", "a,y\n1,p\n2\n".into())])).refused("file/a.csv: line 3");
}

#[test]
fn a_format_that_is_not_read_is_named() {
    file(zip(&[("[Content_Types].xml", vec![]), ("xl/media/a.png", vec![])]))
        .refused("save it as xlsx or CSV");
    file(b"\xd0\xcf\x11\xe0\xa1\xb1").refused("this is an .xls workbook");
    file(b"7z\xbc\xaf\x27\x1c").refused("unpack it, or send a zip");
    file("[{\"a\": 1, \"y\": 2}]\n").refused("one JSON document");
    file("a,y\n1,p\n2,q\n").with("format=npy").refused("this is not a .npy file");
}

#[test]
fn an_option_that_does_not_apply_is_refused_by_name() {
    for (name, case) in
        one_of_each().into_iter().filter(|(name, _)| !["csv", "gzip", "zstd", "zip"].contains(name))
    {
        case.clone().with("delimiter=;").refused("`delimiter` does not apply");
        if !["parquet", "arrow", "jsonl", "xlsx"].contains(&name) {
            case.with("date_format=%d/%m/%Y").refused("`date_format` does not apply");
        }
    }
}
