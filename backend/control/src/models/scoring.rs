//! Runs a trained model on a user's file, to predict its rows or to evaluate the model on them.

use std::{
    collections::HashMap,
    io::{self, Write},
    mem,
    sync::Arc,
};

use shoal_dataset::{
    EncodedTable, RowSubset, SchemaMismatch, StoredTable, UnknownClassPolicy, drift_warnings,
};
use shoal_ingest::{ConversionEnv, Purpose, Request, Source, TrainingSchema, ingest, spreadsheet_safe};
use shoal_model::{ModelCard, Prediction, Predictor};
use shoal_protocol::{Figures, ReadingOptions};
use tempfile::NamedTempFile;

use super::trained::{TrainedModel, WEIGHTS_FILE};
use crate::{Error, UnreadableFile, resources::check_room_for_values};

pub struct Scorer {
    predictor: Predictor,
}

/// The rows to predict. Their file has been read whole, so that any fault in it is found before the first prediction.
pub struct PredictionInput {
    table: EncodedTable,
    /// The columns that are copied to the output, and a CSV file with their cells.
    kept_columns: Vec<String>,
    kept_cells: NamedTempFile,
    pub warnings: Vec<String>,
}

/// Returns how the model's training file was read.
pub fn training_schema(card: &ModelCard) -> TrainingSchema {
    TrainingSchema {
        columns: card.columns.clone(),
        reading: card.reading.clone(),
        version: card.reading_version,
    }
}

fn mismatch_error(request: &Request, mismatch: SchemaMismatch) -> Error {
    Error::Unreadable(UnreadableFile::new(format!("{}: {mismatch}", request.file.name)))
}

impl Scorer {
    pub fn new(TrainedModel { card, weights }: TrainedModel) -> Result<Self, Error> {
        check_room_for_values(weights.bytes() as usize / 4)?;
        let predictor = weights.with_contents(|file| Predictor::new(Arc::unwrap_or_clone(card), file))?;
        let predictor =
            predictor.map_err(|error| Error::Conflict(format!("cannot use {WEIGHTS_FILE}: {error}")))?;
        Ok(Self { predictor })
    }

    /// Returns a file's rows as the model takes them, and the warnings about the file.
    fn read(&self, request: &Request, env: &ConversionEnv) -> Result<(EncodedTable, Vec<String>), Error> {
        let encoder = &self.predictor.card.encoder;
        let converted = NamedTempFile::new_in(env.scratch)?;
        let description = ingest(request, converted.path(), env)?.description;
        let table =
            encoder.bind(Arc::new(StoredTable::open(converted.path())?), RowSubset::All(description.rows));
        let table = table.map_err(|mismatch| mismatch_error(request, mismatch))?;
        let warnings = [description.warnings, drift_warnings(encoder, &table)].concat();
        Ok((table, warnings))
    }

    /// Returns the model's figures on a labelled file, and the warnings about the file.
    pub fn evaluate(
        &self,
        file: Source,
        labels: Option<Source>,
        options: ReadingOptions,
        env: &ConversionEnv,
    ) -> Result<(Figures, Vec<String>), Error> {
        let purpose = Purpose::Evaluation(training_schema(&self.predictor.card));
        let request = Request { file, labels, options, purpose };
        let (table, mut warnings) = self.read(&request, env)?;
        let unknown = table.unknown_classes(UnknownClassPolicy::CountAsWrong);
        let unknown = unknown.map_err(|mismatch| mismatch_error(&request, mismatch))?;
        warnings.extend(unknown.warning.clone());
        Ok((self.predictor.evaluate(&table, &unknown), warnings))
    }

    /// Reads a file for `write_csv` or `write_json`. The columns in `keep` come first in each row of their output.
    pub fn read_input(
        &self,
        file: Source,
        options: ReadingOptions,
        keep: Vec<String>,
        env: &ConversionEnv,
    ) -> Result<PredictionInput, Error> {
        let kept_cells = NamedTempFile::new_in(env.scratch)?;
        let purpose = Purpose::Prediction {
            training: training_schema(&self.predictor.card),
            keep: keep.clone(),
            kept_path: kept_cells.path().into(),
        };
        let (table, warnings) = self.read(&Request { file, labels: None, options, purpose }, env)?;
        Ok(PredictionInput { table, kept_columns: keep, kept_cells, warnings })
    }

