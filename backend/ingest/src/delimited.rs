//! CSV with a header, numbers in its cells, and classes in one column.

use std::{
    collections::HashSet,
    fmt::Display,
    io::{self, BufReader, Read, Take, Write},
};

use csv::StringRecord;
use encoding_rs_io::DecodeReaderBytes;
use shoal_dataset::{Column, Kind, Schema, Writer};

use crate::{Error, MOST_FEATURES, Source, classes::Classes};

const LONGEST_ROW: u64 = 32 << 20;

/// A byte-order mark is dropped, and UTF-16 that has one becomes UTF-8.
fn text(source: &Source) -> Result<Box<dyn Read>, Error> {
    Ok(Box::new(DecodeReaderBytes::new(source.open()?)))
}

struct Rows<'a> {
    source: &'a Source,
    reader: csv::Reader<Take<Box<dyn Read>>>,
    record: StringRecord,
    /// The byte at which the search for the current row began.
    start: u64,
    empty: u64,
}

impl<'a> Rows<'a> {
    fn open(source: &'a Source) -> Result<Self, Error> {
        let reader =
            csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text(source)?.take(0));
        Ok(Self { source, reader, record: StringRecord::new(), start: 0, empty: 0 })
    }

    /// Moves to the next row that holds anything.
    fn advance(&mut self) -> Result<bool, Error> {
        loop {
            self.start = self.reader.position().byte();
            self.reader.get_mut().set_limit(LONGEST_ROW);
            let found =
                self.reader.read_record(&mut self.record).map_err(|error| match error.into_kind() {
                    csv::ErrorKind::Io(error) => self.source.unread(error),
                    _ => self.fault("this is not UTF-8 text; save the file as CSV in UTF-8"),
                })?;
            if self.reader.get_ref().limit() == 0 {
                return Err(self.fault(format!(
                    "a row is longer than {} MiB; is a quote left open?",
                    LONGEST_ROW >> 20
                )));
            }
            if !found || self.cells().any(|cell| !cell.is_empty()) {
                return Ok(found);
            }
            self.empty += 1;
        }
    }

    fn cells(&self) -> impl Iterator<Item = &str> {
        self.record.iter().map(str::trim)
    }

    fn fault(&self, problem: impl Display) -> Error {
        match self.line() {
            Ok(line) => self.source.fault(format!("line {line}: {problem}")),
            Err(error) => error,
        }
    }

    /// Reads the file again to count, since the parser's own count slips on CR, CRLF and blank lines.
    fn line(&self) -> Result<u64, Error> {
        let (mut line, mut previous) = (1, 0);
        for (place, byte) in (0..).zip(BufReader::new(text(self.source)?).bytes().map_while(io::Result::ok)) {
            match byte {
                b'\n' if previous == b'\r' => {}
                b'\n' | b'\r' => line += 1,
                _ if place >= self.start => break,
                _ => {}
            }
            previous = byte;
        }
        Ok(line)
    }
}

/// A cell's text for a message.
fn quoted(cell: &str) -> String {
    let start: String = cell.chars().take(60).collect();
    format!("{start:?}{}", if start.len() < cell.len() { "…" } else { "" })
}

/// pandas gives the names 0, 1, 2 and so on to columns that have none.
fn counts_up<'a>(names: impl Iterator<Item = &'a String>) -> bool {
    let places: Option<Vec<usize>> =
        names.filter(|name| !name.is_empty()).map(|name| name.parse().ok()).collect();
    places.is_some_and(|places| places.len() > 1 && places.iter().copied().eq(0..places.len()))
}

/// Gives a warning if the first line could also be a row of data.
fn check_not_data(names: &[String], target: usize) -> Result<Option<String>, String> {
    let features =
        || names.iter().enumerate().filter(move |(index, _)| *index != target).map(|(_, name)| name);
    if !features().all(|name| name.is_empty() || name.parse::<f64>().is_ok()) {
        Ok(None)
    } else if counts_up(features()) {
        Ok(Some("the first line counts up from 0, and was taken for a header".to_owned()))
    } else {
        Err("this is a row of numbers; the first line must be a header that names the columns".to_owned())
    }
}

fn check_header(names: &[String]) -> Result<(), String> {
    let named: Vec<&String> = names.iter().filter(|name| !name.is_empty()).collect();
    if let [only] = named[..] {
        return Err(format!(
            "the header has one column, {}; the first line must name two or more, with commas between them",
            quoted(only)
        ));
    }
    if named.len() > MOST_FEATURES {
        return Err(format!("there are {} columns, and the limit is {MOST_FEATURES}", named.len()));
    }
    let mut seen = HashSet::new();
    match named.into_iter().find(|name| !seen.insert(*name)) {
        Some(name) => Err(format!("two columns are named {}", quoted(name))),
        None => Ok(()),
    }
}

