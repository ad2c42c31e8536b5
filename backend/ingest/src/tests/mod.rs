//! Converts small files that the tests make, and reads back what was stored.

mod arrays;
mod cells;
mod columns;
mod files;
mod fuzz;
mod images;
mod libsvm;
mod parquet;
mod saved_variants;
mod text;
mod training_schema;

use std::{fs, path::Path};

use shoal_dataset::{CellKind, MISSING_CODE, Schema, StoredTable};
use shoal_protocol::{ColumnKind, Description, Preview, ReadingOptions};

use crate::*;

/// A conversion to run: the files, the options and the limits.
#[derive(Clone)]
struct Case {
    file: Vec<u8>,
    /// The paths and contents of a folder's files. If there are any, the folder is converted in place of `file`.
    folder: Vec<(String, Vec<u8>)>,
    labels: Option<Vec<u8>>,
    options: ReadingOptions,
    purpose: Purpose,
    max_write_bytes: u64,
    max_read_bytes: u64,
    aborted: bool,
}

/// The result of a conversion, with the stored rows read back.
#[derive(Debug)]
struct Converted {
    description: Description,
    preview: Preview,
    schema: Schema,
    /// Each row's stored cells, with `|` between them and `_` for a missing value.
    rows: Vec<String>,
    /// The CSV text of the columns that `keep` named.
    kept: String,
}

fn file(bytes: impl AsRef<[u8]>) -> Case {
    let options = ReadingOptions::default();
    let purpose = Purpose::Training;
    let file = bytes.as_ref().to_vec();
    Case {
        file,
        folder: Vec::new(),
        labels: None,
        options,
        purpose,
        max_write_bytes: 1 << 26,
        max_read_bytes: 1 << 26,
        aborted: false,
    }
}

fn folder(files: &[(&str, Vec<u8>)]) -> Case {
    Case {
        folder: files.iter().map(|(path, bytes)| ((*path).to_owned(), bytes.clone())).collect(),
        ..file("")
    }
}

/// Returns a header, followed by a line for each number below `rows`.
fn lines(header: &str, rows: usize, line: impl Fn(usize) -> String) -> String {
    (0..rows).fold(format!("{header}\n"), |text, row| text + &line(row) + "\n")
}

fn stored_rows(table: &StoredTable) -> Vec<String> {
    let row = |index| {
        let mut rest = table.row(index);
        let cells = table.schema().columns.iter().map(|column| {
            let cell = rest.split_off(..column.kind.bytes()).unwrap();
            match &column.kind {
                CellKind::Number => {
                    f32::from_le_bytes(cell.try_into().unwrap()).to_string().replace("NaN", "_")
                }
                CellKind::Double | CellKind::Date => {
                    f64::from_le_bytes(cell.try_into().unwrap()).to_string().replace("NaN", "_")
                }
                CellKind::Category { dictionary } => match u32::from_le_bytes(cell.try_into().unwrap()) {
                    MISSING_CODE => "_".to_owned(),
                    code => dictionary[code as usize].clone(),
                },
                CellKind::Pixels { .. } => format!("{cell:?}"),
                CellKind::Pixels16 { .. } => {
                    format!(
                        "{:?}",
                        cell.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect::<Vec<_>>()
                    )
                }
                CellKind::Vector { .. } => format!(
                    "{:?}",
                    cell.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect::<Vec<_>>()
                ),
                CellKind::Sparse => format!("{:?}", table.entries(cell).collect::<Vec<_>>()),
                CellKind::Unused => "unused".to_owned(),
            }
        });
        cells.collect::<Vec<_>>().join("|")
    };
    (0..table.schema().rows).map(row).collect()
}

