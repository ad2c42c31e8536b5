//! Settles whether numbers have a decimal point or comma, and whether dates put the day or the month first.
//!
//! An option decides, then the column's own cells, then the file's other columns, then the training file.

use shoal_protocol::ReadingOptions;

use super::evidence::{Example, Tally};
use crate::{
    Precedent,
    cell::{
        date,
        number::{COMMA, POINT},
        quoted,
    },
};

pub struct Ways {
    option: Option<usize>,
    /// Which ways some column of the file can only be read in.
    shown: [bool; 2],
    /// For a doubtful cell without a comma, and for one with.
    otherwise: [Option<usize>; 2],
    of_dates: bool,
}

fn shown<'a>(tallies: impl Iterator<Item = &'a Tally>) -> [bool; 2] {
    tallies.fold([false; 2], |shown, tally| [0, 1].map(|way| shown[way] || tally.only[way].is_some()))
}

impl Ways {
    pub fn of_numbers<'a>(
        tallies: impl Iterator<Item = &'a Tally>,
        reading: &ReadingOptions,
        precedent: Option<&Precedent>,
    ) -> Self {
        let way =
            |reading: &ReadingOptions| Some(if reading.decimal.as_deref()? == "," { COMMA } else { POINT });
        let has = |reading: &ReadingOptions, delimiter| reading.delimiter.as_deref() == Some(delimiter);
        // Semicolons are the sign of a locale with decimal commas, so a file that differs in them was saved elsewhere.
        let alike = precedent.filter(|precedent| has(&precedent.reading, ";") == has(reading, ";"));
        let before = alike.and_then(|precedent| way(&precedent.reading));
        let with_point = before.or((!has(reading, ";")).then_some(POINT));
        Self { option: way(reading), shown: shown(tallies), otherwise: [with_point, before], of_dates: false }
    }

    pub fn of_dates<'a>(
        tallies: impl Iterator<Item = &'a Tally>,
        reading: &ReadingOptions,
        precedent: Option<&Precedent>,
    ) -> Self {
        let way = |reading: &ReadingOptions| date::order_of(reading.date_format.as_deref()?);
        let before = precedent.and_then(|precedent| way(&precedent.reading));
        Self { option: way(reading), shown: shown(tallies), otherwise: [before; 2], of_dates: true }
    }

    /// The way of the whole file, if it has one.
    pub fn of_file(&self) -> Option<usize> {
        self.option.or(match self.shown {
            [true, false] => Some(0),
            [false, true] => Some(1),
            _ => None,
        })
    }

    pub fn is_mixed(&self) -> bool {
        self.option.is_none() && self.shown == [true; 2]
    }

    /// Fails with the cell at fault, and what is wrong with it.
    pub fn settle<'a>(&self, tally: &'a Tally) -> Result<Option<usize>, (&'a Example, String)> {
        let (option, ways, choices) = match self.of_dates {
            true => ("date_format", ["the day first", "the month first"], "`%d/%m/%Y` or `%m/%d/%Y`"),
            false => ("decimal", ["a decimal point", "a decimal comma"], "`.` or `,`"),
        };
        if let Some(way) = self.option {
            return match &tally.only[1 - way] {
                Some(cell) => {
                    let text = quoted(&cell.text);
                    Err((cell, format!("{text} cannot be read with {}, as `{option}` asks", ways[way])))
                }
                None => Ok(Some(way)),
            };
        }
        match &tally.only {
            [Some(one), Some(other)] => {
                let (texts, later) = (
                    [one, other].map(|cell| quoted(&cell.text)),
                    if one.mark > other.mark { one } else { other },
                );
                let problem = format!(
                    "{} has {} and {} has {}; write them alike, or name the column in `categorical` or `ignore`",
                    texts[0], ways[0], texts[1], ways[1]
                );
                Err((later, problem))
            }
            [Some(_), None] => Ok(Some(0)),
            [None, Some(_)] => Ok(Some(1)),
            [None, None] => {
                let otherwise = self.otherwise[usize::from(tally.doubtful[1].is_some())];
                match (self.of_file().or(otherwise), tally.doubt()) {
                    (None, Some(cell)) => {
                        let text = quoted(&cell.text);
                        Err((
                            cell,
                            format!(
                                "{text} could have {} or {}; set `{option}` to {choices}",
                                ways[0], ways[1]
                            ),
                        ))
                    }
                    (way, _) => Ok(way),
                }
            }
        }
    }
}
