//! Reads NumPy's `.npz`, or a folder of `.npy` files, by picking one array of rows and one of their labels.

use shoal_protocol::Format;

use super::{arrays, context::ReadContext, labels, split_names};
use crate::{
    Error,
    file_set::{FileEntry, FileSet},
    table::{InputTable, names},
};

const ROW_NAMES: [&str; 9] =
    ["x", "data", "features", "images", "image", "imgs", "inputs", "embeddings", "arr_0"];
const LABEL_NAMES: [&str; 6] = ["y", "labels", "label", "target", "targets", "arr_1"];

/// Returns an array's name without its split, so that `y_train` and `y_test` have one name.
fn name(entry: &FileEntry) -> String {
    let words = names::words(entry.stem_and_extension().0);
    words.into_iter().filter(|word| split_names::of_word(word).is_none()).collect::<Vec<_>>().join("_")
}

/// Returns whether a file has a usual name for labels, such as `y`.
pub fn has_label_name(entry: &FileEntry) -> bool {
    LABEL_NAMES.contains(&name(entry).as_str())
}

/// Returns the entry, if there is exactly one.
fn only<'a>(mut entries: impl Iterator<Item = &'a FileEntry>) -> Option<&'a FileEntry> {
    let first = entries.next()?;
    entries.next().is_none().then_some(first)
}

/// Opens the array of rows as a table, and joins the labels to it.
pub fn open<'a>(
    file_set: &FileSet,
    context @ ReadContext { request, env, .. }: ReadContext<'a>,
) -> Result<InputTable<'a>, Error> {
    let entries = || file_set.entries.iter();
    let among = |names: &[&str]| only(entries().filter(|entry| names.contains(&name(entry).as_str())));
    let target = match (&request.options.target, request.purpose.training_schema()) {
        (Some(target), None) => target.as_str(),
        _ => names::label_column(request),
    };
    let named =
        only(entries().filter(|entry| entry.stem_and_extension().0 == target || name(entry) == target));
    let may_hold_labels = file_set.entries.len() > 1 && request.labels.is_none();
    let labels = if may_hold_labels { named.or_else(|| among(&LABEL_NAMES)) } else { None };
    let others = || entries().filter(|entry| labels.is_none_or(|labels| labels.path != entry.path));

    let lacks_labels = labels.is_none() && request.labels.is_none() && request.purpose.needs_target();
    let rows = if lacks_labels && file_set.entries.len() != 1 {
        None
    } else {
        only(others()).or_else(|| only(others().filter(|entry| ROW_NAMES.contains(&name(entry).as_str()))))
    };
    let Some(rows) = rows else {
        let stems: Vec<&str> = entries().take(12).map(|entry| entry.stem_and_extension().0).collect();
        return Err(file_set.source.error(format!(
            "it does not say which of its arrays ({}) are the rows and the labels; name them X and y, or give the labels' name as `target`",
            stems.join(", ")
        )));
    };

    let format = if file_set.entries.len() == 1 { Format::Npy } else { Format::Npz };
    let reading = context.options_for(format)?;
    let has_labels = labels.is_some() || request.labels.is_some();
    let mut table = arrays::open(file_set.extract(rows, env)?, reading, has_labels, context)?;
    if let Some(labels) = labels {
        let column = if named.is_some() { target } else { names::label_column(request) };
        table = labels::join(table, file_set.extract(labels, env)?, column, context)?;
    }
    let skipped = others().count() - 1;
    if skipped > 0 {
        table.warnings.push(format!("arrays besides {} and the labels were skipped: {skipped}", rows.path));
    }
    Ok(table)
}
