//! Tests of Parquet files, and of folders of parts.

use ::parquet::basic::Compression;

use super::{
    files::{parquet, zip},
    *,
};

#[test]
fn a_table_is_stored_as_its_csv_is_under_every_compression() {
    let csv = file("a,b,price,flag,day,at,y\n0.1,1.234,12.34,True,1970-01-02,1970-01-01 00:00:01.5,1\n,2,-0.05,False,,1969-12-31,0\n").read();
    let fields = "optional double a; optional float b; optional int32 price (DECIMAL(6, 2)); optional boolean flag; \
                  optional int32 day (DATE); optional int64 at (TIMESTAMP(MILLIS, true)); repeated int32 list; \
                  optional int64 y; optional int64 __index_level_0__;";
    let columns =
        ["0.1|NaN", "1.234|2", "1234|-5", "true|false", "1|", "1500|-86400000", "1|2", "1|0", "7|9"];
    let gzip = Compression::GZIP(Default::default());
    let zstd = Compression::ZSTD(Default::default());
    for compression in [Compression::UNCOMPRESSED, Compression::SNAPPY, Compression::LZ4_RAW, gzip, zstd] {
        let read = file(parquet(fields, &columns, compression)).read();
        assert_eq!((&read.rows, &read.description.sha256), (&csv.rows, &csv.description.sha256));
        read.warns("\"list\" is ignored: it is nested").warns("an index that pandas saved");
    }
}

#[test]
fn parts_are_matched_by_name_and_their_folders_are_columns() {
    let one = parquet("optional int32 a; optional binary y;", &["1|2", "p|q"], Compression::SNAPPY);
    let other = parquet("optional binary y; optional double a;", &["p", "2.5"], Compression::SNAPPY);
    let files = [
        ("out/city=New%20York/part-0.parquet", one.clone()),
        ("out/city=__HIVE_DEFAULT_PARTITION__/part-0.parquet", other),
        ("out/_SUCCESS", vec![]),
        ("out/.part-0.parquet.crc", vec![1]),
    ];
    for case in [folder(&files), file(zip(&files))] {
        assert_eq!(case.with("target=y").read().rows, ["1|p|New York", "2|q|New York", "2.5|p|_"]);
    }
    let with = |fields, columns| {
        folder(&[("0.parquet", one.clone()), ("1.parquet", parquet(fields, columns, Compression::SNAPPY))])
    };
    with("optional int32 a;", &["1"])
        .refused("file/1.parquet: it differs from 0.parquet in the column \"y\"");
    with("optional double a; optional binary y;", &["1|inf", "p|p"])
        .refused("1.parquet: row 2: column \"a\": \"inf\"");
    file(&one[..one.len() - 3]).refused("is it truncated or damaged?");
}

#[test]
fn a_row_group_that_is_read_a_column_at_a_time_gives_the_same_rows() {
    // Each zstd column has a large decoder, so these do not fit in memory side by side.
    let fields: String = (0..900).map(|column| format!("optional binary c{column};")).collect();
    let cells = |column: usize| {
        (0..40).map(|row| ["p", "", "qq"][(row / 2 + column) % 3]).collect::<Vec<_>>().join("|")
    };
    let columns: Vec<String> = (0..900).map(cells).collect();
    let columns: Vec<&str> = columns.iter().map(String::as_str).collect();
    let spilled = file(parquet(&fields, &columns, Compression::ZSTD(Default::default())));
    let held = file(parquet(&fields, &columns, Compression::SNAPPY));
    assert_eq!(spilled.outcome().unwrap().rows, held.outcome().unwrap().rows);
    Case { max_write_bytes: 1000, ..spilled }.refused("cannot store the data set");
}
