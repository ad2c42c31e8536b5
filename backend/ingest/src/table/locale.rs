//! Resolves whether numbers have a decimal point or a decimal comma, and whether dates put the day or the month
//! first. Each choice is a convention, which is an index into `Candidates`.
//!
//! An option decides, then the column's own cells, then the file's other columns, then the training file.

use shoal_protocol::ReadingOptions;

use super::{
    cell_stats::ParseCounts,
    error::{BadCell, CellError, Notation},
};
use crate::{
    TrainingSchema,
    cell::{
        date,
        number::{COMMA, POINT},
    },
};

/// Resolves the convention of each column of numbers, or of each column of dates, in one file.
pub struct LocaleResolver {
    /// The convention that an option asks for.
    option: Option<usize>,
    /// For each convention, whether some cell of the file parses only under it.
    proven: [bool; 2],
    /// The convention to use if nothing in the file decides: for an ambiguous cell without a comma, and for one with.
    fallback: [Option<usize>; 2],
    notation: Notation,
}

fn proven<'a>(columns: impl Iterator<Item = &'a ParseCounts>) -> [bool; 2] {
    columns.fold([false; 2], |proven, counts| {
        [0, 1].map(|convention| proven[convention] || counts.only[convention].is_some())
    })
}

impl LocaleResolver {
    pub fn for_numbers<'a>(
        columns: impl Iterator<Item = &'a ParseCounts>,
        reading: &ReadingOptions,
        training: Option<&TrainingSchema>,
    ) -> Self {
        let convention =
            |reading: &ReadingOptions| Some(if reading.decimal.as_deref()? == "," { COMMA } else { POINT });
        let has = |reading: &ReadingOptions, delimiter| reading.delimiter.as_deref() == Some(delimiter);
        // Semicolons are the sign of a locale with decimal commas, so a file that differs in them was saved elsewhere.
        let alike = training.filter(|training| has(&training.reading, ";") == has(reading, ";"));
        let trained = alike.and_then(|training| convention(&training.reading));
        let with_point = if has(reading, ";") { trained } else { trained.or(Some(POINT)) };
        Self {
            option: convention(reading),
            proven: proven(columns),
            fallback: [with_point, trained],
            notation: Notation::Decimal,
        }
    }

    pub fn for_dates<'a>(
        columns: impl Iterator<Item = &'a ParseCounts>,
        reading: &ReadingOptions,
        training: Option<&TrainingSchema>,
    ) -> Self {
        let convention = |reading: &ReadingOptions| date::order_of(reading.date_format.as_deref()?);
        let trained = training.and_then(|training| convention(&training.reading));
        Self {
            option: convention(reading),
            proven: proven(columns),
            fallback: [trained; 2],
            notation: Notation::DateOrder,
        }
    }

    /// Returns the convention of the whole file, if it has one.
    pub fn file_convention(&self) -> Option<usize> {
        self.option.or(match self.proven {
            [true, false] => Some(0),
            [false, true] => Some(1),
            _ => None,
        })
    }

    /// Returns whether the file has cells in both conventions, and no option chooses between them.
    pub fn is_mixed(&self) -> bool {
        self.option.is_none() && self.proven == [true; 2]
    }

    /// Returns a column's convention, which is `None` if it has no need of one. It fails if the column mixes
    /// conventions, or if nothing decides an ambiguous cell.
    pub fn resolve<'a>(&self, counts: &'a ParseCounts) -> Result<Option<usize>, BadCell<'a>> {
        let notation = self.notation;
        if let Some(convention) = self.option {
            return match &counts.only[1 - convention] {
                Some(cell) => Err((
                    cell,
                    CellError::ContradictsOption { text: cell.text.clone(), notation, convention },
                )),
                None => Ok(Some(convention)),
            };
        }
        match &counts.only {
            [Some(one), Some(other)] => {
                let later = if one.position > other.position { one } else { other };
                let texts = [one.text.clone(), other.text.clone()];
                Err((later, CellError::MixedConventions { texts, notation }))
            }
            [Some(_), None] => Ok(Some(0)),
            [None, Some(_)] => Ok(Some(1)),
            [None, None] => {
                let fallback = self.fallback[usize::from(counts.ambiguous[1].is_some())];
                match (self.file_convention().or(fallback), counts.ambiguous_example()) {
                    (None, Some(cell)) => {
                        Err((cell, CellError::AmbiguousConvention { text: cell.text.clone(), notation }))
                    }
                    (convention, _) => Ok(convention),
                }
            }
        }
    }
}
