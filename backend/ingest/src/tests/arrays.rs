//! Tests of IDX and NumPy arrays, and of files of labels.

use super::{
    files::{gzip, idx, npy},
    *,
};

#[test]
fn a_random_matrix_reads_back_in_every_type_and_order() {
    let mut rng = fastrand::Rng::with_seed(6);
    for _ in 0..80 {
        let rows = rng.usize(1..6);
        let width = rng.usize(2..5);
        let fortran = rng.bool();
        let big = rng.bool();
        let kind = rng.choice(["i1", "i2", "i4", "i8", "f2", "f4", "f8"]).unwrap();
        let matrix: Vec<Vec<i8>> = (0..rows).map(|_| (0..width).map(|_| rng.i8(..)).collect()).collect();
        let bytes = (0..rows * width).flat_map(|index| {
            let value = if fortran {
                matrix[index % rows][index / rows]
            } else {
                matrix[index / width][index % width]
            };
            let mut bytes = match kind {
                "f2" => half::f16::from(value).to_le_bytes().to_vec(),
                "f4" => f32::from(value).to_le_bytes().to_vec(),
                "f8" => f64::from(value).to_le_bytes().to_vec(),
                _ => i64::from(value).to_le_bytes()[..kind[1..].parse().unwrap()].to_vec(),
            };
            if big {
                bytes.reverse();
            }
            bytes
        });
        let array = npy(
            &format!("{}{kind}", if big { '>' } else { '<' }),
            fortran,
            &[rows, width],
            &bytes.collect::<Vec<_>>(),
        );
        let expected = matrix.iter().map(|row| row.iter().map(i8::to_string).collect::<Vec<_>>().join("|"));
        assert_eq!(file(array).upload().read().rows, expected.collect::<Vec<_>>());
    }
}

#[test]
fn images_are_the_same_in_either_format_and_with_any_labels() {
    let images = [
        idx(8, &[2, 1, 2], &[1, 2, 3, 4]),
        gzip(idx(8, &[2, 1, 2], &[1, 2, 3, 4])),
        npy("|u1", true, &[2, 1, 2], &[1, 3, 2, 4]),
    ];
    let labels = [
        gzip(idx(8, &[2], &[7, 3])),
        npy("<i2", false, &[2, 1], &[7, 0, 3, 0]),
        "digit\r\n7\r\n3.0\r\n\r\n".into(),
    ];
    for (images, labels) in images.iter().flat_map(|images| labels.iter().map(move |labels| (images, labels)))
    {
        let read = file(images).labels(labels).read();
        assert_eq!(read.rows, ["[1, 2]|7", "[3, 4]|3"]);
        assert_eq!(read.preview.columns, ["pixels", "label"]);
        assert_eq!(read.schema.columns[0].kind, CellKind::Pixels { shape: vec![1, 2] });
    }
}

#[test]
fn channels_come_last_and_other_types_are_numbers_with_a_shape() {
    let planes: Vec<u8> = (0..15).collect();
    let read = file(npy("|u1", false, &[1, 3, 1, 5], &planes)).labels("a").upload().read();
    assert_eq!(
        read.warns("taken for channels").rows,
        ["[0, 5, 10, 1, 6, 11, 2, 7, 12, 3, 8, 13, 4, 9, 14]|a"]
    );
    let read = file(idx(9, &[2, 2, 1], &[255, 1, 255, 2])).labels("a\nb").read();
    assert_eq!(
        (read.schema.shape, read.rows),
        (Some([2, 1, 1]), vec!["-1|1|a".to_owned(), "-1|2|b".to_owned()])
    );
}

#[test]
fn an_array_to_predict_needs_no_labels_and_is_brought_to_the_shape() {
    let trained = file(idx(8, &[2, 1, 2], &[1, 2, 3, 4])).labels("a\nb").read();
    assert_eq!(file(idx(8, &[1, 2, 4], &[9; 8])).predict(&trained, &[]).read().rows, ["[9, 9]"]);
    assert_eq!(file(npy("|u1", false, &[1, 2], &[5, 6])).predict(&trained, &[]).read().rows, ["[5, 6]"]);
    let trained = file(npy("|i1", false, &[2, 3], &[1, 2, 0, 3, 4, 1])).read();
    assert_eq!(file(npy("|i1", false, &[1, 2], &[5, 6])).predict(&trained, &[]).read().rows, ["5|6"]);
}

#[test]
fn arrays_cut_anywhere_or_mixed_up_are_refused() {
    let images = idx(8, &[2, 1, 2], &[1, 2, 3, 4]);
    let labels = idx(8, &[2], &[7, 3]);
    for whole in [images.clone(), gzip(&images), npy("|u1", false, &[2, 1, 2], &[1, 2, 3, 4])] {
        (6..whole.len())
            .for_each(|length| file(&whole[..length]).labels(&labels).refused("file: the file is truncated"));
    }
    file(&images).labels(&labels[..9]).refused("labels: the file is truncated");
    file(&labels).labels(&images).refused("send the rows or images as `file`");
    file(&images).labels(&images).refused("`labels` needs one");
    file(&images).labels("1\n2\n3\n").refused("it has 3 labels, but file has 2 rows");
    file(&images).labels("1\n").refused("it has 1 labels, but file has 2 rows");
    file(&images).labels("id,y\n1,a\n").refused("line 1: \"id,y\" is several cells");
    file(&images).refused("need their labels");
    file(idx(8, &[2, 1], &[1, 2, 3])).labels(&labels).refused("more than the 2 rows");
    file(idx(8, &[2, u32::MAX, u32::MAX, u32::MAX], &[])).refused("must have 1 to");
    file(npy("|O", false, &[1, 2], &[])).refused("only arrays of plain numbers");
    file(npy("<f2", false, &[1, 2], &[0, 0x7c, 0, 0]))
        .refused("row 1: column \"1\": \"inf\" is not a finite");
}
