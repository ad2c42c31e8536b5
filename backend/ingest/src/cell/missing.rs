//! The words that stand for a missing value.

use super::number;

const USUAL: [&str; 12] =
    ["na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "?", "#n/a", "#na", "<na>", "\\n"];

pub struct Missing {
    /// In place of the usual words.
    words: Option<Vec<String>>,
    /// Those of the words that are numbers, so that -999 also stands for -999.0.
    numbers: Vec<f64>,
}

impl Missing {
    pub fn new(words: Option<&[String]>) -> Self {
        let plain = |word: &String| Some(number::plain(word.as_bytes())?.0);
        Self {
            words: words.map(<[_]>::to_vec),
            numbers: words.into_iter().flatten().filter_map(plain).collect(),
        }
    }

    pub fn has_number(&self, number: f64) -> bool {
        self.numbers.contains(&number)
    }

    pub fn has(&self, text: &str, in_target: bool) -> bool {
        text.is_empty()
            || match &self.words {
                Some(words) => {
                    let number = || number::plain(text.replacen(',', ".", 1).as_bytes());
                    words.iter().any(|word| word == text)
                        || (!self.numbers.is_empty()
                            && number().is_some_and(|(value, _)| self.has_number(value)))
                }
                // "None" is a common class, and rows without a target are dropped.
                None => {
                    USUAL.iter().any(|word| word.eq_ignore_ascii_case(text)) || (text == "None" && !in_target)
                }
            }
    }
}
