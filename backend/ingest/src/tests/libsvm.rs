//! Tests of LIBSVM files.

use super::*;

#[test]
fn random_rows_read_back_with_any_spacing_and_comments() {
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..40 {
        let gap = rng.choice([" ", "\t", "  "]).unwrap();
        let ending = rng.choice(["\n", " \r\n", " # 1:2\n\n"]).unwrap();
        let mut text = "# made up\n".to_owned();
        let mut expected = Vec::new();
        for row in 0..6 {
            let indices: Vec<u32> =
                (0..30).filter(|index| (row, *index) == (0, 0) || rng.u8(..9) == 0).collect();
            let mut entries: Vec<(u32, f32)> =
                indices.into_iter().map(|index| (index, rng.f32() + 0.5)).collect();
            expected.push(format!("{}|{entries:?}", [1, -1][row % 2]));
            rng.shuffle(&mut entries);
            text += ["+1", "-1.0 qid:3"][row % 2];
            text.extend(entries.iter().map(|(index, value)| format!("{gap}{index}:{value}")));
            text += ending;
        }
        assert_eq!(file(&text).read().rows, expected, "{text}");
    }
}

#[test]
fn a_bad_line_is_named() {
    let with = |line: &str| file(format!("1 1:1 2:2 3:3\n0 1:1 2:2\n{line}\n"));
    with("1 4:").refused("line 3: \"4:\" is not an index and a value");
    with("1 4:inf").refused("line 3: the value of \"4:inf\" is not a finite number");
    with("1 4:1 4:2").refused("line 3: the index 4 comes twice");
    with("1,2 4:1").refused("line 3: \"1,2\" is several labels");
    with("x 4:1").refused("line 3: column \"label\": \"x\" is not a number");
}

#[test]
fn a_file_to_predict_needs_no_labels() {
    let trained = file("0.5 1:1\n1.5 2:1\n").read();
    assert_eq!(trained.preview.rows[0], ["0.5", "1:1"]);
    assert_eq!(
        file("1:2 9:1\n2:3\n").predict(&trained, &[]).read().rows,
        ["[(1, 2.0), (9, 1.0)]", "[(2, 3.0)]"]
    );
}
