//! Turns stored rows into a model's inputs and labels, matching columns and classes by name.

use std::collections::HashMap;

use crate::{Column, Kind, Schema, Table};

/// What a model reads and answers, as fitted on its training data.
#[derive(Clone, Debug)]
pub struct Encoder {
    inputs: Vec<Column>,
    classes: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("it has no column {0:?}, which the training data has")]
    Missing(String),
    #[error("its column {0:?} is of another kind or shape than in the training data")]
    Unlike(String),
    #[error("it has the class {0:?}, which the training data lacks")]
    UnknownClass(String),
}

fn dictionary(schema: &Schema) -> &[String] {
    match &schema.columns[schema.target].kind {
        Kind::Category { dictionary } => dictionary,
        _ => &[],
    }
}

impl Encoder {
    /// Classes are sorted: by value if all are numbers, and otherwise as text.
    pub fn fit(schema: &Schema) -> Self {
        let mut inputs = schema.columns.clone();
        inputs.remove(schema.target);
        let mut classes = dictionary(schema).to_vec();
        classes.sort();
        if classes.iter().all(|class| class.parse::<i64>().is_ok()) {
            classes.sort_by_key(|class| class.parse::<i64>().ok());
        }
        Self { inputs, classes }
    }

    pub fn features(&self) -> usize {
        let width = |kind: &Kind| if let Kind::Pixels { .. } = kind { kind.bytes() } else { 1 };
        self.inputs.iter().map(|column| width(&column.kind)).sum()
    }

    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    pub fn bind(&self, table: Table) -> Result<Batches, Mismatch> {
        let schema = table.schema();
        let (mut places, mut end, mut label_place) = (HashMap::new(), 0, 0);
        for (index, column) in schema.columns.iter().enumerate() {
            if index == schema.target {
                label_place = end;
            } else {
                places.insert(&column.name, (end, &column.kind));
            }
            end += column.kind.bytes();
        }

        let mut spans: Vec<Span> = Vec::new();
        for Column { name, kind } in &self.inputs {
            let &(start, found) = places.get(name).ok_or_else(|| Mismatch::Missing(name.clone()))?;
            if found != kind {
                return Err(Mismatch::Unlike(name.clone()));
            }
            let span = Span { start, end: start + kind.bytes(), pixels: *kind != Kind::Number };
            match spans.last_mut() {
                Some(last) if (last.end, last.pixels) == (span.start, span.pixels) => last.end = span.end,
                _ => spans.push(span),
            }
        }

        let outputs: HashMap<&String, u32> = self.classes.iter().zip(0..).collect();
        let output =
            |class: &String| outputs.get(class).copied().ok_or_else(|| Mismatch::UnknownClass(class.clone()));
        let label_of_code = dictionary(schema).iter().map(output).collect::<Result<_, _>>()?;
        Ok(Batches { features: self.features(), spans, label_place, label_of_code, table })
    }
}

/// Adjacent cells of a row that are encoded alike.
struct Span {
    start: usize,
    end: usize,
    pixels: bool,
}

/// A data set, seen through an encoder.
pub struct Batches {
    table: Table,
    features: usize,
    spans: Vec<Span>,
    label_place: usize,
    label_of_code: Vec<u32>,
}

impl Batches {
    pub fn rows(&self) -> u64 {
        self.table.schema().rows
    }

    /// Writes these rows' features, (rows, features), and their labels. Pixels are scaled to 0..1.
    pub fn gather(&self, rows: &mut dyn Iterator<Item = u64>, features: &mut [f32], labels: &mut [u32]) {
        for ((index, features), label) in rows.zip(features.chunks_exact_mut(self.features)).zip(labels) {
            let (row, mut filled) = (self.table.row(index), 0);
            for span in &self.spans {
                let (cells, to) = (&row[span.start..span.end], features[filled..].iter_mut());
                if span.pixels {
                    to.zip(cells).for_each(|(to, pixel)| *to = f32::from(*pixel) / 255.0);
                    filled += cells.len();
                } else {
                    to.zip(cells.as_chunks().0).for_each(|(to, number)| *to = f32::from_le_bytes(*number));
                    filled += cells.len() / 4;
                }
            }
            let code = row[self.label_place..].first_chunk().expect("a row holds its label");
            *label = self.label_of_code[u32::from_le_bytes(*code) as usize];
        }
    }
}
