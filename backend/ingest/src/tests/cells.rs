//! Tests of the parsers of single cells.

use fastrand::Rng;

use crate::{
    cell::{date, number},
    spreadsheet_safe,
};

#[test]
fn the_fast_parser_agrees_with_the_full_one_and_with_std() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..30_000 {
        let text: String = (0..rng.usize(..19))
            .map(|_| char::from(*rng.choice(b"00112233445566778899..-e").unwrap()))
            .collect();
        let expected = text.parse::<f64>().ok().filter(|value| (*value as f32).is_finite());
        let fast = number::parse_plain(text.as_bytes());
        assert_eq!(fast.map(|(value, _)| value), expected, "{text}");
        if let Some((value, dot)) = fast {
            let [point, comma] = number::parse(&text).unwrap().candidates;
            assert_eq!((point, comma.is_some()), (Some(value), dot != number::DotUsage::Decimal), "{text}");
        }
    }
}

#[test]
fn a_number_has_a_candidate_for_each_decimal_separator_that_fits() {
    let cases = [
        ("1,234", [Some(1234.0), Some(1.234)]),
        ("0,234", [None, Some(0.234)]),
        ("1.234,5", [None, Some(1234.5)]),
        ("12,34,567.5", [Some(1_234_567.5), None]),
        ("1\u{a0}234,5 €", [None, Some(1234.5)]),
        ("-$1,200.50", [Some(-1200.5), None]),
        ("(3)", [Some(-3.0); 2]),
        ("−1,5E+02", [None, Some(-150.0)]),
        ("12.3%", [Some(0.123), None]),
    ];
    for (text, candidates) in cases {
        assert_eq!(number::parse(text).unwrap().candidates, candidates, "{text}");
    }
    for text in ["", ".", ",", "-", "$", "1,2,3", "1 2", "1.2.3", "$5%", "--1", "0x10", "1e", "nan", "12 kg"]
    {
        assert_eq!(number::parse(text), None, "{text}");
    }
}

#[test]
fn a_date_reads_back_from_every_usual_form() {
    let mut rng = Rng::with_seed(3);
    let days =
        ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%d.%m.%y", "%-m/%-d/%Y", "%-d %b %Y", "%B %-d, %Y", "%d-%b-%y"];
    let times = [
        ("", 0),
        (" %H:%M", 0),
        ("T%H:%M:%SZ", 0),
        (" %-I:%M %p", 0),
        (" %H:%M:%S.000+05:30", 19_800),
        (" %H:%M:%S UTC", 0),
    ];
    for _ in 0..3000 {
        let day = rng.choice(days).unwrap();
        let (time, offset) = rng.choice(times).unwrap();
        let seconds = rng.i64(..30_000).rem_euclid(30_000) * 86_400
            + if time.is_empty() { 0 } else { rng.i64(0..1440) * 60 };
        let instant = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::from_second(seconds).unwrap());
        let text = instant.strftime(&format!("{day}{time}")).to_string();
        let read = date::parse(&text).unwrap_or_else(|| panic!("{text}"));
        assert_eq!(
            read.candidates[date::order_of(day).filter(|_| !day.contains('b')).unwrap_or(0)],
            Some((seconds - offset) as f64),
            "{text}"
        );
    }
    assert_eq!(date::parse("10:30:00").unwrap().candidates, [Some(37_800.0); 2]);
    for text in ["2024-13-01", "31/31/2024", "1.2.10", "2024-01-01 noon", "Marching", "10:61:00", "1234-5"] {
        assert_eq!(date::parse(text), None, "{text}");
    }
}

#[test]
fn a_formula_stays_text_and_a_number_stays_a_number() {
    for text in ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =x", "\tx", "-inf"] {
        assert_eq!(spreadsheet_safe(text), format!("'{text}"));
    }
    for text in ["-1", "+3.5", "-1e-3", "cat", "a=b", ""] {
        assert_eq!(spreadsheet_safe(text), text);
    }
}
