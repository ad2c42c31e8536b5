//! Tests of files that are read as a training file was.

use super::*;

fn trained() -> Converted {
    let text = "id;size;zip;day;y\n1;1,5;10;13/01/1970;p\n2;2,5;x;14/01/1970;q\n3;-;y;15/01/1970;p\n";
    file(text).with("na=-").read()
}

#[test]
fn columns_keep_their_kinds_in_a_file_of_one_row_saved_another_way() {
    let read = file("extra,day,zip,size\nhello,02/01/1970,10.0,1.234\n")
        .predict(&trained(), &["extra", "zip"])
        .read();
    assert_eq!((read.kinds().as_str(), read.schema.target), ("IDCN", None));
    assert_eq!((read.rows, read.kept), (vec!["86400|10|1.234".to_owned()], "hello,10.0\n".to_owned()));
}

#[test]
fn the_training_file_decides_only_what_the_file_leaves_open() {
    let rows = |text: &str| file(text).predict(&trained(), &[]).outcome().unwrap().rows;
    assert_eq!(rows("size;zip;day\n1,234;-;02/01/1970\n"), ["1.234|_|86400"]);
    assert_eq!(rows("size;zip;day\n1;a;01/02/1970\n2;b;01/13/1970\n")[0], "1|a|86400");
    file("size,zip,day\n\"1,234\",a,\n").predict(&trained(), &[]).refused("set `decimal`");
}

#[test]
fn a_missing_column_or_a_wrong_value_is_named() {
    let trained = trained();
    file("sise,zip,day\n1,a,\n")
        .predict(&trained, &[])
        .refused("no column \"size\", which the model reads; did you mean \"sise\"?");
    file("size,zip,day\n1,a,\n").evaluate(&trained).refused("no column \"y\", which the model predicts");
    file("size,zip,day\nbig,a,\n")
        .predict(&trained, &[])
        .refused("line 2: column \"size\": \"big\" is not a number");
    file("size,zip,day\n1,a,\n").predict(&trained, &["zp"]).refused("`keep` has \"zp\"");
    file("size,zip,day\n1,a,\n").with("task=regression").predict(&trained, &[]).refused("`task` was settled");
}

#[test]
fn prediction_keeps_the_rows_that_evaluation_drops() {
    let case = file("size,zip,day,y\n1,a,,\n2,b,,p\n");
    assert_eq!(case.clone().predict(&trained(), &[]).read().rows, ["1|a|_", "2|b|_"]);
    assert_eq!(case.evaluate(&trained()).read().warns("were dropped: 1").rows, ["2|b|_|p"]);
}

#[test]
fn a_file_with_no_header_may_lack_the_target() {
    let trained = file("p,1,red\nq,2,blue\n").with("target=1").read();
    for text in ["3,red\n", "p,3,red\n", "size,colour\n3,red\n"] {
        let read = file(text).predict(&trained, &[]).read();
        assert_eq!(
            (read.schema.columns[0].name.as_str(), &read.rows[..]),
            ("2", &["3|red".to_owned()][..]),
            "{text}"
        );
    }
    file("1,2,3,4\n")
        .predict(&trained, &[])
        .refused("it has 4 columns with no names, and the training file had 3");
}

#[test]
fn a_model_of_one_column_reads_a_file_of_one() {
    let trained = file("wing span;y\n1,5;p\n2;q\n").read();
    assert_eq!(file("wing span\n2,5\n3,5\n").predict(&trained, &[]).read().rows, ["2.5", "3.5"]);
}
