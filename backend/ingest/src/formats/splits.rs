//! Finds the splits of a folder or a zip, by the names of its subfolders or files, and keeps one of them.

use std::collections::BTreeSet;

use shoal_protocol::DatasetSplit::{self, Test, Train, Validation};

use super::{images, split_names::of_name};
use crate::{Purpose, Request, file_set::FileEntry};

/// Why no split can be chosen.
#[derive(Debug, thiserror::Error)]
pub enum SplitError {
    #[error("`split` is given, but it has no subfolders or files named train, validation or test")]
    NoSplits,
    #[error("it has no {wanted} split; give `split` as one of: {}", join_names(.available.iter().copied()))]
    Absent { wanted: DatasetSplit, available: BTreeSet<DatasetSplit> },
    #[error(
        "it has no {wanted} split with classes; give `split` as one of: {}",
        join_names(.available.iter().copied())
    )]
    Unlabelled { wanted: DatasetSplit, available: BTreeSet<DatasetSplit> },
}

/// Each entry's split, if it is in one.
type Assignment = Vec<Option<DatasetSplit>>;

/// The result of choosing a split.
#[derive(Default)]
pub struct SplitChoice {
    /// The split that is read, or `None` if the files are in no splits.
    pub split: Option<DatasetSplit>,
    /// The other splits that have targets.
    pub others: Vec<DatasetSplit>,
    pub warnings: Vec<String>,
}

fn present(assignment: &Assignment) -> BTreeSet<DatasetSplit> {
    assignment.iter().flatten().copied().collect()
}

/// Assigns a split to each name. With `must_match`, it returns `None` unless the names differ only in their
/// splits, so that the classes "toy train" and "test tube" are not taken for splits.
fn assign<'a>(names: impl Iterator<Item = Option<&'a str>>, must_match: bool) -> Option<Assignment> {
    let mut first_rest: Option<Vec<String>> = None;
    let mut previous = (None, None);
    let mut assignment = Vec::new();
    for name in names {
        if name != previous.0 {
            let named = name.and_then(of_name);
            if must_match
                && let Some((_, rest)) = &named
                && first_rest.get_or_insert_with(|| rest.clone()) != rest
            {
                return None;
            }
            previous = (name, named.map(|(split, _)| split));
        }
        assignment.push(previous.1);
    }
    Some(assignment)
}

fn file_name(entry: &FileEntry) -> Option<&str> {
    entry.path.rsplit('/').next()
}

fn depths(entries: &[FileEntry]) -> std::ops::Range<usize> {
    0..entries.iter().map(|entry| entry.folders().count()).max().unwrap_or(0)
}

/// Assigns splits to the parts of a table, by the first level of folders or file names that tells them apart.
fn assign_tables(entries: &[FileEntry]) -> Option<Assignment> {
    let by_folder =
        depths(entries).map(|depth| entries.iter().map(|entry| entry.folders().nth(depth)).collect());
    let levels: Vec<Vec<Option<&str>>> = by_folder.chain([entries.iter().map(file_name).collect()]).collect();
    let assignments =
        || levels.iter().filter_map(|names| Some((names, assign(names.iter().copied(), false)?)));
    let named =
        assignments().map(|(_, assignment)| assignment).find(|assignment| present(assignment).len() > 1);
    // A partition such as `group=test` is a value of a column.
    let beside_unnamed = || {
        let (_, assignment) = assignments().find(|(names, assignment)| {
            matches!(present(assignment).first(), Some(Validation | Test))
                && assignment.contains(&None)
                && !names.iter().flatten().any(|name| name.contains('='))
        })?;
        Some(assignment)
    };
    let mut assignment = named.or_else(beside_unnamed)?;
    if !assignment.contains(&Some(Train)) {
        assignment.iter_mut().for_each(|split| *split = split.or(Some(Train)));
    }
    Some(assignment)
}

