//! Tests of fitting, encoding, splitting, shuffling and the stored format.

use std::{env, fs, sync::Arc};

use ndarray::{Array1, Array2};
use tempfile::NamedTempFile;

use crate::*;

/// The values of one test column.
#[derive(Clone)]
enum Cells {
    Numbers(Vec<f32>),
    Dates(Vec<f64>),
    /// An empty word stands for a missing value.
    Words(Vec<&'static str>),
    Sparse(Vec<Vec<(u32, f32)>>),
}
use Cells::*;

/// Writes a table whose first column is the target.
fn write_table(rows: usize, columns: &[(&str, Cells)]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let mut writer = TableWriter::new(&file, &env::temp_dir(), u64::MAX).unwrap();
    let dictionary = |words: &[&str]| {
        let firsts =
            words.iter().enumerate().filter(|(row, word)| !word.is_empty() && !words[..*row].contains(word));
        firsts.map(|(_, word)| word.to_string()).collect::<Vec<_>>()
    };
    for (row, (_, cells)) in (0..rows).flat_map(|row| columns.iter().map(move |column| (row, column))) {
        match cells {
            Numbers(values) => writer.cells(&values[row].to_le_bytes()),
            Dates(values) => writer.cells(&values[row].to_le_bytes()),
            Words(words) => {
                let code = dictionary(words).iter().position(|word| word == words[row]);
                writer.cells(&code.map_or(MISSING_CODE, |code| code as u32).to_le_bytes())
            }
            Sparse(entries) => writer.sparse(&entries[row]),
        }
        .unwrap();
    }
    let columns = columns.iter().map(|(name, cells)| {
        let kind = match cells {
            Numbers(_) => CellKind::Number,
            Dates(_) => CellKind::Date,
            Words(words) => CellKind::Category { dictionary: dictionary(words) },
            Sparse(_) => CellKind::Sparse,
        };
        StoredColumn { name: name.to_string(), kind, ignored: *name == "ignored" }
    });
    writer
        .finish(Schema { rows: rows as u64, columns: columns.collect(), target: Some(0), shape: None })
        .unwrap();
    file
}

fn table(rows: usize, columns: &[(&str, Cells)]) -> Arc<StoredTable> {
    Arc::new(StoredTable::open(write_table(rows, columns).path()).unwrap())
}

fn encode(encoder: &Encoder, table: Arc<StoredTable>) -> Result<(Vec<f32>, Vec<f32>), SchemaMismatch> {
    let rows = table.schema().rows;
    let mut features = Array2::from_elem((rows as usize, encoder.features()), f32::NAN);
    let mut targets = Array1::from_elem(rows as usize, f32::NAN);
    let data = encoder.bind(table, RowSubset::All(rows))?;
    data.unknown_classes(UnknownClassPolicy::Refuse)?;
    data.gather(&mut (0..rows), features.view_mut(), targets.view_mut());
    Ok((features.into_iter().collect(), targets.to_vec()))
}

/// Gathers `rows` rows of a table that has one feature into a batch of this shape.
fn gather_into(rows: u64, shape: [usize; 2]) {
    let table = table(3, &[("y", Numbers(vec![1.0; 3])), ("x", Numbers(vec![2.0; 3]))]);
    let data = Encoder::fit(&table, &RowSubset::All(3), 0).bind(table, RowSubset::All(3)).unwrap();
    data.gather(&mut (0..rows), Array2::zeros(shape).view_mut(), Array1::zeros(shape[0]).view_mut());
}

#[test]
#[should_panic(expected = "gather: `features` has the shape [2, 3], and needs [2, 1]")]
fn a_batch_of_another_width_is_refused() {
    gather_into(2, [2, 3]);
}

#[test]
#[should_panic(expected = "gather: 3 rows were given for the shape [2, 1]")]
fn a_batch_of_another_length_is_refused() {
    gather_into(3, [2, 1]);
}

#[test]
fn the_flag_for_missing_values_is_stored_under_the_key_gaps() {
    let json = serde_json::json!([
        {"kind": "number", "mean": 0.0, "deviation": 1.0, "gaps": true},
        {"kind": "date", "mean": 0.0, "deviation": 1.0, "gaps": true, "periods": []},
        {"kind": "category", "values": [], "gaps": true},
    ]);
    let encodings: Vec<Encoding> = serde_json::from_value(json.clone()).unwrap();
    assert_eq!(serde_json::to_value(encodings).unwrap(), json);
}

#[test]
fn an_encoder_is_fitted_on_the_training_rows_alone_and_matches_other_files_by_name() {
    let training = table(
        6,
        &[
            ("y", Words(vec!["10", "9", "9", "9", "9", "9"])),
            ("size", Numbers(vec![1.0, 1.0, 5.0, 5.0, f32::NAN, 1e9])),
            ("ignored", Numbers(vec![1.0; 6])),
            ("kind", Words(vec!["7", "7", "b", "b", "rare", ""])),
        ],
    );
    let encoder = Encoder::fit(&training, &RowSubset::split(&training, 1, SplitMethod::Tail, 0).0, 0);
    assert_eq!(encoder.target.classes(), ["9", "10"]);
    assert_eq!(serde_json::from_str::<Encoder>(&serde_json::to_string(&encoder).unwrap()).unwrap(), encoder);

    let target = ("y", Words(vec!["9", "10"]));
    let size = ("size", Numbers(vec![7.0, f32::NAN]));
    let encode_other = |kind| encode(&encoder, table(2, &[target.clone(), ("kind", kind), size.clone()]));
    let expected = [[2.0, 0.0, 1.0, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0, 1.0]].concat();
    for kind in
        [Words(vec!["7", "rare"]), Words(vec!["7", "unseen"]), Words(vec!["7", ""]), Numbers(vec![7.0, 8.0])]
    {
        assert_eq!(encode_other(kind), Ok((expected.clone(), vec![0.0, 1.0])));
    }
    assert!(
        matches!(encode_other(Dates(vec![0.0; 2])), Err(SchemaMismatch::WrongKind(name, _)) if name == "kind")
    );
    assert_eq!(
        encode(&encoder, table(2, &[target, size.clone()])),
        Err(SchemaMismatch::MissingColumn("kind".into()))
    );
    let bind_classes = |classes| {
        let rows = table(2, &[("y", Words(classes)), size.clone(), ("kind", Words(vec!["b"; 2]))]);
        encoder.bind(rows, RowSubset::All(2)).unwrap()
    };
    let unknown = Some(SchemaMismatch::UnknownClass("7".into()));
    assert_eq!(
        *bind_classes(vec!["9", "7"]).unknown_classes(UnknownClassPolicy::CountAsWrong).unwrap().rows,
        [1]
    );
    assert_eq!(bind_classes(vec!["9", "7"]).unknown_classes(UnknownClassPolicy::Refuse).err(), unknown);
    assert_eq!(bind_classes(vec!["7", "8"]).unknown_classes(UnknownClassPolicy::CountAsWrong).err(), unknown);
}

#[test]
fn dates_sparse_cells_and_a_quantity_are_scaled() {
    let day = 86_400.0;
    let training = table(
        2,
        &[
            ("y", Numbers(vec![1e6, 1e6 + 2.0])),
            ("when", Dates(vec![0.0, 7.0 * day])),
            ("terms", Sparse(vec![vec![(3, -4.0), (900_000, 1.0)], vec![(3, 2.0)]])),
        ],
    );
    let encoder = Encoder::fit(&training, &RowSubset::All(2), 0);
    let (features, targets) = encode(&encoder, training).unwrap();
    assert_eq!((&features[..7], targets), (&[-1.0, 0.0, 1.0, 0.0, 1.0, -1.0, 1.0][..], vec![-1.0, 1.0]));
    assert_eq!((features[7], &features[10..]), (1.0, &[0.0, 1.0, 0.5, 0.0][..]));
}

#[test]
fn only_a_column_with_outliers_or_a_rough_target_leaves_the_first_format() {
    let even: Vec<f32> = (0..100).map(|row| row as f32).collect();
    let fit = |outlier: f32, bins| {
        let inputs = [&even[..98], &[outlier; 2]].concat();
        let training = table(100, &[("y", Numbers(even.clone())), ("x", Numbers(inputs))]);
        let encoder = Encoder::fit(&training, &RowSubset::All(100), bins);
        assert_eq!(
            serde_json::from_str::<Encoder>(&serde_json::to_string(&encoder).unwrap()).unwrap(),
            encoder
        );
        (encoder.fits_card_format_1(), encode(&encoder, training).unwrap().0)
    };
    assert!(fit(99.0, 0).0);
    for sentinel in [9_999.0, -999.0, f32::MAX] {
        let (fits_format_1, features) = fit(sentinel, 0);
        assert!(
            !fits_format_1 && features[97] - features[0] > 1.0 && features[99].abs() <= 16.0,
            "{sentinel}"
        );
    }
    assert!(fit(99.0, 4).0);

    let inputs: Vec<f32> = (0..400).map(|row| (row % 100) as f32).collect();
    let zigzag = inputs.iter().map(|x| if x % 50.0 < 25.0 { "a" } else { "b" }).collect();
    let training = table(400, &[("y", Words(zigzag)), ("x", Numbers(inputs))]);
    let features = encode(&Encoder::fit(&training, &RowSubset::All(400), 4), training).unwrap().0;
    let bins = |row: usize| &features[5 * row + 1..][..4];
    assert_eq!([bins(0), bins(36), bins(99)], [[-0.5; 4], [0.5, -0.02, -0.5, -0.5], [0.5; 4]]);
}

#[test]
fn a_heavy_tailed_target_reads_back_and_is_never_predicted_below_zero() {
    let claims: Vec<f32> =
        (0..200).map(|row| (row as f32 / 25.0 - 4.0).powi(3).mul_add(0.1, 5.0).exp()).collect();
    let training = table(200, &[("y", Numbers(claims.clone())), ("x", Numbers(claims.clone()))]);
    let encoder = Encoder::fit(&training, &RowSubset::All(200), 0);
    let Target::Regression { scale: scale @ TargetScale::Robust { tail: Some(_), .. }, .. } = encoder.target
    else {
        panic!("{encoder:?}");
    };
    for (output, claim) in encode(&encoder, training).unwrap().1.into_iter().zip(claims) {
        assert!((scale.predict(output) - f64::from(claim)).abs() < 0.01 + 1e-5 * f64::from(claim), "{claim}");
    }
    assert_eq!((scale.predict(-1e6), scale.predict(1e6)), (0.0, f32::MAX.into()));
}

#[test]
fn every_split_puts_each_row_on_one_side_and_a_stratified_one_keeps_the_classes_shares() {
    let sorted = table(100, &[("y", Words([vec!["a"; 70], vec!["b"; 25], vec!["c"; 5]].concat()))]);
    let held_out = |count, method, seed| {
        let (training, validation) = RowSubset::split(&sorted, count, method, seed);
        let mut all: Vec<u64> = training.iter().chain(validation.iter()).collect();
        all.sort();
        assert!(all.into_iter().eq(0..100) && validation.count() == count);
        validation.iter().collect::<Vec<_>>()
    };
    for (count, method) in
        (0..100).zip([SplitMethod::Random, SplitMethod::Stratified, SplitMethod::Tail].into_iter().cycle())
    {
        held_out(count, method, count);
    }
    assert_eq!(held_out(3, SplitMethod::Tail, 0), [97, 98, 99]);
    for method in [SplitMethod::Random, SplitMethod::Stratified] {
        assert_ne!(held_out(20, method, 0), held_out(20, method, 1));
    }
    let rows = held_out(20, SplitMethod::Stratified, 5);
    assert_eq!([70, 95].map(|boundary| rows.partition_point(|row| *row < boundary)), [14, 19]);
}

#[test]
fn a_file_cut_anywhere_or_of_a_later_format_is_refused() {
    let file = write_table(2, &[("y", Words(vec!["x", "y"]))]);
    let mut whole = fs::read(&file).unwrap();
    for length in 0..whole.len() {
        fs::write(&file, &whole[..length]).unwrap();
        assert!(matches!(StoredTable::open(file.path()), Err(OpenError::Damaged(_))), "{length}");
    }
    whole[8] = 9;
    fs::write(&file, whole).unwrap();
    assert!(matches!(StoredTable::open(file.path()), Err(OpenError::Version(_, 9))));
}

fn shuffled(rows: u64, seed: u64, epoch: u32) -> Vec<u64> {
    let order = RowOrder::new(rows, seed, epoch);
    (0..rows).map(|position| order.row(position)).collect()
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
