use std::fs;

use tempfile::NamedTempFile;

use crate::*;

/// Two rows. Each number column holds its name's first byte, plus 0.5 in the second row.
fn store(names: &[&str], classes: [&str; 2]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let mut writer = Writer::new(&file, u64::MAX).unwrap();
    for row in 0..2u32 {
        writer.cells(&row.to_le_bytes()).unwrap();
        for name in names {
            writer.cells(&(f32::from(name.as_bytes()[0]) + row as f32 / 2.0).to_le_bytes()).unwrap();
        }
    }
    let target =
        Column { name: "y".into(), kind: Kind::Category { dictionary: classes.map(String::from).into() } };
    let numbers = names.iter().map(|name| Column { name: name.to_string(), kind: Kind::Number });
    writer
        .finish(Schema { rows: 2, columns: [target].into_iter().chain(numbers).collect(), target: 0 })
        .unwrap();
    file
}

fn table(names: &[&str], classes: [&str; 2]) -> Table {
    Table::open(store(names, classes).path()).unwrap()
}

#[test]
fn columns_and_classes_are_matched_by_name() {
    let encoder = Encoder::fit(table(&["a", "b"], ["10", "9"]).schema());
    assert_eq!(encoder.classes(), ["9", "10"]);
    let batches = encoder.bind(table(&["b", "extra", "a"], ["9", "10"])).unwrap();
    let (mut features, mut labels) = ([0.0; 4], [9; 2]);
    batches.gather(&mut [1, 0].into_iter(), &mut features, &mut labels);
    assert_eq!((features, labels), ([97.5, 98.5, 97.0, 98.0], [1, 0]));

    assert_eq!(encoder.bind(table(&["a"], ["9", "10"])).err(), Some(Mismatch::Missing("b".into())));
    assert_eq!(encoder.bind(table(&["a", "b"], ["9", "7"])).err(), Some(Mismatch::UnknownClass("7".into())));
}

#[test]
fn a_file_cut_anywhere_or_of_a_later_format_is_refused() {
    let file = store(&["a"], ["x", "y"]);
    let mut whole = fs::read(&file).unwrap();
    for length in 0..whole.len() {
        fs::write(&file, &whole[..length]).unwrap();
        assert!(matches!(Table::open(file.path()), Err(OpenError::Damaged(_))), "{length}");
    }
    whole[8] = 2;
    fs::write(&file, whole).unwrap();
    assert!(matches!(Table::open(file.path()), Err(OpenError::Version(_, 2))));
}

fn shuffled(rows: u64, seed: u64, epoch: u32) -> Vec<u64> {
    let order = RowOrder::new(rows, seed, epoch);
    (0..rows).map(|place| order.row(place)).collect()
}

#[test]
fn an_epoch_holds_every_row_once() {
    for rows in (1..300).chain([4096, 4097, 60_000]) {
        let mut seen = shuffled(rows, 7, 3);
        seen.sort();
        assert!(seen.into_iter().eq(0..rows), "{rows}");
    }
}

#[test]
fn the_order_follows_seed_and_epoch_and_mixes_sorted_rows() {
    let order = shuffled(10_000, 0, 0);
    assert_ne!(order, shuffled(10_000, 1, 0));
    assert_ne!(order, shuffled(10_000, 0, 1));
    for batch in order.chunks(200) {
        assert!((70..130).contains(&batch.iter().filter(|row| **row < 5000).count()));
    }
}
