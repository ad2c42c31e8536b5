//! The flags that override what is guessed about a file.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use shoal_ingest::Source;
use shoal_protocol::ReadingOptions;

/// The flags that say how a file is parsed.
#[derive(clap::Args)]
#[command(next_help_heading = "Reading options")]
pub struct FormatArgs {
    /// csv, tsv, jsonl, xlsx, parquet, arrow, libsvm, npy, npz, idx or images
    #[arg(long)]
    format: Option<String>,
    /// Whether the first row names the columns
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_missing_value = "true")]
    header: Option<String>,
    /// Lines to skip before the header or the first row
    #[arg(long, alias = "skip_rows", value_name = "N")]
    skip_rows: Option<String>,
    /// One character, `tab`, or `space` for runs of spaces
    #[arg(long)]
    delimiter: Option<String>,
    /// `.` or `,`
    #[arg(long, value_name = "MARK")]
    decimal: Option<String>,
    /// As in strftime, such as %d/%m/%Y
    #[arg(long, alias = "date_format", value_name = "FORMAT")]
    date_format: Option<String>,
    /// What stands for a missing value, in place of the usual words
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true)]
    na: Option<String>,
    /// A text file's encoding, such as windows-1252 or shift_jis [default: UTF-8]
    #[arg(long, value_name = "LABEL")]
    encoding: Option<String>,
    /// Which sheet of a workbook to read: a name, or a position from 1
    #[arg(long)]
    sheet: Option<String>,
    /// Which split of a folder or an archive to read
    #[arg(long, value_name = "train|validation|test")]
    split: Option<String>,
    /// The offset from UTC of times that state none, such as -08:00
    #[arg(long, alias = "utc_offset", value_name = "OFFSET", allow_hyphen_values = true)]
    utc_offset: Option<String>,
    /// Leave out images that cannot be read, with a warning
    #[arg(long, alias = "skip_bad_images")]
    skip_bad_images: bool,
}

/// The flags that say what a file's columns are for, and how it is parsed.
#[derive(clap::Args)]
#[command(next_help_heading = "Reading options")]
pub struct ReadingArgs {
    /// The column to predict: a name, or a position from 1 [default: the last]
    #[arg(long, value_name = "COLUMN")]
    target: Option<String>,
    /// A second file that holds the targets
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// classification or regression
    #[arg(long)]
    task: Option<String>,
    /// Columns to leave out, with commas between them
    #[arg(long, value_name = "COLUMNS")]
    ignore: Vec<String>,
    /// Columns to read as categories
    #[arg(long, value_name = "COLUMNS")]
    categorical: Vec<String>,
    /// Columns to read as numbers
    #[arg(long, value_name = "COLUMNS")]
    numeric: Vec<String>,
    /// What images are resized to, or what a row's numbers are an image of, such as 28x28 or 32x32x3
    #[arg(long)]
    shape: Option<String>,
    /// The bits that an image's values are stored in [default: 16 if any image has them]
    #[arg(long, alias = "bit_depth", value_name = "8|16")]
    bit_depth: Option<String>,
    #[command(flatten)]
    file_format: FormatArgs,
}

/// Sets each option whose flag was given. An error names the flag.
fn apply_flags<const N: usize>(
    mut options: ReadingOptions,
    flags: [(&str, Option<&String>); N],
) -> anyhow::Result<ReadingOptions> {
    for (name, text) in flags.into_iter().filter_map(|(name, text)| Some((name, text?))) {
        options
            .set(name, text)
            .map_err(|invalid| anyhow::anyhow!("--{}: {}", name.replace('_', "-"), invalid.problem))?;
    }
    Ok(options)
}

impl FormatArgs {
    pub fn options(&self) -> anyhow::Result<ReadingOptions> {
        let flags = [
            ("format", &self.format),
            ("header", &self.header),
            ("skip_rows", &self.skip_rows),
            ("delimiter", &self.delimiter),
            ("decimal", &self.decimal),
            ("date_format", &self.date_format),
            ("na", &self.na),
            ("encoding", &self.encoding),
            ("sheet", &self.sheet),
            ("split", &self.split),
            ("utc_offset", &self.utc_offset),
        ];
        let options =
            ReadingOptions { skip_bad_images: self.skip_bad_images.then_some(true), ..Default::default() };
        apply_flags(options, flags.map(|(name, text)| (name, text.as_ref())))
    }
}

impl ReadingArgs {
    pub fn options(&self) -> anyhow::Result<ReadingOptions> {
        let ignore = self.ignore.join(",");
        let categorical = self.categorical.join(",");
        let numeric = self.numeric.join(",");
        let flags = [
            ("target", self.target.as_ref()),
            ("task", self.task.as_ref()),
            ("ignore", Some(&ignore)),
            ("categorical", Some(&categorical)),
            ("numeric", Some(&numeric)),
            ("shape", self.shape.as_ref()),
            ("bit_depth", self.bit_depth.as_ref()),
        ];
        apply_flags(self.file_format.options()?, flags)
    }
}

/// Returns a file to read, which messages call by its path.
pub fn source(path: &Path) -> Source {
    Source { path: path.to_owned(), name: path.display().to_string() }
}

/// Like [`source`], but refuses a pipe. A file is read more than once, so a pipe would seem empty.
pub fn rereadable_source(path: &Path) -> anyhow::Result<Source> {
    let is_pipe =
        path == "-" || path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir());
    ensure!(!is_pipe, "{} is a pipe; save it to a file first", path.display());
    Ok(source(path))
}
