//! A stored table seen through an encoder, from which batches are gathered.
//!
//! Columns, categories and classes are matched by name, so the table need not be the one that was trained on.

use std::{collections::HashMap, sync::Arc};

use ndarray::{ArrayViewMut1, ArrayViewMut2};

use crate::{
    CellKind, Encoder, OpenError, RowSubset, SchemaMismatch, StoredColumn, StoredTable, Target, TargetScale,
    cell_encoder::CellEncoder,
    schema::{Precision, leading_bytes},
};

/// Within a longer row, the CPU soon fetches ahead by itself.
const MAX_PREFETCH_BYTES: usize = 1024;

/// How the target's cell becomes the number that a loss reads.
enum TargetEncoder {
    /// The model's class index for each of the table's codes, if the model has that class.
    Classes(Vec<Option<u32>>),
    Quantity(TargetScale, Precision),
}

/// What to do about rows whose class the model does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnknownClassPolicy {
    /// Any unknown class is an error, as it must be in training data.
    Refuse,
    /// The rows count as wrong. It is still an error if every row is unknown, as when labels are spelt in
    /// another way.
    CountAsWrong,
}

/// The rows whose class the model does not have.
#[derive(Clone, Debug, Default)]
pub struct UnknownClasses {
    /// The rows' indices, in ascending order.
    pub rows: Arc<[u64]>,
    /// A message for the user, if the table has such a class.
    pub warning: Option<String>,
}

/// One of the encoder's inputs, matched to a column of the table.
struct BoundInput {
    /// The byte at which the column's cell starts in a row.
    offset: usize,
    features: usize,
    encoder: CellEncoder,
}

/// Some rows of a table, with the encoder that turns them into features and targets. `Encoder::bind` makes
/// one.
///
/// Its methods index rows within that subset, from 0 to `rows()`.
pub struct EncodedTable {
    table: Arc<StoredTable>,
    rows: RowSubset,
    features: usize,
    inputs: Vec<BoundInput>,
    /// The offset of the target's cell, and its encoder. A table that is only predicted for has none.
    target: Option<(usize, TargetEncoder)>,
}

impl TargetEncoder {
    fn new(target: &Target, kind: &CellKind) -> Result<Self, SchemaMismatch> {
        match (target, kind) {
            (Target::Regression { scale, .. }, CellKind::Number | CellKind::Double) => {
                Ok(Self::Quantity(*scale, Precision::of(kind)))
            }
            (Target::Classification { classes, .. }, CellKind::Category { dictionary }) => {
                let indices: HashMap<&String, u32> = classes.iter().zip(0..).collect();
                Ok(Self::Classes(dictionary.iter().map(|class| indices.get(class).copied()).collect()))
            }
            (Target::Regression { name, .. }, _) => {
                Err(SchemaMismatch::WrongKind(name.clone(), "quantities (see the option `task`)".to_owned()))
            }
            (Target::Classification { name, .. }, _) => {
                Err(SchemaMismatch::WrongKind(name.clone(), "classes (see the option `task`)".to_owned()))
            }
        }
    }
}

impl Encoder {
    /// Matches the encoder's inputs and target to the columns of `table`.
    pub fn bind(&self, table: Arc<StoredTable>, rows: RowSubset) -> Result<EncodedTable, SchemaMismatch> {
        let schema = table.schema();
        let target = match schema.target_cell() {
            Some((_, column)) if column.name != self.target.name() => {
                return Err(SchemaMismatch::WrongTarget(column.name.clone(), self.target.name().to_owned()));
            }
            Some((offset, column)) => Some((offset, TargetEncoder::new(&self.target, &column.kind)?)),
            None => None,
        };
        let cells: HashMap<&String, (usize, &CellKind)> =
            schema.cells().map(|(offset, column)| (&column.name, (offset, &column.kind))).collect();
        let inputs = self.inputs.iter().map(|input| {
            let &(offset, kind) =
                cells.get(&input.name).ok_or_else(|| SchemaMismatch::MissingColumn(input.name.clone()))?;
            Ok(BoundInput {
                offset,
                features: input.encoding.features(),
                encoder: CellEncoder::new(input, kind)?,
            })
        });
        Ok(EncodedTable {
            inputs: inputs.collect::<Result<_, _>>()?,
            features: self.features(),
            target,
            rows,
            table,
        })
    }
}

