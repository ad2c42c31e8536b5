//! Parses numbers, both as programs write them and as spreadsheets show them.

use super::Candidates;

// The two conventions for the decimal separator, as indices into `Candidates`.
pub const POINT: usize = 0;
pub const COMMA: usize = 1;

const CURRENCIES: [char; 8] = ['$', '€', '£', '¥', '₹', '₩', '₽', '₺'];
const GROUP_SEPARATORS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];
const POWERS_OF_TEN: [f64; 16] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

/// What the dot in a plain number can mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DotUsage {
    Absent,
    Decimal,
    /// The dot could also separate thousands, as in 1.234.
    Ambiguous,
}

/// Parses the common case quickly: digits with at most a sign, a point and an exponent, within an f32's range.
#[inline]
pub fn parse_plain(cell: &[u8]) -> Option<(f64, DotUsage)> {
    // A column's signs may be random, so a branch on them would often be mispredicted.
    let negative = *cell.first()? == b'-';
    let digits = &cell[usize::from(negative)..];
    // Fifteen digits are exact in an f64, so one division rounds correctly.
    if digits.len() > 15 {
        return parse_long(cell);
    }
    let mut whole = 0i64;
    let mut dot = None;
    for (index, byte) in digits.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => whole = whole * 10 + i64::from(digit),
            _ if *byte == b'.' && dot.is_none() => dot = Some(index),
            _ => return parse_long(cell),
        }
    }
    let value = std::hint::select_unpredictable(negative, -whole, whole) as f64;
    match dot {
        None => (!digits.is_empty()).then_some((value, DotUsage::Absent)),
        Some(index) => {
            let decimals = digits.len() - index - 1;
            let ambiguous = decimals == 3 && (1..=3).contains(&index) && digits[0] != b'0';
            (digits.len() > 1).then(|| {
                (
                    value / POWERS_OF_TEN[decimals],
                    if ambiguous { DotUsage::Ambiguous } else { DotUsage::Decimal },
                )
            })
        }
    }
}

/// Parses a plain number that has an exponent or many digits.
fn parse_long(cell: &[u8]) -> Option<(f64, DotUsage)> {
    // "+1.234" is as ambiguous as "1.234", and is left to `parse`.
    if cell.first() == Some(&b'+') {
        return None;
    }
    let value = fast_float2::parse::<f64, _>(cell).ok().filter(|value| (*value as f32).is_finite())?;
    Some((value, if cell.contains(&b'.') { DotUsage::Decimal } else { DotUsage::Absent }))
}

/// Returns whether a cell is digits with a leading zero, which a postal code may have and a quantity does not.
#[inline]
pub fn is_zero_padded(cell: &[u8]) -> bool {
    matches!(cell, [b'0', b'0'..=b'9', ..]) && cell.iter().all(u8::is_ascii_digit)
}

/// A number that was parsed from a cell.
#[derive(Debug, PartialEq)]
pub struct ParsedNumber {
    /// The value with a decimal point and with a decimal comma. Either may be infinite.
    pub candidates: Candidates,
    /// The currency sign or `%` that came with it.
    pub unit: Option<char>,
}

/// Parses a number in any usual notation. 12% is 0.12, and both (12) and 12- are -12.
pub fn parse(text: &str) -> Option<ParsedNumber> {
    let mut rest = text;
    let mut negative = None;
    let mut unit = None;
    if let Some(inner) = rest.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        rest = inner;
        negative = Some(true);
    } else if let Some(digits) = rest.strip_suffix('-') {
        rest = digits;
        negative = Some(true);
    }
    while let Some(first) = rest.chars().next() {
        match first {
            '-' | '−' | '+' if negative.is_none() => negative = Some(first != '+'),
            _ if unit.is_none() && CURRENCIES.contains(&first) => unit = Some(first),
            _ => break,
        }
        rest = rest[first.len_utf8()..].trim_start();
    }
    if ["inf", "infinity", "∞"].iter().any(|word| word.eq_ignore_ascii_case(rest)) {
        return Some(ParsedNumber { candidates: [Some(f64::INFINITY); 2], unit });
    }
    if !rest.starts_with(|first: char| first.is_ascii_digit() || first == '.' || first == ',') {
        return None;
    }
    if let Some(last) = rest.chars().next_back().filter(|last| *last == '%' || CURRENCIES.contains(last)) {
        if unit.replace(last).is_some() {
            return None;
        }
        rest = rest[..rest.len() - last.len_utf8()].trim_end();
    }
    let signed = |value: f64| if negative == Some(true) { -value } else { value };
    let candidates = [('.', ','), (',', '.')]
        .map(|separators| parse_unsigned(rest, separators, unit == Some('%')).map(signed));
    (candidates != [None; 2]).then_some(ParsedNumber { candidates, unit })
}

fn parse_unsigned(text: &str, (decimal, thousands): (char, char), percent: bool) -> Option<f64> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) if !mantissa.contains(thousands) && !percent => (mantissa, exponent),
        Some(_) => return None,
        None => (text, if percent { "-2" } else { "0" }),
    };
    let (whole, fraction) = mantissa.split_once(decimal).unwrap_or((mantissa, ""));
    if !is_digits(fraction) || !is_grouped(whole, thousands) {
        return None;
    }
    let mut normalized = [0; 400];
    let digits = whole.bytes().filter(u8::is_ascii_digit);
    let mut length = 0;
    for byte in digits.chain(*b".").chain(fraction.bytes()).chain(*b"e").chain(exponent.bytes()) {
        *normalized.get_mut(length)? = byte;
        length += 1;
    }
    fast_float2::parse(&normalized[..length]).ok()
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Returns whether the text is digits alone, or digits in groups of three. India has groups of two before the last.
fn is_grouped(whole: &str, thousands: char) -> bool {
    let Some(separator) = whole.chars().find(|character| !character.is_ascii_digit()) else { return true };
    if separator != thousands && !GROUP_SEPARATORS.contains(&separator) {
        return false;
    }
    let mut groups = whole.split(separator);
    let first = groups.next().unwrap_or_default();
    let last = groups.next_back().unwrap_or_default();
    let all_have = |size| groups.clone().all(|group| group.len() == size);
    whole.split(separator).all(is_digits)
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && last.len() == 3
        && (all_have(3) || (separator == ',' && first.len() < 3 && all_have(2)))
}
