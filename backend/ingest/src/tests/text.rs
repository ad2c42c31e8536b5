//! Tests of the layout of CSV files, and of the messages about bad ones.

use super::{files::gzip, *};

#[test]
fn a_bad_table_is_refused_with_its_line_under_every_line_ending() {
    let cases = [
        ("", "the file is empty"),
        ("\n \n", "the file is empty"),
        ("a,y\n", "no rows"),
        ("y\n1\n2\n", "no column to learn from"),
        ("a,y\n1,0\n2,0\n", "every row of \"y\" has the class \"0\""),
        ("a,a,y\n1,2,0\n", "two columns are named \"a\""),
        ("a,y\n1,cat\n2,\"dog\n3,cat\n", "line 3: a quote is never closed"),
        ("a,y\n1,\"cat\n2,dog\"\n3,cat\n", "line 2: column \"y\": the class runs over several lines"),
        ("a,b,\n1,0,cat\n3,1,dog\n", "column 3 has values but no name"),
        ("a,y\n1,0\n\n\n2\n3,1\n", "line 5: it has 1 cells, and the header has 2"),
        ("a,y\n1,0\n2,1,3", "line 3: it has 3 cells"),
        ("a,b,c,y\n1,2,0\n3,4,1\n5,6,1\n", "line 2: it has 3 cells, and the header has 4"),
        (
            "title\n\na,y\n1,0\nx,1\n2,1\n",
            "line 5: column \"a\": \"x\" is not a number; correct it, or list it in `na`",
        ),
        ("a,y\n1,0\n-inf,1\n", "line 3: column \"a\": \"-inf\" is not a finite"),
        ("a,y\n1,0\n1e99,1\n", "line 3: column \"a\": \"1e99\" is not a finite"),
        ("a,y\n1,0\n2,1\n3,maybe\n", "line 4: column \"y\": \"maybe\" is not a number"),
        ("a,y\n1,\n2,NA\n", "no row has a value for the target \"y\""),
        (
            "a,y\n\"1,234\",0\n5,1\n",
            "line 2: column \"a\": \"1,234\" could have a decimal point or a decimal comma; set `decimal`",
        ),
        ("a;y\n1.234;0\n5;1\n", "set `decimal`"),
        (
            "a;y\n1.5;0\n2,5;1\n",
            "line 3: column \"a\": \"1.5\" has a decimal point and \"2,5\" has a decimal comma",
        ),
        ("a,y\n$1,0\n€2,1\n", "line 3: column \"a\": \"$1\" and \"€2\" are in different units"),
        ("a,y\n1,0\n2%,1\n", "line 3: column \"a\": \"2%\" is a percentage"),
        (
            "a,y\n01/02/2024,0\n03/04/2024,1\n",
            "line 2: column \"a\": \"01/02/2024\" could have the day first or the month first; set `date_format`",
        ),
        ("a,y\n13/02/2024,0\n02/13/2024,1\n", "line 3: column \"a\": \"13/02/2024\" has the day first and"),
        (
            "a,y\n2024-01-01,0\n2024-02-30,1\n2024-01-02,1\n",
            "line 3: column \"a\": \"2024-02-30\" is not a date",
        ),
        ("a,y\n1,2024-01-01\n2,2024-01-02\n", "the target holds dates"),
    ];
    for (text, expected) in cases {
        for ending in ["\n", "\r\n", "\r"] {
            file(text.replace('\n', ending)).refused(expected);
        }
    }
    file(b"a,y\n1,tea\n2,caf\xe9\n").refused("file: line 3: column \"y\": this is not UTF-8");
    file(b"caf\xe9,y\n1,0\n2,1\n").refused("line 1: this is not UTF-8");
    let whole = gzip("a,y\n1,0\n2,1\n");
    (2..whole.len()).for_each(|length| file(&whole[..length]).refused("the file is truncated"));
}

