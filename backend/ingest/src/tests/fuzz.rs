//! Damages a file of each format at random. It must be read or refused, without a panic.

use std::{
    env,
    panic::{AssertUnwindSafe, catch_unwind},
    time::{Duration, Instant},
};

use fastrand::Rng;

use super::{files::one_of_each, *};

const PIECES: [&[u8]; 24] = [
    b",",
    b";",
    b"\t",
    b" ",
    b"\"",
    b"\n",
    b"\r",
    b"#",
    b":",
    b".",
    b"-",
    b"/",
    b"%",
    b"0",
    b"NA",
    b"inf",
    b"1e99",
    b"99999999999999999999",
    b"sep=",
    b"\xff\xff\xff\x7f",
    b"\x00",
    b"\xff\xfe",
    b"\xe2\x82\xac",
    b"2024-01-",
];
const OPTIONS: [&str; 16] = [
    "header=true",
    "header=false",
    "skip_rows=1",
    "delimiter=space",
    "delimiter=;",
    "decimal=,",
    "target=1",
    "ignore=1",
    "task=regression",
    "task=classification",
    "shape=1x2",
    "na=0",
    "date_format=%Y%m%d",
    "categorical=2",
    "format=csv",
    "format=libsvm",
];

fn damage(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..=bytes.len());
    let end = (at + rng.usize(1..24)).min(bytes.len());
    match rng.u8(..12) {
        0 => bytes.truncate(at),
        1 => drop(bytes.drain(at..end)),
        2 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
        3 | 4 => drop(bytes.splice(at..at, rng.choice(PIECES).unwrap().to_vec())),
        5..=7 => bytes[at..].iter_mut().zip(rng.choice(PIECES).unwrap()).for_each(|(byte, new)| *byte = *new),
        _ => bytes[at..].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
    }
}

/// Returns the number of cases that were tried, and the number that were read without an error.
fn fuzz(seed: u64, format: Option<&str>, mut should_continue: impl FnMut(u64) -> bool) -> (u64, u64) {
    let cases = one_of_each().into_iter().filter(|(name, _)| format.is_none_or(|format| format == *name));
    let cases: Vec<(Converted, Case)> = cases.map(|(_, case)| (case.read(), case)).collect();
    assert!(!cases.is_empty(), "there is no format {format:?}");
    let mut rng = Rng::with_seed(seed);
    let mut tried = 0;
    let mut read = 0;
    while should_continue(tried) {
        let mut case = Case { max_read_bytes: 1 << 20, ..rng.choice(&cases).unwrap().1.clone() };
        for _ in 0..rng.usize(1..4) {
            match (rng.choice(&mut case.folder), &mut case.labels) {
                (Some((_, bytes)), _) => damage(bytes, &mut rng),
                (_, Some(labels)) if rng.bool() => damage(labels, &mut rng),
                _ => damage(&mut case.file, &mut rng),
            }
        }
        let trained = &rng.choice(&cases).unwrap().0;
        let case = match rng.u8(..8) {
            0 => case.evaluate(trained),
            1 => case.predict(trained, &["1"]),
            2 | 3 => case.with(rng.choice(OPTIONS).unwrap()).upload(),
            _ => case,
        };
        let Ok(outcome) = catch_unwind(AssertUnwindSafe(|| case.outcome())) else {
            panic!(
                "seed {seed}, case {tried}: {:?} with {:?}",
                case.file.escape_ascii().to_string(),
                case.options
            );
        };
        tried += 1;
        read += u64::from(outcome.is_ok());
    }
    (tried, read)
}

#[test]
fn damaged_files_are_read_or_refused() {
    let (tried, read) = fuzz(1, None, |tried| tried < 1500);
    assert!((tried / 20..tried / 2).contains(&read), "{read} were read");
}

#[test]
#[ignore = "runs for FUZZ_SECONDS, on the files of FUZZ_FORMAT or of every format"]
fn fuzz_for_a_while() {
    let number = |name| env::var(name).ok().map(|text| text.parse().expect("a whole number"));
    let end = Instant::now() + Duration::from_secs(number("FUZZ_SECONDS").unwrap_or(60));
    let seed = number("FUZZ_SEED").unwrap_or_else(|| fastrand::u64(..));
    println!("seed {seed}");
    let (tried, read) = fuzz(seed, env::var("FUZZ_FORMAT").ok().as_deref(), |_| Instant::now() < end);
    println!("{tried} files were tried, and {read} were read");
}