impl EncodedTable {
    /// Call this after gathering, and before using what was gathered. See [`StoredTable::check_intact`].
    pub fn check_intact(&self) -> Result<(), OpenError> {
        self.table.check_intact()
    }

    pub fn rows(&self) -> u64 {
        self.rows.count()
    }

    /// Encodes `rows` into `features`, (rows, features), and `targets`, (rows).
    ///
    /// # Panics
    ///
    /// Panics unless the views have exactly those shapes, and `features` is contiguous in row-major order.
    pub fn gather(
        &self,
        rows: &mut dyn Iterator<Item = u64>,
        features: ArrayViewMut2<f32>,
        targets: ArrayViewMut1<f32>,
    ) {
        let batch_rows = targets.len();
        let expected = [batch_rows, self.features];
        assert!(
            features.shape() == expected,
            "gather: `features` has the shape {:?}, and needs {expected:?}",
            features.shape()
        );
        let features =
            features.into_slice().expect("gather: `features` is not contiguous in row-major order");
        let mut given_rows = 0;
        for ((mut features, target), index) in
            features.chunks_exact_mut(self.features).zip(targets).zip(&mut *rows)
        {
            let row = self.stored_row(index);
            for input in &self.inputs {
                let input_features = features.split_off_mut(..input.features).expect("the widths add up");
                input.encoder.encode(&row[input.offset..], &self.table, input_features);
            }
            *target = self.encode_target(row);
            given_rows += 1;
        }
        given_rows += rows.count();
        assert!(given_rows == batch_rows, "gather: {given_rows} rows were given for the shape {expected:?}");
    }

    /// Asks for the start of each of these rows, so that a later `gather` need not wait for the memory of one after
    /// another.
    pub fn prefetch(&self, rows: &[u64]) {
        for row in rows.iter().map(|index| self.stored_row(*index)) {
            shoal_kernels::prefetch_bytes(&row[..row.len().min(MAX_PREFETCH_BYTES)]);
        }
    }

    /// Finds the rows whose class the model does not have.
    pub fn unknown_classes(&self, policy: UnknownClassPolicy) -> Result<UnknownClasses, SchemaMismatch> {
        let Some((offset, TargetEncoder::Classes(indices))) = &self.target else {
            return Ok(UnknownClasses::default());
        };
        let Some((_, StoredColumn { kind: CellKind::Category { dictionary }, .. })) =
            self.table.schema().target_cell()
        else {
            return Ok(UnknownClasses::default());
        };
        let Some(first) = indices.iter().position(Option::is_none).map(|code| &dictionary[code]) else {
            return Ok(UnknownClasses::default());
        };
        let code = |index| u32::from_le_bytes(leading_bytes(&self.stored_row(index)[*offset..])) as usize;
        let rows: Arc<[u64]> = (0..self.rows()).filter(|index| indices[code(*index)].is_none()).collect();
        if policy == UnknownClassPolicy::Refuse || rows.len() as u64 == self.rows() {
            return Err(SchemaMismatch::UnknownClass(first.clone()));
        }
        let warning = format!(
            "rows of a class that training lacked, such as {first:?}, count as wrong: {} of {}",
            rows.len(),
            self.rows()
        );
        Ok(UnknownClasses { rows, warning: Some(warning) })
    }

    /// Returns `CellEncoder::raw_value` for each input of a row.
    pub(crate) fn raw_values(&self, index: u64) -> impl Iterator<Item = f64> {
        let row = self.stored_row(index);
        self.inputs.iter().map(move |input| input.encoder.raw_value(&row[input.offset..]))
    }

    /// Returns a row's target: a class index, or a scaled quantity.
    ///
    /// It is 0 for a class that the model does not have, and in a table that has no target.
    pub fn target(&self, index: u64) -> f32 {
        self.encode_target(self.stored_row(index))
    }

    fn stored_row(&self, index: u64) -> &[u8] {
        self.table.row(self.rows.get(index))
    }

    fn encode_target(&self, row: &[u8]) -> f32 {
        match &self.target {
            Some((offset, TargetEncoder::Classes(indices))) => indices
                [u32::from_le_bytes(leading_bytes(&row[*offset..])) as usize]
                .unwrap_or_default() as f32,
            Some((offset, TargetEncoder::Quantity(scale, precision))) => {
                scale.encode(precision.read(&row[*offset..]))
            }
            None => 0.0,
        }
    }
}
