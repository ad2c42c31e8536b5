//! A trained model at work on a user's file: predictions in the user's own words, or the validation figures.

use std::{
    io::{self, Write},
    sync::Arc,
};

use serde_json::{Map, Value, json};
use shoal_dataset::{Batches, Rows, Table};
use shoal_ingest::{Precedent, Purpose, Request, Source, Workplace, ingest, spreadsheet_safe};
use shoal_model::{Card, Prediction, Predictor};
use shoal_protocol::{Figures, ReadingOptions};
use tempfile::NamedTempFile;

use crate::{Error, Trained, WEIGHTS_FILE};

pub struct Scorer(Predictor);

/// A file that has been read whole, so that any fault in it is found before the first answer.
pub struct Questions {
    data: Batches,
    keep: Vec<String>,
    kept: NamedTempFile,
    pub warnings: Vec<String>,
}

impl Scorer {
    pub fn new(Trained { card, weights }: Trained) -> Result<Self, Error> {
        let predictor = Predictor::new(Card::clone(&card), &weights);
        predictor.map(Self).map_err(|why| Error::Conflict(format!("cannot use {WEIGHTS_FILE}: {why}")))
    }

    fn precedent(&self) -> Precedent {
        Precedent { columns: self.0.card.columns.clone(), reading: self.0.card.reading.clone() }
    }

    fn read(&self, request: &Request, place: &Workplace) -> Result<(Batches, Vec<String>), Error> {
        let stored = NamedTempFile::new_in(place.scratch)?;
        let description = ingest(request, stored.path(), place)?.description;
        let data =
            self.0.card.encoder.bind(Arc::new(Table::open(stored.path())?), Rows::All(description.rows));
        let data =
            data.map_err(|mismatch| Error::Unreadable(format!("{}: {mismatch}", request.file.name)))?;
        let warnings = [description.warnings, self.0.card.encoder.surprises(&data)].concat();
        Ok((data, warnings))
    }

    /// With the file's warnings.
    pub fn evaluate(
        &self,
        file: Source,
        labels: Option<Source>,
        options: ReadingOptions,
        place: &Workplace,
    ) -> Result<(Figures, Vec<String>), Error> {
        let (data, warnings) = self.read(
            &Request { file, labels, options, purpose: Purpose::Evaluation(self.precedent()) },
            place,
        )?;
        Ok((self.0.evaluate(&data), warnings))
    }

    /// The columns `keep` come first in each answer.
    pub fn ask(
        &self,
        file: Source,
        options: ReadingOptions,
        keep: Vec<String>,
        place: &Workplace,
    ) -> Result<Questions, Error> {
        let kept = NamedTempFile::new_in(place.scratch)?;
        let purpose =
            Purpose::Prediction { precedent: self.precedent(), keep: keep.clone(), kept: kept.path().into() };
        let (data, warnings) = self.read(&Request { file, labels: None, options, purpose }, place)?;
        Ok(Questions { data, keep, kept, warnings })
    }

    fn heading(&self, questions: &Questions) -> Vec<String> {
        let shares = self.0.card.encoder.target.classes().iter().map(|class| format!("p_{class}"));
        questions.keep.iter().cloned().chain(["prediction".to_owned()]).chain(shares).collect()
    }

    fn answer(
        &self,
        questions: &Questions,
        mut each: impl FnMut(&csv::StringRecord, Prediction) -> csv::Result<()>,
    ) -> io::Result<()> {
        let (mut kept, mut cells) = (
            csv::ReaderBuilder::new().has_headers(false).from_path(&questions.kept)?,
            csv::StringRecord::new(),
        );
        let answered = self.0.predict(&questions.data, |prediction| {
            if !questions.keep.is_empty() {
                kept.read_record(&mut cells)?;
            }
            each(&cells, prediction)
        });
        answered.map_err(|error| {
            if let csv::ErrorKind::Io(cause) = error.kind() {
                io::Error::new(cause.kind(), error)
            } else {
                error.into()
            }
        })
    }

    pub fn write_csv(&self, questions: &Questions, out: impl Write) -> io::Result<()> {
        let mut out = csv::Writer::from_writer(out);
        out.write_record(self.heading(questions).iter().map(|name| spreadsheet_safe(name).into_owned()))?;
        self.answer(questions, |kept, prediction| {
            kept.iter().try_for_each(|cell| out.write_field(&*spreadsheet_safe(cell)))?;
            match prediction {
                Prediction::Class(class, shares) => {
                    out.write_field(&*spreadsheet_safe(class))?;
                    out.write_record(shares.iter().map(|share| format!("{share:.6}")))
                }
                Prediction::Quantity(value) => out.write_record([value.to_string()]),
            }
        })?;
        out.flush()
    }

    /// Objects with the keys that the CSV has for columns.
    pub fn json_rows(&self, questions: &Questions) -> io::Result<Vec<Map<String, Value>>> {
        let (heading, mut rows) = (self.heading(questions), Vec::new());
        // By way of its shortest spelling, so that 0.1 does not become 0.10000000149.
        let number = |value: f32| json!(value.to_string().parse::<f64>().ok());
        self.answer(questions, |kept, prediction| {
            let answers = match prediction {
                Prediction::Class(class, shares) => {
                    [class.into()].into_iter().chain(shares.iter().copied().map(number)).collect()
                }
                Prediction::Quantity(value) => vec![number(value)],
            };
            rows.push(heading.iter().cloned().zip(kept.iter().map(Value::from).chain(answers)).collect());
            Ok(())
        })?;
        Ok(rows)
    }
}