    fn output_columns(&self, input: &PredictionInput) -> Vec<String> {
        let probabilities =
            self.predictor.card.encoder.target.classes().iter().map(|class| format!("p_{class}"));
        let outputs: Vec<String> = ["prediction".to_owned()].into_iter().chain(probabilities).collect();
        let kept =
            |name: &String| if outputs.contains(name) { format!("{name} (kept)") } else { name.clone() };
        input.kept_columns.iter().map(kept).chain(outputs.iter().cloned()).collect()
    }

    /// Calls `write_row` with each row's kept cells and its prediction.
    fn predict(
        &self,
        input: &PredictionInput,
        mut write_row: impl FnMut(&csv::StringRecord, Prediction) -> csv::Result<()>,
    ) -> io::Result<()> {
        let mut kept_rows = csv::ReaderBuilder::new().has_headers(false).from_path(&input.kept_cells)?;
        let mut kept = csv::StringRecord::new();
        let outcome = self.predictor.predict(&input.table, |prediction| {
            if !input.kept_columns.is_empty() {
                kept_rows.read_record(&mut kept)?;
            }
            write_row(&kept, prediction)
        });
        // The caller tells a closed pipe and a full disk by the error's kind, which `csv`'s own conversion drops.
        outcome.map_err(|error| match error.kind() {
            csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
            _ => error.into(),
        })
    }

    pub fn write_csv(&self, input: &PredictionInput, out: &mut dyn Write) -> io::Result<()> {
        let mut out = csv::Writer::from_writer(out);
        out.write_record(self.output_columns(input).iter().map(|name| spreadsheet_safe(name).into_owned()))?;
        self.predict(input, |kept, prediction| {
            kept.iter().try_for_each(|cell| out.write_field(&*spreadsheet_safe(cell)))?;
            match prediction {
                Prediction::Class(class, probabilities) => {
                    out.write_field(&*spreadsheet_safe(class))?;
                    out.write_record(probabilities.iter().map(|probability| format!("{probability:.6}")))
                }
                Prediction::Quantity(value) => out.write_record([value.to_string()]),
                Prediction::LargeQuantity(value) => out.write_record([value.to_string()]),
            }
        })?;
        out.flush()
    }

    /// Writes a JSON array of objects, whose keys are the CSV's columns.
    pub fn write_json(&self, input: &PredictionInput, out: &mut dyn Write) -> io::Result<()> {
        let keys = json_keys(&self.output_columns(input));
        let mut row = Vec::new();
        let mut separator = "";
        out.write_all(b"[")?;
        self.predict(input, |kept, prediction| {
            let probabilities = prediction.probabilities();
            let predicted = match prediction {
                Prediction::Class(class, _) => JsonCell::Text(class),
                Prediction::Quantity(value) => JsonCell::Number(value),
                Prediction::LargeQuantity(value) => JsonCell::LargeNumber(value),
            };
            let probabilities = probabilities.iter().copied().map(JsonCell::Number);
            let cells = kept.iter().map(JsonCell::Text).chain([predicted]).chain(probabilities);
            row.clear();
            for (key, cell) in keys.iter().zip(cells) {
                let Some(key) = key else { continue };
                row.push(if row.is_empty() { b'{' } else { b',' });
                row.extend_from_slice(key.as_bytes());
                serde_json::to_writer(&mut row, &cell).map_err(io::Error::from)?;
            }
            row.push(b'}');
            out.write_all(mem::replace(&mut separator, ",").as_bytes())?;
            Ok(out.write_all(&row)?)
        })?;
        out.write_all(b"]")
    }
}

/// Returns each column's quoted key and its colon. If two columns have the same name, the earlier one gets no key.
fn json_keys(columns: &[String]) -> Vec<Option<String>> {
    let last_indices: HashMap<&String, usize> = columns.iter().zip(0..).collect();
    let key = |(index, name)| (last_indices[name] == index).then(|| format!("{}:", serde_json::json!(name)));
    columns.iter().enumerate().map(key).collect()
}

#[derive(serde::Serialize)]
#[serde(untagged)]
enum JsonCell<'a> {
    Text(&'a str),
    Number(f32),
    LargeNumber(f64),
}
