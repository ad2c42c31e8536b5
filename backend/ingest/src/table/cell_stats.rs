//! Counts how many of a column's cells parse as numbers and as dates, with an example of each case. The counts
//! depend neither on the order of the rows nor on the column's plan, so neither does what is inferred from
//! them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use foldhash::HashSet;
use jiff::tz::Offset;
use shoal_protocol::ReadingVersion;

use super::RowPosition;
use crate::{
    cell::{
        Candidates, QUOTED_CHARS,
        date::{self, ParsedTime},
        missing::MissingValues,
        number::{self, DotUsage, POINT},
    },
    text::MalformedText,
};

/// The number of distinct words at which counting them stops.
pub const MAX_TRACKED_WORDS: usize = 20;
/// The number of a target's distinct numbers past which they are no longer tracked.
const MAX_TRACKED_VALUES: usize = 4000;

/// The rules for parsing cells, which apply to the whole file.
pub struct ParseRules {
    pub missing: MissingValues,
    /// A strftime format that is tried before the usual ones.
    pub date_format: Option<String>,
    /// Whether `date_format` writes dates that look like numbers, as 20240131 does.
    pub numeric_dates: bool,
    /// The offset from UTC of the times that state none.
    pub utc_offset: Option<Offset>,
    pub version: ReadingVersion,
    /// The error for a cell whose bytes are not valid.
    pub malformed: MalformedText,
}

/// A cell that a message can point to.
pub struct ExampleCell {
    pub position: RowPosition,
    /// The start of the cell, which is one character longer than a message shows.
    pub text: String,
}

impl ExampleCell {
    fn new(position: RowPosition, text: &str) -> Self {
        Self { position, text: text.chars().take(QUOTED_CHARS + 1).collect() }
    }
}

/// The first cell of some kind, if there has been one.
pub type FirstExample = Option<Box<ExampleCell>>;

fn record_first(first: &mut FirstExample, position: RowPosition, text: &str) {
    if first.as_ref().is_none_or(|first| position < first.position) {
        *first = Some(Box::new(ExampleCell::new(position, text)));
    }
}

/// Counts the cells that parse as numbers, or those that parse as dates.
#[derive(Default)]
pub struct ParseCounts {
    pub count: u64,
    pub first: FirstExample,
    /// For each convention, the first cell that parses only under it.
    pub only: [FirstExample; 2],
    /// The first cells whose value depends on the convention: one without a comma, and one with.
    pub ambiguous: [FirstExample; 2],
}

impl ParseCounts {
    fn add(&mut self, candidates: Candidates, text: &str, position: RowPosition, count: u64) {
        self.count += count;
        record_first(&mut self.first, position, text);
        match candidates {
            [Some(_), None] => record_first(&mut self.only[0], position, text),
            [None, Some(_)] => record_first(&mut self.only[1], position, text),
            [one, other] if one != other => {
                record_first(&mut self.ambiguous[usize::from(text.contains(','))], position, text)
            }
            _ => {}
        }
    }

    /// Returns a cell whose value depends on the convention, preferring one with a comma.
    pub fn ambiguous_example(&self) -> Option<&ExampleCell> {
        self.ambiguous[1].as_deref().or(self.ambiguous[0].as_deref())
    }
}

/// What the cells of one column look like.
#[derive(Default)]
pub struct CellStats {
    /// The number of cells that are not missing.
    pub present: u64,
    pub numbers: ParseCounts,
    pub dates: ParseCounts,
    pub not_number: FirstExample,
    pub not_date: FirstExample,
    /// The first number that is not finite as an f32.
    pub infinite: FirstExample,
    pub zero_padded: FirstExample,
    /// Up to two offsets from UTC, each with its first cell.
    pub offsets: Vec<(Offset, ExampleCell)>,
    /// The first date that states no offset.
    pub without_offset: FirstExample,
    /// Up to two units, each with its first cell.
    pub units: Vec<(char, ExampleCell)>,
    /// The number of cells that have a unit.
    pub with_unit: u64,
    /// The hashes of distinct words, which are cells that are neither numbers nor dates.
    pub words: Vec<u64>,
    /// The bits of the distinct numbers' candidates. They are tracked only for an inferred target, while there
    /// are few.
    pub values: Option<HashSet<[Option<u64>; 2]>>,
}

