//! Recognizes the words by which a folder, a file or an array names its split.

use shoal_protocol::DatasetSplit::{self, Test, Train, Validation};

use crate::table::names;

/// Words that do not set one split's folder apart from another's.
const FILLER_WORDS: [&str; 9] =
    ["set", "data", "dataset", "image", "images", "img", "imgs", "split", "files"];

/// Returns the split that a word in lower case names, such as `val` or `trainset2`.
pub fn of_word(word: &str) -> Option<DatasetSplit> {
    let word = word.trim_end_matches(|character: char| character.is_ascii_digit());
    match ["dataset", "data", "set"].iter().find_map(|end| word.strip_suffix(end)).unwrap_or(word) {
        "train" | "training" => Some(Train),
        "val" | "valid" | "validation" | "dev" | "eval" => Some(Validation),
        "test" | "testing" | "holdout" => Some(Test),
        _ => None,
    }
}

/// Returns the last split that a name has a word for, and the name's other words.
pub fn of_name(name: &str) -> Option<(DatasetSplit, Vec<String>)> {
    let mut words = names::words(name);
    let index = words.iter().rposition(|word| of_word(word).is_some())?;
    let split = of_word(&words.remove(index))?;
    words.retain(|word| !FILLER_WORDS.contains(&word.as_str()));
    Some((split, words))
}