fn find_target(names: &[String], target: Option<&str>) -> Result<usize, String> {
    let found = match target.map(str::trim) {
        None => names.iter().rposition(|name| !name.is_empty()),
        Some(target) => names
            .iter()
            .position(|name| name == target)
            .or_else(|| target.parse::<usize>().ok()?.checked_sub(1)),
    };
    found.filter(|index| names.get(*index).is_some_and(|name| !name.is_empty())).ok_or_else(|| {
        let target = quoted(target.unwrap_or_default());
        format!(
            "`target` is {target}, which is neither a column's name nor a position from 1 to {}",
            names.len()
        )
    })
}

fn number(cell: &str) -> Result<[u8; 4], String> {
    match cell.parse::<f32>() {
        Ok(number) if number.is_finite() => Ok(number.to_le_bytes()),
        Ok(_) => Err(format!("{} is not a finite number within ±3.4e38", quoted(cell))),
        Err(_) if cell.is_empty() => Err("the cell is empty; fill it in or remove the row".to_owned()),
        Err(_) => Err(format!("{} is not a number such as -1234.5", quoted(cell))),
    }
}

fn class(cell: &str, classes: &mut Classes) -> Result<[u8; 4], String> {
    match cell.parse::<f64>() {
        _ if ["", "NA", "NaN", "nan"].contains(&cell) => {
            Err(format!("the row has no class, only {cell:?}; fill it in or remove the row"))
        }
        _ if cell.contains(['\n', '\r']) => {
            Err("the class runs over several lines; is a quote left open?".to_owned())
        }
        // One class, whether it was saved as 1, 1.0 or +1.
        Ok(whole) if whole.fract() == 0.0 && whole.abs() < 1e15 => classes.cell(&(whole as i64).to_string()),
        Ok(quantity) if quantity.fract().abs() > 0.0 => Err(format!(
            "{} is a quantity, not a class; name the column of classes as `target`",
            quoted(cell)
        )),
        _ => classes.cell(cell),
    }
}

pub fn convert(
    source: &Source,
    target: Option<&str>,
    writer: &mut Writer<impl Write>,
) -> Result<(Schema, Vec<String>), Error> {
    let mut rows = Rows::open(source)?;
    if !rows.advance()? {
        return Err(source.fault("the file is empty"));
    }
    let names: Vec<String> = rows.cells().map(str::to_owned).collect();
    check_header(&names).map_err(|problem| rows.fault(problem))?;
    let (by_default, target) =
        (target.is_none(), find_target(&names, target).map_err(|problem| source.fault(problem))?);
    let mut warnings = Vec::from_iter(check_not_data(&names, target).map_err(|problem| rows.fault(problem))?);

    let (mut classes, mut count, mut stored) = (Classes::default(), 0, Vec::new());
    while rows.advance()? {
        if rows.record.len() != names.len() {
            return Err(rows.fault(format!(
                "it has {} cells, and the header has {}",
                rows.record.len(),
                names.len()
            )));
        }
        stored.clear();
        for (index, (name, cell)) in names.iter().zip(rows.cells()).enumerate() {
            if !name.is_empty() {
                let value = if index == target { class(cell, &mut classes) } else { number(cell) };
                stored.extend(
                    value.map_err(|problem| rows.fault(format!("column {}: {problem}", quoted(name))))?,
                );
            } else if by_default && index > target && !cell.is_empty() {
                return Err(rows.fault("the last column has values but no name; name it, or give `target`"));
            }
        }
        writer.cells(&stored)?;
        count += 1;
    }

    warnings.extend(classes.doubts(count));
    let named = names.iter().filter(|name| !name.is_empty());
    let mut columns: Vec<Column> =
        named.map(|name| Column { name: name.clone(), kind: Kind::Number }).collect();
    let place = names[..target].iter().filter(|name| !name.is_empty()).count();
    columns[place] = classes.into_column(&names[target]).map_err(|problem| source.fault(problem))?;

    let skipped = [(names.len() - columns.len()) as u64, rows.empty];
    let counts = (["columns with no name were ignored", "empty rows were skipped"].iter().zip(skipped))
        .filter(|(_, count)| *count > 0)
        .map(|(what, count)| format!("{what}: {count}"));
    Ok((Schema { rows: count, columns, target: place }, warnings.into_iter().chain(counts).collect()))
}