fn write(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

impl Case {
    /// Sets options, which are given as `name=value` with spaces between them.
    fn with(mut self, options: &str) -> Self {
        for (name, value) in options.split_whitespace().map(|option| option.split_once('=').unwrap()) {
            self.options.set(name, value).unwrap();
        }
        self
    }

    fn labels(self, labels: impl AsRef<[u8]>) -> Self {
        Self { labels: Some(labels.as_ref().to_vec()), ..self }
    }

    fn upload(self) -> Self {
        Self { purpose: Purpose::Upload, ..self }
    }

    fn evaluate(self, trained: &Converted) -> Self {
        Self { purpose: Purpose::Evaluation(trained.training_schema()), ..self }
    }

    fn predict(self, trained: &Converted, keep: &[&str]) -> Self {
        let keep = keep.iter().map(|name| (*name).to_owned()).collect();
        Self {
            purpose: Purpose::Prediction {
                training: trained.training_schema(),
                keep,
                kept_path: "kept".into(),
            },
            ..self
        }
    }

    /// Runs the conversion, and checks that it leaves no temporary file.
    fn outcome(&self) -> Result<Converted, Error> {
        let home = tempfile::tempdir().unwrap();
        let path = |name: &str| home.path().join(name);
        let source = |name: &str| Source { path: path(name), name: name.to_owned() };
        self.folder.iter().for_each(|(name, bytes)| write(&path("file").join(name), bytes));
        if self.folder.is_empty() {
            write(&path("file"), &self.file);
        }
        let labels =
            self.labels.as_ref().inspect(|bytes| write(&path("labels"), bytes)).map(|_| source("labels"));
        let mut request = Request {
            file: source("file"),
            labels,
            options: self.options.clone(),
            purpose: self.purpose.clone(),
        };
        if let Purpose::Prediction { kept_path, .. } = &mut request.purpose {
            *kept_path = path("kept");
        }
        let scratch = path("scratch");
        let progress = Progress::default();
        fs::create_dir(&scratch).unwrap();
        if self.aborted {
            progress.abort();
        }
        let env = ConversionEnv {
            scratch: &scratch,
            max_write_bytes: self.max_write_bytes,
            max_read_bytes: self.max_read_bytes,
            progress: &progress,
        };
        let outcome = ingest(&request, &path("out"), &env);
        assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0, "a temporary file is left");
        let Ingested { description, preview } = outcome?;
        assert_eq!(progress.share(), 1.0);
        let table = StoredTable::open(&path("out")).unwrap();
        let kept = fs::read_to_string(path("kept")).unwrap_or_default();
        Ok(Converted {
            description,
            preview,
            schema: table.schema().clone(),
            rows: stored_rows(&table),
            kept,
        })
    }

    /// Runs a conversion that must succeed. It also checks that the options which it reports, when given back,
    /// read the file in the same way.
    #[track_caller]
    fn read(&self) -> Converted {
        let text = String::from_utf8_lossy(&self.file[..self.file.len().min(600)]);
        let read = self.outcome().unwrap_or_else(|error| panic!("{error}\n{text}"));
        let again = Self { options: read.description.reading.clone(), ..self.clone() }.outcome();
        let again = again.unwrap_or_else(|error| panic!("{error}\n{:?}\n{text}", read.description.reading));
        assert_eq!(
            (again.description.sha256, &again.description.reading),
            (read.description.sha256.clone(), &read.description.reading),
            "{text}"
        );
        read
    }

    /// Runs a conversion that must fail with `expected` in its message.
    #[track_caller]
    fn refused(&self, expected: &str) {
        match self.outcome() {
            Ok(read) => panic!("no error with {expected:?}: {:?}", read.description),
            Err(error) => assert!(error.to_string().contains(expected), "{error:?} lacks {expected:?}"),
        }
    }
}

impl Converted {
    fn training_schema(&self) -> TrainingSchema {
        TrainingSchema::of(&self.description)
    }

    /// Returns a letter for each column: Number, Category, Date or Ignored.
    fn kinds(&self) -> String {
        let character = |kind: ColumnKind| format!("{kind:?}").remove(0);
        self.description.columns.iter().map(|column| character(column.kind)).collect()
    }

    #[track_caller]
    fn warns(&self, expected: &str) -> &Self {
        let warnings = &self.description.warnings;
        assert!(warnings.iter().any(|warning| warning.contains(expected)), "{warnings:?} lack {expected:?}");
        self
    }
}
