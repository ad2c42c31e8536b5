//! Decides which spellings are the same category or class, such as 1 and 1.0.

use shoal_protocol::ReadingVersion;

use crate::cell::number;

/// Returns the name that a category is stored under. `convention` resolves an ambiguous number such as 1.000.
pub fn canonical(text: &str, convention: Option<usize>, version: ReadingVersion) -> String {
    if let Some(truth) = ["false", "true"].into_iter().find(|truth| truth.eq_ignore_ascii_case(text)) {
        return truth.to_owned();
    }
    let merged =
        if version == ReadingVersion::FIRST { shortest_form(text, convention) } else { whole_number(text) };
    merged.unwrap_or_else(|| text.to_owned())
}

/// Normalizes a whole number, which programs save as 1, 1.0, +1 or 1.0e+00. Any other spelling, such as 01 or
/// 1.00, may be a code, and gives `None`.
fn whole_number(text: &str) -> Option<String> {
    if text.contains("e+") {
        return shortest_form(text, None).filter(|value| !value.contains('.'));
    }
    let signed = text.strip_suffix(".0").or_else(|| text.strip_suffix(",0")).unwrap_or(text);
    let digits = signed.strip_prefix(['+', '-']).unwrap_or(signed);
    let is_whole = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    (is_whole && !number::is_zero_padded(digits.as_bytes())).then(|| match digits {
        "0" => digits.to_owned(),
        _ => signed.trim_start_matches('+').to_owned(),
    })
}

/// Returns the shortest spelling of a number's value.
fn shortest_form(text: &str, convention: Option<usize>) -> Option<String> {
    // 12E3 is a code, and 1e+05 is a number.
    let digits = ["e+", "e-", "E+", "E-"]
        .iter()
        .find_map(|exponent| text.split_once(exponent))
        .map_or(text, |parts| parts.0);
    if digits.len() > 24
        || !digits.bytes().all(|byte| b"0123456789+-.,".contains(&byte))
        || text.ends_with('-')
    {
        return None;
    }
    let candidates = number::parse(text)?.candidates;
    let value = match candidates {
        [Some(one), Some(other)] if one != other => candidates[convention?],
        [one, other] if digits.matches('.').count() < 2 => one.or(other),
        _ => None,
    };
    value.filter(|value| value.abs() < 1e15).map(|value| (value + 0.0).to_string())
}
