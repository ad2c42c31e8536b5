//! Decides what a folder or a zip holds: images, arrays, or the parts of a table.

use shoal_protocol::Format;

use super::{context::ReadContext, images, npz, parts, splits};
use crate::{
    Error,
    file_set::{FileEntry, FileSet},
    table::{InputTable, names},
};

/// A group of formats whose files are read together. The files of every other family are skipped.
#[derive(Clone, Copy, PartialEq)]
enum FileFamily {
    Images,
    Parquet,
    Arrow,
    Arrays,
    Tables,
}

impl FileFamily {
    /// Every family. Of two with as many files, the later one is read.
    const ALL: [Self; 5] = [Self::Tables, Self::Arrays, Self::Images, Self::Arrow, Self::Parquet];

    fn of(format: Format) -> Self {
        match format {
            Format::Images => Self::Images,
            Format::Parquet => Self::Parquet,
            Format::Arrow => Self::Arrow,
            Format::Npy | Format::Npz => Self::Arrays,
            Format::Csv | Format::Tsv | Format::Jsonl | Format::Xlsx | Format::Libsvm | Format::Idx => {
                Self::Tables
            }
        }
    }

    /// Returns whether a file's name puts it in this family.
    fn has(self, entry: &FileEntry) -> bool {
        let (stem, extension) = entry.stem_and_extension();
        let matches_name = match self {
            Self::Images => return images::is_image(entry),
            Self::Parquet => entry.has_extension(&["parquet", "parq", "pq"]),
            // Hugging Face's `datasets` keeps what it computed beside the data.
            Self::Arrow => {
                entry.has_extension(&["arrow", "arrows", "feather", "ipc"]) && !stem.starts_with("cache-")
            }
            Self::Arrays => entry.has_extension(&["npy", "npz"]),
            Self::Tables => {
                entry.has_extension(&["csv", "tsv", "jsonl", "ndjson", "xlsx", "xlsm", "part"])
                    || (stem.starts_with("part-") && ["", "json", "txt"].contains(&extension))
            }
        };
        // Kaggle's sample submission has some of the table's columns, but made-up values.
        matches_name && !is_writer_metadata(entry) && names::words(stem) != ["sample", "submission"]
    }

    fn name(self) -> &'static str {
        match self {
            Self::Images => "PNG or JPEG",
            Self::Parquet => "Parquet parts",
            Self::Arrow => "Arrow parts",
            Self::Arrays => "NumPy arrays",
            Self::Tables => "parts of the table",
        }
    }
}

/// Returns whether a file is one that writers put beside the data, such as `_SUCCESS`, `_metadata` or a checksum.
fn is_writer_metadata(entry: &FileEntry) -> bool {
    entry.path.ends_with(".crc")
        || entry.path.split('/').any(|name| name.starts_with('_') && !name.contains('='))
}

/// Names the kind of a Delta, Hudi or Iceberg table. Such a table keeps the files of its earlier versions, and
/// only its log says which rows are current.
fn versioned_table(file_set: &FileSet) -> Option<&'static str> {
    let is_iceberg = |entry: &FileEntry| {
        entry.folders().last() == Some("metadata")
            && entry.path.trim_end_matches(".gz").ends_with(".metadata.json")
    };
    if file_set.entries.iter().flat_map(FileEntry::folders).any(|name| name == "_delta_log") {
        Some("a Delta")
    } else if file_set.hidden.iter().flat_map(|path| path.split('/')).any(|name| name == ".hoodie") {
        Some("a Hudi")
    } else {
        file_set.entries.iter().any(is_iceberg).then_some("an Iceberg")
    }
}

/// Returns the family of `format`, or else the one with the most files. It is `None` if no file's name tells
/// its format.
fn family(file_set: &FileSet, format: Option<Format>) -> Option<FileFamily> {
    let count = |family: &FileFamily| file_set.entries.iter().filter(|entry| family.has(entry)).count();
    let most_common = || {
        let has_typed_parts = count(&FileFamily::Parquet) + count(&FileFamily::Arrow) > 0;
        FileFamily::ALL
            .into_iter()
            .filter(|family| *family != FileFamily::Tables || !has_typed_parts)
            .max_by_key(count)
    };
    format
        .map(FileFamily::of)
        .or_else(most_common)
        .filter(|family| *family == FileFamily::Images || count(family) > 0)
}

/// Removes the files that are not wanted, and returns a warning if any of them was not a writer's metadata.
fn retain_files(file_set: &mut FileSet, what: &str, is_wanted: impl Fn(&FileEntry) -> bool) -> Vec<String> {
    let skipped = file_set
        .entries
        .extract_if(.., |entry| !is_wanted(entry))
        .filter(|entry| !is_writer_metadata(entry))
        .count();
    Vec::from_iter((skipped > 0).then(|| format!("files that are not {what} were skipped: {skipped}")))
}

/// Opens one split of a folder or a zip as a table.
pub fn open(mut file_set: FileSet, context: ReadContext) -> Result<InputTable, Error> {
    if let Some(kind) = versioned_table(&file_set) {
        let problem =
            format!("this is {kind} table, whose parts include deleted rows; export it as plain Parquet");
        return Err(file_set.source.error(problem));
    }
    let format = context.request.options.format;
    let most_common = family(&file_set, format);
    let are_images = most_common == Some(FileFamily::Images);
    // One split may be in CSV and another in Parquet, so the split is chosen among the tables of all families.
    let is_table = |entry: &FileEntry| {
        FileFamily::ALL.iter().any(|family| *family != FileFamily::Images && family.has(entry))
    };
    let mut warnings = match most_common {
        Some(family) if are_images || format.is_some() => {
            retain_files(&mut file_set, family.name(), |entry| family.has(entry))
        }
        Some(family) => retain_files(&mut file_set, family.name(), is_table),
        None => retain_files(&mut file_set, "tables", |entry| !is_writer_metadata(entry)),
    };
    if are_images && !file_set.hidden.is_empty() {
        warnings.insert(0, format!("hidden files were skipped: {}", file_set.hidden.len()));
    }
    if file_set.entries.is_empty() {
        return Err(file_set.source.error(if are_images {
            "it holds no PNG or JPEG files"
        } else {
            "it holds no files"
        }));
    }
    let choice = splits::keep_one(&mut file_set.entries, are_images, context.request)
        .map_err(|problem| file_set.source.error(problem))?;
    warnings.extend(choice.warnings);
    let family = family(&file_set, format);
    if let Some(family) = family {
        warnings.extend(retain_files(&mut file_set, family.name(), |entry| family.has(entry)));
    }

    let mut table = match (family, &file_set.entries[..]) {
        (Some(FileFamily::Images), _) => images::open(file_set, choice.split, context)?,
        (Some(FileFamily::Arrays), all) if all.iter().all(|entry| entry.has_extension(&["npy"])) => {
            npz::open(&file_set, context)?
        }
        (None | Some(FileFamily::Arrays), [one, other, ..]) if family.is_some() || format.is_none() => {
            return Err(file_set.source.error(format!(
                "it holds {} files, such as {:?} and {:?}, whose names are not those of images or of a table's parts; \
                 send one table alone, or give the parts' `format`",
                file_set.entries.len(),
                one.path,
                other.path
            )));
        }
        _ => parts::open(file_set, context)?,
    };
    table.warnings.splice(..0, warnings);
    table.reading.split = choice.split;
    table.other_splits = choice.others;
    Ok(table)
}
