//! The words that stand for a missing value.

use super::number;

const DEFAULT_WORDS: [&str; 12] =
    ["na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "?", "#n/a", "#na", "<na>", "\\n"];

/// Decides which cells count as missing.
pub struct MissingValues {
    /// The words of the `na` option, which replace the default ones.
    words: Option<Vec<String>>,
    /// The words that are numbers, so that -999 also matches -999.0.
    numbers: Vec<f64>,
}

impl MissingValues {
    pub fn new(words: Option<&[String]>) -> Self {
        let plain = |word: &String| Some(number::parse_plain(word.as_bytes())?.0);
        Self {
            words: words.map(<[_]>::to_vec),
            numbers: words.into_iter().flatten().filter_map(plain).collect(),
        }
    }

    /// Returns whether this number stands for a missing value.
    pub fn contains_number(&self, number: f64) -> bool {
        self.numbers.contains(&number)
    }

    /// Returns whether a trimmed cell stands for a missing value.
    pub fn contains(&self, text: &str, in_target: bool) -> bool {
        text.is_empty()
            || match &self.words {
                Some(words) => {
                    let number = || number::parse_plain(text.replacen(',', ".", 1).as_bytes());
                    words.iter().any(|word| word == text)
                        || (!self.numbers.is_empty()
                            && number().is_some_and(|(value, _)| self.contains_number(value)))
                }
                // "None" is a common class, and rows without a target are dropped.
                None => {
                    DEFAULT_WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
                        || (text == "None" && !in_target)
                }
            }
    }
}
