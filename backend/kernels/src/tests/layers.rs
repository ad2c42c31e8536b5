use super::*;

fn team(scratch: usize, threads: usize) -> Team {
    let mut team = Team::alone(scratch);
    team.grow_to(threads).unwrap();
    team
}

/// Whatever an earlier layer left in the working memory must not show.
fn soiled(team: &mut Team) -> &mut Team {
    team.share([()].into_iter(), |(), scratch| scratch.fill(f32::NAN));
    team
}

fn pages_mut(values: &mut [f32]) -> Vec<&mut [f32]> {
    values.chunks_mut(PAGE).collect()
}

fn check_dense(rng: &mut Rng, layer: Dense, rows: usize, threads: usize, fused: bool) {
    let (plain, team) = (plain::Products { layer, fused }, &mut team(Dense::scratch(rows), threads));
    let [parameters, input, delta] =
        [(layer.fan_in + 1) * layer.units, rows * layer.fan_in, rows * layer.units]
            .map(|count| values(rng, count));
    let [mut sums, mut before, mut output] =
        [&parameters, &input, &delta].map(|like| vec![f32::NAN; like.len()]);
    let mut ends: Vec<usize> = (0..rng.usize(0..12)).map(|_| rng.usize(0..=rows)).chain([rows]).collect();
    ends.sort();
    let (pages, relu): (Vec<_>, _) = (parameters.chunks(PAGE).collect(), rng.bool());

    layer.forward(&pages, &input, relu, &mut output, soiled(team));
    layer.backward(&pages, &delta, &input, &mut before, soiled(team));
    layer.gradient(&input, &delta, &ends, &mut pages_mut(&mut sums), soiled(team));
    let case = format!("{:?}: {rows} rows of {layer:?}", Width::chosen());
    assert!(output == plain.forward(&parameters, &input, relu), "forward, {case}");
    assert!(before == plain.backward(&parameters, &delta, &input), "backward, {case}");
    assert!(sums == plain.gradient(&input, &delta, &ends), "gradient, {case}");
}

#[test]
fn every_vector_width_gives_the_plain_products_bits() {
    Width::each(|_, fused| {
        let mut rng = Rng::with_seed(1);
        for _ in 0..300 {
            let (layer, rows) =
                (Dense { fan_in: rng.usize(1..80), units: rng.usize(1..80) }, rng.usize(0..20));
            check_dense(&mut rng, layer, rows, 1, fused);
        }
        // Several blocks each way, rows that straddle pages or span several, and more rows than a block holds.
        for (rows, fan_in, units) in [(7, 601, 300), (3, 2, 40_000), (5, 17_000, 3), (4200, 5, 70)] {
            check_dense(&mut rng, Dense { fan_in, units }, rows, 1, fused);
        }
    });
}

#[test]
fn threads_do_not_change_a_products_bits() {
    Width::each(|width, fused| {
        for (rows, threads) in
            [(50, 2), (77, 3), (33, 8)].into_iter().filter(|_| matches!(width, Width::Native))
        {
            check_dense(&mut Rng::with_seed(4), Dense { fan_in: 700, units: 101 }, rows, threads, fused);
        }
    });
}

#[test]
fn relu_lets_a_nan_through() {
    let (layer, mut output) = (Dense { fan_in: 1, units: 1 }, [0.0]);
    layer.forward(&[&[1.0, 0.0]], &[f32::NAN], true, &mut output, &mut Team::alone(Dense::scratch(1)));
    assert!(output[0].is_nan());
}

/// Gives the output and the two gradients.
fn check_convolution(rng: &mut Rng, layer: Convolution, rows: usize, threads: usize) -> [Vec<f32>; 3] {
    let team = &mut team(layer.scratch(), threads);
    let counts = [
        (9 * layer.image.channels + 1) * layer.units,
        rows * layer.image.values(),
        rows * layer.output().values(),
    ];
    let [parameters, input, mut delta] = counts.map(|count| values(rng, count));
    let [mut gradient, mut before, mut output] = counts.map(|count| vec![f32::NAN; count]);
    let (pages, mut winners): (Vec<_>, _) = (parameters.chunks(PAGE).collect(), vec![9; output.len()]);

    layer.forward(&pages, &input, &mut output, &mut winners, soiled(team));
    for (place, &got) in output.iter().enumerate() {
        let window =
            [0, 1, 2, 3].map(|pixel| plain::convolved(layer, &parameters, &input, place, pixel).max(0.0));
        assert_close(got, window.into_iter().fold(0.0, f64::max));
        assert_close(got, window[usize::from(winners[place])]);
        delta[place] *= 0.1 * f32::from(got > 0.0);
    }

    let mut sums = vec![f32::NAN; layer.sums()];
    layer.gradient(&input, (&delta, &winners), &mut sums, soiled(team));
    layer.arrange(&sums, &mut pages_mut(&mut gradient));
    layer.backward(&pages, (&delta, &winners), &input, &mut before, soiled(team));
    let expected = plain::convolution_slopes(layer, &parameters, &input, &delta, &winners);
    gradient
        .iter()
        .chain(&before)
        .zip(expected.concat())
        .for_each(|(got, expected)| assert_close(*got, expected));
    [output, gradient, before]
}

#[test]
fn every_vector_width_gives_the_plain_convolution_and_the_same_bits() {
    let mut first = [None, None];
    Width::each(|width, fused| {
        let mut rng = Rng::with_seed(5);
        let case = |case: usize| {
            let image = Shape { height: rng.usize(2..8), width: rng.usize(2..8), channels: 1 + case % 40 };
            let (layer, rows) = (Convolution { image, units: rng.usize(1..80) }, rng.usize(0..3));
            check_convolution(&mut rng, layer, rows, 1)
        };
        let results: Vec<_> = (0..80).map(case).collect();
        assert!(*first[usize::from(fused)].get_or_insert_with(|| results.clone()) == results, "{width:?}");
    });
}

#[test]
fn threads_do_not_change_a_convolutions_bits() {
    let layer = Convolution { image: Shape { height: 14, width: 12, channels: 32 }, units: 61 };
    let [alone, two, five] =
        [1, 2, 5].map(|threads| check_convolution(&mut Rng::with_seed(6), layer, 7, threads));
    assert!(alone == two && alone == five);
}
