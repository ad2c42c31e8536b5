//! Finds a column by its name, names the columns of a file with no header, and reads hints in names.

use super::{Field, SkipReason};
use crate::{Request, cell::quoted, limits::MAX_TOTAL_NAME_BYTES};

/// The number of a name's characters that are split into words, each of which takes memory.
const SEARCHED_CHARS: usize = 1 << 16;
/// The number of names that an error lists.
const LISTED_NAMES: usize = 12;

/// Why a table's columns cannot be named, or why one cannot be found.
#[derive(Debug, thiserror::Error)]
pub enum NameError {
    #[error(
        "the columns' names are longer than the limit of {} MiB; check `header`",
        MAX_TOTAL_NAME_BYTES >> 20
    )]
    TooLong,
    #[error(
        "`{option}` has {}, which is neither a column's name nor a position from 1 to {columns}; {hint}",
        quoted(.wanted)
    )]
    Unknown { option: &'static str, wanted: String, columns: usize, hint: String },
    #[error(
        "it has {width} columns with no names, and the training file had {training_width} with its target; \
         give it the same columns in the same order"
    )]
    WrongWidth { width: usize, training_width: usize },
}

/// Returns the name for targets that come from a second file, a folder's name or the start of a line.
pub fn label_column(request: &Request) -> &str {
    request.purpose.training_schema().map_or("label", |training| training.target())
}

/// Fails if the names together are past the limit.
pub fn check_length<'a>(names: impl Iterator<Item = &'a str>) -> Result<(), NameError> {
    if names.map(str::len).sum::<usize>() > MAX_TOTAL_NAME_BYTES { Err(NameError::TooLong) } else { Ok(()) }
}

/// Returns the name that `wanted` is most likely a misspelling of, if any is close enough.
pub fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let folded = |name: &str| name.chars().take(100).collect::<String>().to_lowercase();
    let scored =
        names.map(|name| (strsim::normalized_damerau_levenshtein(&folded(wanted), &folded(name)), name));
    let (similarity, name) = scored.max_by(|left, right| left.0.total_cmp(&right.0))?;
    (similarity >= 0.5).then_some(name)
}

/// Suggests the name that was meant, or else lists the first names.
fn hint(wanted: &str, fields: &[Field]) -> String {
    let names = || fields.iter().map(|field| field.name.as_str());
    if let Some(name) = nearest(wanted, names()) {
        return format!("did you mean {}?", quoted(name));
    }
    let first: Vec<String> = names().take(LISTED_NAMES).map(quoted).collect();
    format!("the columns are {}{}", first.join(", "), if fields.len() > LISTED_NAMES { ", …" } else { "" })
}

/// Returns the index of the field that `option` asks for, by its name or else by its position from 1.
pub fn find(fields: &[Field], option: &'static str, wanted: &str) -> Result<usize, NameError> {
    let wanted = wanted.trim();
    let by_position = || wanted.parse::<usize>().ok()?.checked_sub(1).filter(|index| *index < fields.len());
    fields.iter().position(|field| field.name == wanted).or_else(by_position).ok_or_else(|| {
        NameError::Unknown {
            option,
            wanted: wanted.to_owned(),
            columns: fields.len(),
            hint: hint(wanted, fields),
        }
    })
}

/// Renames each column that `ignore` names by position and whose name another column has too.
pub fn rename_ignored_duplicates(fields: &mut [Field], ignore: &[String]) {
    for position in ignore.iter().filter_map(|wanted| wanted.trim().parse::<usize>().ok()) {
        let Some(name) = fields.get(position.wrapping_sub(1)).map(|field| &field.name) else { continue };
        if fields.iter().filter(|field| field.name == *name).count() > 1 {
            fields[position - 1].name = format!("{name} (column {position})");
        }
    }
}

/// Renames columns that pandas numbered from 0, so that they match by position those of a training file with no
/// header, which are numbered from 1.
pub fn renumber(fields: &mut [Field], request: &Request) -> Result<(), NameError> {
    let Some(expected) = training_names(request) else { return Ok(()) };
    let counts_from = |first: usize, names: &[&str]| {
        names.iter().zip(first..).take_while(|(name, number)| name.parse() == Ok(*number)).count()
    };
    let mut own: Vec<&mut Field> = fields.iter_mut().filter(|field| field.field_type.is_text()).collect();
    let numbered = counts_from(0, &own.iter().map(|field| field.name.as_str()).collect::<Vec<_>>());
    if numbered > 0 && counts_from(1, &expected) + 1 >= expected.len() && expected.first() == Some(&"1") {
        own.iter_mut().zip(by_position(numbered, request)?).for_each(|(field, name)| field.name = name);
    }
    Ok(())
}

/// Returns the names of the training file's named columns, if there is a training file.
pub fn training_names(request: &Request) -> Option<Vec<&str>> {
    let columns = &request.purpose.training_schema()?.columns;
    // The stored description marks an unnamed column only by its note.
    let named = columns.iter().filter(|column| column.note.as_deref() != Some(SkipReason::Unnamed.text()));
    Some(named.map(|column| column.name.as_str()).collect())
}

/// Names `width` columns that have no header: "1", "2" and so on, or the training file's names in its order.
pub fn by_position(width: usize, request: &Request) -> Result<Vec<String>, NameError> {
    let Some(mut names) = training_names(request) else {
        return Ok((1..=width).map(|position| position.to_string()).collect());
    };
    let training_width = names.len();
    if width + 1 == training_width {
        names.retain(|name| *name != label_column(request));
    }
    if names.len() != width {
        return Err(NameError::WrongWidth { width, training_width });
    }
    Ok(names.into_iter().map(str::to_owned).collect())
}

/// Splits a name into words in lower case. Both `user_id` and `userId` have two.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for character in name.chars().take(SEARCHED_CHARS) {
        if character.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(if character.is_alphanumeric() { character } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

/// Returns whether a column with this name is likely to hold ids.
pub fn suggests_id(name: &str) -> bool {
    let words = words(name);
    words.iter().any(|word| ["id", "uuid", "guid", "rowid"].contains(&word.as_str()))
        || matches!(&words[..], [only] if ["index", "idx", "key", "row"].contains(&only.as_str()))
}

/// Returns whether a target with this name is likely to hold classes.
pub fn suggests_classes(name: &str) -> bool {
    words(name).iter().any(|word| ["label", "labels", "class", "category", "digit"].contains(&word.as_str()))
}
