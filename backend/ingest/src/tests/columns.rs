//! Tests of what is inferred about columns and targets.

use shoal_protocol::DatasetTask::{Classification, Regression};

use super::*;

#[test]
fn columns_that_teach_nothing_are_ignored_but_stored() {
    let text = lines("n,userId,code,note,same,none,weight,flag,y", 40, |row| {
        let flag = if row % 3 == 0 { "x" } else { "" };
        format!(
            "{},{},K{row},said it {row} times,7,,{},{flag},{}",
            row + 1,
            row * 17 + 90,
            row * 13 + 500,
            row % 2
        )
    });
    let read = file(&text).read();
    assert_eq!(read.kinds(), "IIIIIINCC");
    assert_eq!(read.schema.columns.iter().filter(|column| column.ignored).count(), 6);
    read.warns("\"n\" is ignored: it counts the rows")
        .warns("\"userId\", \"code\" is ignored: it looks like an id");
    read.warns("free text").warns("the same value in every row").warns("it has no values");

    let read = file(&text).with("numeric=n categorical=code,same ignore=weight").read();
    assert_eq!((read.kinds().as_str(), read.schema.columns.len()), ("NICICIICC", 8));
    file(&text).with("ignore=weight,flag").refused("no column is left to learn from");
    file(&text).with("ignore=n numeric=n").refused("both name \"n\"");
    file(&text).with("numeric=code").refused("line 2: column \"code\": \"K0\" is not a number");
}

#[test]
fn a_column_with_too_many_values_is_given_up() {
    let read =
        file(lines("code,a,y", 50_010, |row| format!("K{row},{},{}", row % 3, row % 2))).outcome().unwrap();
    assert_eq!(read.schema.columns[0].kind, CellKind::Unused);
    read.warns("too many different values");
}

#[test]
fn inference_does_not_depend_on_where_an_unusual_cell_comes() {
    const ROWS: usize = 2100;
    for odd in [0, ROWS - 1] {
        let with = |usual: &str, surprise: &str| {
            let line = |row| format!("{};{};{}", row % 7, if row == odd { surprise } else { usual }, row % 2);
            file(lines("a;b;y", ROWS, line))
        };
        let usual = |case: Case| case.outcome().unwrap().rows.swap_remove(1);
        assert_eq!(usual(with("1,234", "0,5")), "1|1.234|1");
        assert_eq!(usual(with("1,234", "0.5")), "1|1234|1");
        assert_eq!(usual(with("01/02/1970", "01/13/1970")), "1|86400|1");
        assert_eq!(with("", "5").outcome().unwrap().kinds(), "NNC");
        assert_eq!(with("word", "5").outcome().unwrap().warns("mixes numbers with words").kinds(), "NCC");
        with("5", "five").refused(&format!("line {}: column \"b\": \"five\" is not a number", odd + 2));
        let target = file(lines("a,y", ROWS, |row| {
            format!("{},{}", row % 7, if row == odd { 0.5 } else { (row % 2) as f32 })
        }));
        assert_eq!(target.outcome().unwrap().description.task, Regression);
    }
}

#[test]
fn the_target_is_found_by_name_or_position() {
    let text = "species,mass\ncat,4.5\ndog,9\n";
    assert_eq!(file(text).read().description.target, "mass");
    assert_eq!(file(text).with("target=1").read().description.classes, ["cat", "dog"]);
    file(text).with("target=speceis").refused("did you mean \"species\"?");
    file(text).with("target=3").refused("from 1 to 2; the columns are \"species\", \"mass\"");
    file(text).with("target=mass ignore=mass").refused("cannot be the `target`");
}

#[test]
fn an_error_about_the_target_lists_the_columns_and_no_other_does() {
    let listed = |case: Case| match case.outcome() {
        Err(Error::Unreadable { columns, .. }) => columns,
        other => panic!("the file was not refused: {other:?}"),
    };
    let table = "a,y\n1,cat\n2,dog\n";
    let about_the_target = [
        file(table).with("target=z"),
        file(table).with("target=y ignore=y"),
        file(table).with("task=regression"),
        file("a,y\n1,cat\n2,cat\n"),
        file("a,y\n1,0.5\n2,0.5\n"),
        file("a,y\n1,\n2,NA\n"),
        file("a,y\n1,2024-01-01\n2,2024-01-02\n"),
    ];
    for case in about_the_target {
        assert_eq!(listed(case), ["a", "y"]);
    }
    let trained = file(table).read();
    let others = [
        file(table).with("ignore=z"),
        file("a,y\n1,cat\n2,dog\n`target`,cat\n"),
        file("a,y\n1,\n").evaluate(&trained),
    ];
    for case in others {
        assert!(listed(case).is_empty());
    }
}

#[test]
fn few_whole_numbers_are_classes_unless_the_task_says_otherwise() {
    assert_eq!(file("a,y\n1,1\n2,1.0\n3,+1\n4,-1\n5,1.0e+00\n").read().description.classes, ["-1", "1"]);
    assert_eq!(file("a,y\n1,TRUE\n2,true\n3,False\n").read().description.classes, ["false", "true"]);
    let table = |name: &str, values: usize| {
        file(lines(&format!("a,{name}"), 200, |row| format!("{},{}", row % 7, row % values)))
    };
    assert_eq!(table("y", 5).read().warns("set `task` to regression").description.task, Classification);
    assert_eq!(table("y", 5).with("task=regression").read().description.task, Regression);
    assert_eq!(table("y", 50).read().description.task, Regression);
    assert_eq!(table("label", 50).read().description.classes.len(), 50);
    assert_eq!(file("a,y\n1,100\n2,250\n3,399\n").read().description.task, Regression);
    file("a,y\n1,cat\n2,dog\n").with("task=regression").refused("\"cat\" is not a number");
}

#[test]
fn an_upload_with_one_class_is_only_warned_about() {
    file("a,y\n1,cat\n").upload().read().warns("a classifier needs two or more");
}

#[test]
fn a_questionable_column_comes_with_a_warning() {
    file("a,y\n1,Cat\n2,cat\n").read().warns("\"Cat\" and \"cat\" are different classes");
    for twin in ["cafe\u{301}", "ｃａｆé", "café."] {
        file(format!("a,y\n1,café\n2,{twin}\n")).read().warns("are different classes");
    }
    file("a,y\n5%,p\n7%,q\n").read().warns("fractions of 1");
    file("shop,y\nA,1.5\nB,2\nTotal,3.5\n").read().warns("total rows, such as that at line 4");
    file(lines("a,y", 60, |row| format!("{} kg,{}", row % 15, row % 2))).read().warns("remove the unit");
}

#[test]
fn a_shape_makes_an_image_of_the_numbers() {
    let text = "y,a,b,c,d\np,0,1,2,3\nq,0,5,6,7\n";
    let read = file(text).with("target=y shape=2x2").read();
    assert_eq!((read.schema.shape, read.kinds().as_str()), (Some([2, 2, 1]), "CNNNN"));
    file(text).with("target=y shape=3x3").refused("`shape` needs 9 columns");
}
