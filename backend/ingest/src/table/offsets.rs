//! Aligns a column's times with those of the training file, whether or not they state an offset from UTC.
//!
//! Times are stored in UTC. If no time in the training column had an offset, they are stored as local times.

use jiff::tz::Offset;
use shoal_protocol::ReadingVersion;

use super::{
    cell_stats::CellStats,
    error::{BadCell, CellError, OffsetConflict},
};
use crate::{TrainingSchema, cell::date};

/// Which offsets from UTC the column had in the training file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum TrainingOffsets {
    /// This is the training file.
    #[default]
    ThisFile,
    NoOffset,
    OneOffset,
    SeveralOffsets,
    /// The training file was read by the first version of the rules, which did not record offsets.
    Unknown,
}

/// Corrects one column's times for their offsets from UTC.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimeAligner {
    training_offsets: TrainingOffsets,
    /// The offset of the times that state none, if it is known.
    assumed: Option<Offset>,
}

impl TimeAligner {
    /// `option` is the `utc_offset` that was given for this file or for the training file.
    pub fn new(column: &str, option: Option<Offset>, training: Option<&TrainingSchema>) -> Self {
        let Some(training) = training else {
            return Self { training_offsets: TrainingOffsets::ThisFile, assumed: option };
        };
        let trained = training.columns.iter().find(|trained| trained.name == column);
        let (training_offsets, own) = match trained.map_or(&[][..], |trained| &trained.utc_offsets) {
            _ if training.version == ReadingVersion::FIRST => (TrainingOffsets::Unknown, None),
            [] => (TrainingOffsets::NoOffset, None),
            [only] => (TrainingOffsets::OneOffset, date::parse_offset(only)),
            _ => (TrainingOffsets::SeveralOffsets, None),
        };
        Self { training_offsets, assumed: option.or(own) }
    }

    /// Returns the seconds to add to a time that states this offset.
    pub fn correction(self, stated: Option<Offset>) -> f64 {
        let assumed = f64::from(self.assumed.map_or(0, Offset::seconds));
        match (self.training_offsets, stated) {
            (TrainingOffsets::NoOffset, Some(_)) => assumed,
            (TrainingOffsets::NoOffset, None) | (_, Some(_)) => 0.0,
            (_, None) => -assumed,
        }
    }

    /// Returns a cell whose time cannot be aligned without the `utc_offset` option.
    pub fn ambiguity(self, cell_stats: &CellStats) -> Option<BadCell<'_>> {
        if self.assumed.is_some() {
            return None;
        }
        let away_from_utc = cell_stats.offsets.iter().find(|(offset, _)| *offset != Offset::UTC);
        let (cell, conflict, offset) =
            match (self.training_offsets, away_from_utc, &cell_stats.without_offset) {
                (TrainingOffsets::ThisFile, Some((offset, _)), Some(cell)) => {
                    (&**cell, OffsetConflict::OthersHaveOne, *offset)
                }
                (TrainingOffsets::NoOffset, Some((offset, cell)), _) => {
                    (cell, OffsetConflict::TrainingHadNone, *offset)
                }
                (TrainingOffsets::SeveralOffsets, _, Some(cell)) => {
                    (&**cell, OffsetConflict::TrainingHadSeveral, Offset::constant(-8))
                }
                _ => return None,
            };
        Some((cell, CellError::UnknownOffset { text: cell.text.clone(), conflict, suggestion: offset }))
    }

    /// Returns the offsets of the stored times: none, the only one, or two of several.
    pub fn offsets(self, cell_stats: &CellStats) -> Vec<String> {
        if self.training_offsets == TrainingOffsets::NoOffset {
            return Vec::new();
        }
        let stated = cell_stats.offsets.iter().map(|(offset, _)| *offset);
        let mut offsets: Vec<Offset> = stated.collect();
        if cell_stats.without_offset.is_some() {
            offsets.extend(self.assumed);
        }
        offsets.sort();
        offsets.dedup();
        offsets.into_iter().take(2).map(date::format_offset).collect()
    }
}