/// One cell's value as a number and as a date.
#[derive(Default)]
pub struct ParsedCell {
    pub number: Candidates,
    pub date: ParsedTime,
}

impl CellStats {
    /// Counts a plain number quickly. Returns false, and counts nothing, if it is the first of its kind and has
    /// to go through `add`.
    #[inline]
    pub fn add_plain(&mut self, cell: &[u8], dot: DotUsage) -> bool {
        let known = self.values.is_none()
            && self.not_date.is_some()
            && match dot {
                DotUsage::Absent if number::is_zero_padded(cell) => self.zero_padded.is_some(),
                DotUsage::Absent => self.numbers.first.is_some(),
                DotUsage::Decimal => self.numbers.only[POINT].is_some(),
                DotUsage::Ambiguous => self.numbers.ambiguous[0].is_some(),
            };
        self.present += u64::from(known);
        self.numbers.count += u64::from(known);
        known
    }

    /// Parses a cell, and counts it `count` times. The first such cell is at `position`.
    pub fn add(&mut self, text: &str, position: RowPosition, count: u64, rules: &ParseRules) -> ParsedCell {
        self.present += count;
        let number = number::parse(text);
        let mut date = None;
        if number.is_none() || rules.numeric_dates {
            date = rules.date_format.as_ref().and_then(|format| date::parse_with_format(format, text));
        }
        if number.is_none() && date.is_none() {
            date = date::parse(text);
        }
        match &number {
            Some(number) => self.add_number(number, text, position, count),
            None => record_first(&mut self.not_number, position, text),
        }
        match date {
            Some(time) => self.add_date(time, text, position, count),
            None => record_first(&mut self.not_date, position, text),
        }
        let is_word = number.is_none() && date.is_none();
        if is_word && self.words.len() < MAX_TRACKED_WORDS {
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(text);
            if !self.words.contains(&hash) {
                self.words.push(hash);
            }
        }
        ParsedCell {
            number: number.map(|number| number.candidates).unwrap_or_default(),
            date: date.unwrap_or_default(),
        }
    }

    fn add_date(&mut self, time: ParsedTime, text: &str, position: RowPosition, count: u64) {
        self.dates.add(time.candidates, text, position, count);
        match time.offset {
            None => record_first(&mut self.without_offset, position, text),
            Some(offset)
                if self.offsets.len() < 2 && self.offsets.iter().all(|(known, _)| *known != offset) =>
            {
                self.offsets.push((offset, ExampleCell::new(position, text)));
            }
            Some(_) => {}
        }
    }

    fn add_number(&mut self, number: &number::ParsedNumber, text: &str, position: RowPosition, count: u64) {
        self.numbers.add(number.candidates, text, position, count);
        if number::is_zero_padded(text.as_bytes()) {
            record_first(&mut self.zero_padded, position, text);
        }
        if number.candidates.iter().flatten().any(|value| !(*value as f32).is_finite()) {
            record_first(&mut self.infinite, position, text);
        }
        if let Some(unit) = number.unit {
            self.with_unit += count;
            if self.units.len() < 2 && self.units.iter().all(|(known, _)| *known != unit) {
                self.units.push((unit, ExampleCell::new(position, text)));
            }
        }
        if let Some(values) = &mut self.values {
            values.insert(number.candidates.map(|candidate| candidate.map(|value| (value + 0.0).to_bits())));
        }
        self.values.take_if(|values| values.len() > MAX_TRACKED_VALUES);
    }
}
