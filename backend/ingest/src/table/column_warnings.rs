//! Finds the columns that are of no use to a model, and those that may not hold what the user thinks.

use std::collections::HashMap;

use icu_normalizer::ComposingNormalizerBorrowed;
use shoal_dataset::CellKind;

use super::{
    column::ColumnEncoder,
    infer::{FEW_CLASSES, are_codes},
    names,
    sentinels::Sentinel,
};
use crate::cell::{number, quoted};

/// A column with up to this many distinct words holds categories, however few its rows.
const FEW_WORDS: usize = 10;
/// A column whose distinct values are longer than this on average holds free text.
const LONG_TEXT_BYTES: usize = 80;

/// Returns whether every value is a number followed by a unit, as "12 kg" is.
fn have_units(values: &[String]) -> bool {
    values.iter().all(|value| {
        let bare = value.trim_end_matches(|end: char| !end.is_ascii_digit());
        bare.len() < value.len() && number::parse(bare).is_some()
    })
}

/// Returns why an inferred column would teach a model nothing, if that is so.
pub fn reason_to_ignore(column: &ColumnEncoder, name: &str, kind: &CellKind) -> Option<&'static str> {
    const CONSTANT: &str = "it has the same value in every row";
    const ID: &str = "it looks like an id (`categorical` or `numeric` keeps it)";
    let present = column.cell_stats.present as usize;
    match kind {
        _ if present == 0 => Some("it has no values"),
        CellKind::Unused => Some("it has too many different values, as an id or free text does"),
        CellKind::Category { dictionary } => {
            let count = dictionary.len();
            let spaces: usize = dictionary.iter().map(|value| value.matches(' ').count()).sum();
            let long = dictionary.iter().map(String::len).sum::<usize>() > LONG_TEXT_BYTES * count;
            let is_sentence =
                |value: &&String| value.ends_with(['.', '!', '?']) && value.matches(' ').count() > 2;
            let sentences = dictionary.iter().filter(is_sentence).count();
            if (count > FEW_WORDS && (2 * count > present || long))
                || (sentences > 5 && 2 * sentences > count)
            {
                Some(if have_units(dictionary) {
                    "its numbers come with a unit; remove the unit to use them"
                } else if spaces >= count {
                    "it looks like free text (`categorical` keeps it)"
                } else {
                    ID
                })
            } else if count > 2 && count == present && names::suggests_id(name) {
                Some(ID)
            } else {
                (count == 1 && column.missing == 0).then_some(CONSTANT)
            }
        }
        _ if column.number_stats.is_constant() && column.missing == 0 => Some(CONSTANT),
        CellKind::Number | CellKind::Double if column.number_stats.counts_rows() => {
            Some("it counts the rows (`numeric` keeps it)")
        }
        CellKind::Number | CellKind::Double if column.number_stats.is_id() => Some(ID),
        _ => None,
    }
}

/// Maps words to one form if they differ only in their case, a final full stop, or how Unicode composes them.
fn fold(word: &str) -> String {
    ComposingNormalizerBorrowed::new_nfkc().normalize(word.trim_end_matches('.')).to_lowercase()
}

/// Returns a warning if a column that is used may not hold what the user thinks.
pub fn warning_for(column: &ColumnEncoder, name: &str, kind: &CellKind) -> Option<String> {
    let cell_stats = &column.cell_stats;
    let CellKind::Category { dictionary } = kind else {
        if *kind != CellKind::Date
            && let Some(sentinel) = column.number_stats.sentinels(cell_stats.present).first()
        {
            let Sentinel { value, rows } = sentinel;
            return Some(format!(
                "{rows} of its rows have {value}, which is far from its other values; if that means \"missing\", give `--na {value}`"
            ));
        }
        let (_, cell) = cell_stats.units.first().filter(|(unit, _)| *unit == '%')?;
        return Some(format!("percentages such as {} are read as fractions of 1", quoted(&cell.text)));
    };
    let count = dictionary.len();
    let mut folded = HashMap::new();
    let is_total =
        |value: &&String| ["total", "totals", "grand total"].contains(&value.to_lowercase().as_str());
    if let Some(total) = dictionary.iter().find(is_total) {
        Some(format!("it has the value {}; if that row adds up the others, remove it", quoted(total)))
    } else if let Some(duplicates) =
        dictionary.iter().find_map(|value| Some([folded.insert(fold(value), value)?, value]))
    {
        let what = if column.is_target { "classes" } else { "categories" };
        Some(format!("{} and {} are different {what}", quoted(duplicates[0]), quoted(duplicates[1])))
    } else if !column.is_inferred {
        None
    } else if cell_stats.numbers.count > 0
        && let Some(word) = &cell_stats.not_number
    {
        Some(format!(
            "it mixes numbers with words such as {}, and is read as categories; see `na`",
            quoted(&word.text)
        ))
    } else if are_codes(cell_stats)
        && !column.is_target
        && let Some(cell) = &cell_stats.zero_padded
    {
        Some(format!(
            "numbers such as {} start with a zero, and are read as categories; see `numeric`",
            quoted(&cell.text)
        ))
    } else if column.is_target && count > 2 && cell_stats.not_number.is_none() {
        (count > FEW_CLASSES || !names::suggests_classes(name)).then(|| {
            format!("its {count} whole numbers were taken for classes; if they are a quantity, set `task` to regression")
        })
    } else if column.is_target && count > 2 && 2 * count as u64 > cell_stats.present {
        Some(format!("{} rows have {count} classes; check that `target` is not an id", cell_stats.present))
    } else {
        (count > FEW_WORDS && have_units(dictionary)).then(|| {
            format!(
                "values such as {} are read as categories; if they are numbers, remove the unit",
                quoted(&dictionary[0])
            )
        })
    }
}
