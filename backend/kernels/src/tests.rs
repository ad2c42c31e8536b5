use fastrand::Rng;
use ndarray::{Array2, ShapeBuilder, s};
use pulp::Simd;

use crate::{matmul::Product, *};

fn values(rng: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

/// Row-major or column-major, by chance.
fn matrix(rng: &mut Rng, rows: usize, columns: usize) -> Array2<f32> {
    Array2::from_shape_vec((rows, columns).set_f(rng.bool()), values(rng, rows * columns)).unwrap()
}

fn assert_close(got: f32, expected: f64) {
    assert!((f64::from(got) - expected).abs() <= 1e-5 * (1.0 + expected.abs()), "{got} is not {expected}");
}

fn matches_the_plain_product<S: Simd>(simd: S) {
    let tiny = f32::EPSILON;
    let [a, b, c] = [1.0 + tiny, 1.0 - tiny, -1.0].map(|value| simd.splat_f32s(value));
    let fused = simd.reduce_sum_f32s(simd.mul_add_e_f32s(a, b, c)) != 0.0;
    let (mut rng, mut scratch) = (Rng::with_seed(1), Scratch::new(2000));
    for case in 0..300 {
        // Every 30th is deep enough to need several blocks of columns.
        let depth = if case % 30 == 0 { rng.usize(1000..2000) } else { rng.usize(0..40) };
        let (rows, columns) = (rng.usize(0..20), rng.usize(1..80));
        let (a, b) = (matrix(&mut rng, rows, depth), matrix(&mut rng, depth, columns));
        let mut ends: Vec<usize> =
            (0..rng.usize(0..12)).map(|_| rng.usize(0..=depth)).chain([depth]).collect();
        ends.sort();
        let (bias, mask) = (values(&mut rng, columns), values(&mut rng, rows * columns));
        let finish = [Finish::Nothing, Finish::Bias(&bias), Finish::BiasRelu(&bias), Finish::ReluMask(&mask)]
            [case % 4];

        let mut c = Array2::from_elem((rows, columns), f32::NAN);
        simd.vectorize(Product::new(a.view(), b.view(), &ends, finish, c.view_mut(), &mut scratch));
        assert_eq!(c, plain::matmul(a.view(), b.view(), &ends, finish, fused), "{simd:?}, case {case}");
    }
}

#[test]
fn every_vector_width_gives_the_plain_products_bits() {
    struct Native;
    impl pulp::WithSimd for Native {
        type Output = ();
        fn with_simd<S: Simd>(self, simd: S) {
            matches_the_plain_product(simd);
        }
    }
    pulp::Arch::new().dispatch(Native);
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = pulp::x86::V3::try_new() {
        matches_the_plain_product(avx2);
    }
    matches_the_plain_product(pulp::Scalar);
    matches_the_plain_product(pulp::Scalar128b);
    matches_the_plain_product(pulp::Scalar512b);
}

#[test]
fn rows_have_the_same_bits_alone_and_among_others() {
    let (mut rng, mut scratch) = (Rng::with_seed(2), Team::alone(784));
    let (a, b) = (matrix(&mut rng, 128, 784), matrix(&mut rng, 784, 100));
    let (mut all, mut alone) = (Array2::zeros((128, 100)), Array2::zeros((16, 100)));
    matmul(a.view(), b.view(), &[784], Finish::Nothing, all.view_mut(), &mut scratch);
    matmul(a.slice(s![16..32, ..]), b.view(), &[784], Finish::Nothing, alone.view_mut(), &mut scratch);
    assert_eq!(all.slice(s![16..32, ..]), alone);
}

#[test]
fn threads_do_not_change_a_products_bits() {
    let mut rng = Rng::with_seed(4);
    for (rows, threads) in [(50, 2), (77, 3), (20, 8)] {
        let (a, b, mask) =
            (matrix(&mut rng, rows, 700), matrix(&mut rng, 700, 101), values(&mut rng, rows * 101));
        let [alone, shared] = [1, threads].map(|threads| {
            let (mut team, mut c) = (Team::alone(700), Array2::from_elem((rows, 101), f32::NAN));
            team.grow_to(threads).unwrap();
            matmul(a.view(), b.view(), &[300, 700], Finish::ReluMask(&mask), c.view_mut(), &mut team);
            c
        });
        assert_eq!(alone, shared);
    }
}

#[test]
fn relu_lets_a_nan_through() {
    let (a, mut c) = (Array2::from_elem((1, 1), f32::NAN), Array2::zeros((1, 1)));
    matmul(a.view(), a.view(), &[1], Finish::BiasRelu(&[0.0]), c.view_mut(), &mut Team::alone(1));
    assert!(c[(0, 0)].is_nan());
}

#[test]
fn one_bad_value_is_found_wherever_it_is() {
    for bad in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        for place in 0..70 {
            let mut values = [f32::MIN; 70];
            assert!(all_finite(&values));
            values[place] = bad;
            assert!(!all_finite(&values));
        }
    }
}

