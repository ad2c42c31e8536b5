//! Tests of the elementwise kernels, the optimizer updates and the losses.

use super::*;

#[test]
fn one_bad_value_is_found_wherever_it_is() {
    for bad in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        for index in 0..70 {
            let mut values = [f32::MIN; 70];
            assert!(all_finite(&values));
            values[index] = bad;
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
    bias_correction2_rsqrt: 1.5,
    one_minus_betas: [0.1, 0.001],
    beta2: 0.999,
    eps: 1e-8,
    weight_decay: 0.1,
    decay_factor: 0.99,
};

#[test]
fn updates_match_the_reference_on_ragged_lengths() {
    let mut rng = Rng::with_seed(3);
    for length in 0..70 {
        let gradient = values(&mut rng, length);
        let old_weights = values(&mut rng, length);
        let old_first_moment = values(&mut rng, length);
        let old_second_moment: Vec<f32> = values(&mut rng, length).iter().map(|value| value.abs()).collect();
        let inputs = |i: usize| {
            [gradient[i] * 0.5, old_weights[i], old_first_moment[i], old_second_moment[i]].map(f64::from)
        };

        let step = SgdStep {
            lr: 0.1,
            momentum: 0.9,
            one_minus_dampening: 0.8,
            weight_decay: 0.01,
            nesterov: length % 2 == 0,
        };
        let mut new_weights = gradient.clone();
        let mut velocity = old_first_moment.clone();
        assert!(sgd(
            step,
            ParameterUpdate { values: &mut new_weights, addend: None, scale: 0.5, old_weights: &old_weights },
            &mut velocity
        ));
        for i in 0..length {
            let [gradient, weight, old_velocity, _] = inputs(i);
            let expected = reference::sgd(step, [gradient, weight, old_velocity]);
            [new_weights[i], velocity[i]]
                .into_iter()
                .zip(expected)
                .for_each(|(got, expected)| assert_close(got, expected));
        }

        let mut new_weights = gradient.clone();
        let mut first_moment = old_first_moment.clone();
        let mut second_moment = old_second_moment.clone();
        let update = ParameterUpdate {
            values: &mut new_weights,
            addend: Some(&gradient),
            scale: 0.25,
            old_weights: &old_weights,
        };
        assert!(adam(ADAM, update, &mut first_moment, &mut second_moment));
        for i in 0..length {
            let expected = reference::adam(ADAM, inputs(i));
            [new_weights[i], first_moment[i], second_moment[i]]
                .into_iter()
                .zip(expected)
                .for_each(|(got, expected)| assert_close(got, expected));
        }
    }
}

#[test]
fn a_moment_that_overflows_is_reported_although_the_weight_stays_finite() {
    let mut new_weights = [1e30];
    let mut second_moment = [0.0];
    assert!(!adam(
        ADAM,
        ParameterUpdate { values: &mut new_weights, addend: None, scale: 1.0, old_weights: &[1.0] },
        &mut [0.0],
        &mut second_moment
    ));
    assert!(new_weights[0].is_finite() && second_moment[0].is_infinite());
}

#[test]
fn cross_entropy_survives_huge_logits() {
    let mut logits = [1000.0, 0.0, 0.0, 0.0];
    let mut scores = [RowScore::default(); 2];
    cross_entropy(matrix_mut(&mut logits, 2), ndarray::aview1(&[1.0, 0.0]), &mut scores);
    assert_eq!(logits, [1.0, -1.0, -0.5, 0.5]);
    assert_eq!(scores[0], RowScore { loss: 1000.0, prediction: 0.0, log_odds: -1000.0 });
    assert_eq!(scores[1], RowScore { loss: std::f32::consts::LN_2, prediction: 0.0, log_odds: 0.0 });
}