/// Assigns splits to images. A class may well be named "train" or "valid", so one such folder among others is
/// not enough.
fn assign_images(entries: &[FileEntry]) -> Option<Assignment> {
    let by_folder = |depth: usize| {
        let assignment = assign(entries.iter().map(|entry| entry.folders().nth(depth)), true)?;
        let splits = present(&assignment);
        let has_subfolder = |entry: &FileEntry| entry.folders().nth(depth + 1).is_some();
        let pairs = || entries.iter().zip(&assignment);
        let others: BTreeSet<_> = pairs()
            .filter(|(_, split)| split.is_none())
            .map(|(entry, _)| entry.folders().nth(depth))
            .collect();
        let are_splits = match (splits.len(), splits.contains(&Train)) {
            (2.., has_train) => has_train || others.is_empty(),
            (1, true) => {
                others.len() == 1 && pairs().all(|(entry, split)| has_subfolder(entry) == split.is_some())
            }
            _ => false,
        };
        are_splits.then_some(assignment)
    };
    depths(entries).find_map(by_folder).or_else(|| {
        of_name(file_name(&entries[0])?)?;
        let assignment = assign(entries.iter().map(file_name), false)?;
        (!assignment.contains(&None) && present(&assignment).len() > 1).then_some(assignment)
    })
}

fn join_names(splits: impl IntoIterator<Item = DatasetSplit>) -> String {
    splits.into_iter().map(|split| split.to_string()).collect::<Vec<_>>().join(", ")
}

/// Keeps the entries of the split that `split` names, or else of the one that suits the request's purpose.
pub fn keep_one(
    entries: &mut Vec<FileEntry>,
    are_images: bool,
    request: &Request,
) -> Result<SplitChoice, SplitError> {
    let Some(assignment) = (if are_images { assign_images(entries) } else { assign_tables(entries) }) else {
        return if request.options.split.is_some() {
            Err(SplitError::NoSplits)
        } else {
            Ok(SplitChoice::default())
        };
    };
    let splits = present(&assignment);
    let is_labelled = |split: &DatasetSplit| {
        let own = entries
            .iter()
            .zip(&assignment)
            .filter(|(_, assigned)| **assigned == Some(*split))
            .map(|(entry, _)| entry);
        !are_images || images::have_classes(own, Some(*split))
    };
    let labelled: BTreeSet<DatasetSplit> = splits.iter().copied().filter(is_labelled).collect();
    let (preferred, usable): (&[DatasetSplit], _) = match (&request.options.split, &request.purpose) {
        (Some(split), _) => (std::slice::from_ref(split), &splits),
        (None, Purpose::Training | Purpose::Upload) => (&[Train], &splits),
        (None, Purpose::Evaluation(_)) => (&[Test, Validation], &labelled),
        (None, Purpose::Validation(_)) => (&[Validation, Test], &labelled),
        (None, Purpose::Prediction { .. }) => (&[Test, Validation], &splits),
    };
    let split = preferred.iter().copied().find(|split| usable.contains(split)).ok_or_else(|| {
        let wanted = preferred[0];
        let available = usable.clone();
        if splits == *usable {
            SplitError::Absent { wanted, available }
        } else {
            SplitError::Unlabelled { wanted, available }
        }
    })?;

    let mut warnings = Vec::new();
    if splits.len() > 1 {
        let others = join_names(splits.iter().copied().filter(|other| *other != split));
        warnings.push(format!("only its {split} split was read (see `split`); it also has: {others}"));
    }
    if let Some(first) = assignment.iter().position(Option::is_none) {
        let count = assignment.iter().filter(|split| split.is_none()).count();
        warnings.push(format!(
            "files that are in no split, such as {:?}, were skipped: {count}",
            entries[first].path
        ));
    }
    let mut assignment = assignment.into_iter();
    entries.retain(|_| assignment.next() == Some(Some(split)));
    Ok(SplitChoice {
        split: Some(split),
        others: labelled.into_iter().filter(|other| *other != split).collect(),
        warnings,
    })
}