#[test]
fn a_squared_norm_counts_every_value_and_does_not_overflow() {
    for length in 0..70 {
        assert_eq!(squared_norm(&vec![2f32.powi(100); length]), length as f64 * 2f64.powi(200));
    }
}

#[test]
fn denormals_are_flushed_inside_a_kernel_only() {
    let denormal = std::hint::black_box(f32::MIN_POSITIVE / 4.0);
    let mut sum = [denormal; 20];
    add(&mut sum, &[denormal; 20]);
    assert_eq!(sum.map(f32::to_bits), [0; 20]);
    assert_ne!((std::hint::black_box(denormal) + denormal).to_bits(), 0);
}

const ADAM: AdamStep = AdamStep {
    step_size: 0.01,
    correction: 1.5,
    intakes: [0.1, 0.001],
    beta2: 0.999,
    eps: 1e-8,
    weight_decay: 0.1,
    shrink: 0.99,
};

#[test]
fn updates_match_the_plain_rules_on_ragged_lengths() {
    let mut rng = Rng::with_seed(3);
    for length in 0..70 {
        let [gradient, old, first] = [(); 3].map(|()| values(&mut rng, length));
        let second: Vec<f32> = values(&mut rng, length).iter().map(|value| value.abs()).collect();
        let inputs = |i: usize| [gradient[i] * 0.5, old[i], first[i], second[i]].map(f64::from);

        let step =
            SgdStep { lr: 0.1, momentum: 0.9, intake: 0.8, weight_decay: 0.01, nesterov: length % 2 == 0 };
        let (mut new, mut velocity) = (vec![f32::NAN; length], first.clone());
        assert!(sgd(
            step,
            Update { gradient: &gradient, scale: 0.5, old: &old, new: &mut new },
            &mut velocity
        ));
        for i in 0..length {
            let [gradient, weight, before, _] = inputs(i);
            let expected = plain::sgd(step, [gradient, weight, before]);
            [new[i], velocity[i]]
                .into_iter()
                .zip(expected)
                .for_each(|(got, expected)| assert_close(got, expected));
        }

        let (mut mean, mut square) = (first.clone(), second.clone());
        let update = Update { gradient: &gradient, scale: 0.5, old: &old, new: &mut new };
        assert!(adam(ADAM, update, &mut mean, &mut square));
        for i in 0..length {
            let expected = plain::adam(ADAM, inputs(i));
            [new[i], mean[i], square[i]]
                .into_iter()
                .zip(expected)
                .for_each(|(got, expected)| assert_close(got, expected));
        }
    }
}

#[test]
fn a_moment_that_overflows_is_reported_although_the_weight_stays_finite() {
    let (mut new, mut square) = ([0.0], [0.0]);
    assert!(!adam(
        ADAM,
        Update { gradient: &[1e30], scale: 1.0, old: &[1.0], new: &mut new },
        &mut [0.0],
        &mut square
    ));
    assert!(new[0].is_finite() && square[0].is_infinite());
}

#[test]
fn cross_entropy_survives_huge_logits() {
    let (mut logits, mut scores) = ([1000.0, 0.0, 0.0, 0.0], [RowScore::default(); 2]);
    cross_entropy(&mut logits, 2, &[1.0, 0.0], &mut scores);
    assert_eq!(logits, [1.0, -1.0, -0.5, 0.5]);
    assert_eq!(scores[0], RowScore { loss: 1000.0, answer: 0.0 });
    assert_eq!(scores[1], RowScore { loss: std::f32::consts::LN_2, answer: 0.0 });
}