#[test]
fn a_header_is_told_from_data() {
    let cases = [
        ("5.1,3.5,setosa\n4.9,3.0,iris\n", false),
        ("?,red,1\n4,blue,0\n", false),
        ("red,big,yes\nred,small,no\nblue,big,yes\n", false),
        ("colour,size,y\nred,small,no\nblue,big,yes\n", true),
        ("0,1,2\n1.5,2.5,0\n3.5,4.5,1\n", true),
        ("0,1,p\n1,0,q\n0,0,p\n", false),
        ("2019,2020,y\n1.5,7,p\n2.5,9,q\n", true),
    ];
    for (text, header) in cases {
        assert_eq!(file(text).read().description.reading.header, Some(header), "{text}");
    }
    let read = file("1,2,p,,\n3,4,q,,\n").read();
    assert_eq!((read.description.target.as_str(), read.kinds().as_str()), ("3", "NNC"));
    assert_eq!(file("# a b y\n1 2 0\n3 4 1\n").read().preview.columns, ["a", "b", "y"]);
    assert_eq!(file("# a,b,y\n1,2,0\n3,4,1\n").read().preview.columns, ["a", "b", "y"]);
}

#[test]
fn what_is_skipped_is_counted() {
    let read = file("Sales,,\n,,\n,kind,a\n7,dog,1\n,,\n8,cat,2\n9,,3\n").with("target=2").read();
    assert_eq!(read.rows, ["dog|1", "cat|2"]);
    assert_eq!(read.preview.rows, [["7", "dog", "1"], ["8", "cat", "2"], ["9", "", "3"]]);
    read.warns("such as \"Sales\", were skipped (see `skip_rows`): 2").warns("empty rows were skipped: 1");
    read.warns("target \"kind\" were dropped: 1").warns("\"(column 1)\" is ignored");
}

#[test]
fn an_option_overrides_each_guess() {
    let rows = |text: &str, options| file(text).with(options).read().rows;
    assert_eq!(rows("a;y\n1,234;p\n5;q\n", "decimal=,"), ["1.234|p", "5|q"]);
    assert_eq!(rows("a;y\n1,234;p\n5;q\n", "decimal=."), ["1234|p", "5|q"]);
    assert_eq!(rows("a,y\n01/02/1970,p\n01/01/1970,q\n", "date_format=%m/%d/%Y"), ["86400|p", "0|q"]);
    assert_eq!(rows("a,b,y\n19700102,5,p\n19700101,6,q\n", "date_format=%Y%m%d"), ["86400|5|p", "0|6|q"]);
    assert_eq!(rows("a,b,y\n-9.0,NA,p\n1,x,q\n", "na=-9"), ["_|NA|p", "1|x|q"]);
    assert_eq!(rows("x\n1:2\n3:4:p\n5:6:q\n", "skip_rows=2 delimiter=: header=false"), ["3|4|p", "5|6|q"]);
    assert_eq!(rows("7,8\n1,0\n2,1\n", "header=true"), ["1|0", "2|1"]);
    file("a;y\n1.5;p\n5;q\n").with("decimal=,").refused("\"1.5\" cannot be read with a decimal comma");
    file("a,y\n1,p\n").with("date_format=dd/mm/yyyy").refused("not a strftime format");
    file("a,y\n1,p\n").with("format=tsv delimiter=;").refused("`delimiter` can only be `tab`");
}

#[test]
fn one_column_resolves_an_ambiguity_in_another() {
    assert_eq!(file("a;b;y\n1.234;0,5;p\n7;2;q\n").read().rows, ["1234|0.5|p", "7|2|q"]);
    assert_eq!(file("a,y\n1.234,p\n7,q\n").read().rows, ["1.234|p", "7|q"]);
}

#[test]
fn a_file_past_a_limit_is_refused() {
    file(format!("a,y\n{},p\n", "x".repeat((1 << 20) + 1)))
        .with("header=true delimiter=,")
        .refused("longer than the limit of 1048576");
    file("1,".repeat(100_001)).with("delimiter=,").refused("limit of 100000 columns");
    file(lines("a,y", 10_001, |row| format!("1,c{row}")))
        .refused("line 10002: column \"y\": it is past the limit of 10000 classes");
}
