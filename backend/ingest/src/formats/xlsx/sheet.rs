//! Copies a workbook's sheet to a CSV file that has a record for each of its rows.

use std::{
    collections::HashMap,
    fmt::Display,
    fs::File,
    io::{self, BufReader, Seek},
};

use calamine::{DataRef, Dimensions, ExcelDateTime, Xlsx};
use csv::{ByteRecord, ReaderBuilder, WriterBuilder};
use tempfile::NamedTempFile;

use crate::{
    ConversionEnv, Error, Source,
    file_set::ExtractedFile,
    formats::format_cell,
    limits::MAX_COLUMNS,
    table::{RowCursor, RowPosition, TableReader},
};

// In the first copy, one of these tags comes before the text of each cell that has any.
const NUMBER: u8 = b'n';
const TEXT: u8 = b't';
/// The tag of a formula whose value is 0, which is what programs that cannot calculate formulas save.
const FORMULA_OF_ZERO: u8 = b'f';

pub type Workbook = Xlsx<BufReader<File>>;

/// Returns the error for a workbook that cannot be parsed.
pub fn damaged_error(source: &Source, error: impl Display) -> Error {
    source.error(format!("the workbook is damaged; open it in Excel and save it again ({error})"))
}

/// A sheet as a temporary CSV file.
pub struct SheetCopy {
    pub file: ExtractedFile,
    /// For each column, whether all its numbers are typed, so that none has a decimal comma.
    pub typed_columns: Vec<bool>,
    pub warning: Option<String>,
}

/// What kinds of cell one column of the sheet has.
#[derive(Clone, Default)]
struct SheetColumn {
    has_values: bool,
    has_typed_numbers: bool,
    has_numbers_in_text: bool,
}

/// What the first copy finds out about the sheet.
#[derive(Default)]
struct SheetStats {
    columns: Vec<SheetColumn>,
    formulas: u64,
    has_calculated_formula: bool,
}

/// Gives each cell of a merged range in one column the value that only its top cell holds.
struct MergedCells {
    /// The last row of each range, by its first row and its column.
    ranges: HashMap<(u32, u32), u32>,
    /// For each column, the last row of the range that is being filled, and its value.
    open: HashMap<u32, (u32, Vec<u8>)>,
}

impl MergedCells {
    fn new(ranges: &[Dimensions]) -> Self {
        let in_one_column = ranges.iter().filter(|range| range.start.1 == range.end.1);
        Self { ranges: in_one_column.map(|range| (range.start, range.end.0)).collect(), open: HashMap::new() }
    }

    fn fill<'a>(&'a mut self, address @ (row, column): (u32, u32), cell: &'a [u8]) -> &'a [u8] {
        if let Some(last) = self.ranges.get(&address) {
            self.open.insert(column, (*last, cell.to_vec()));
        }
        self.open.get(&column).filter(|(last, _)| row <= *last).map_or(cell, |(_, value)| value)
    }
}

fn format_date_time(time: &ExcelDateTime, text: &mut Vec<u8>) {
    let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
    let fraction = if milli > 0 { format!(".{milli:03}") } else { String::new() };
    if time.is_duration() || time.as_f64() < 1.0 {
        let seconds = (time.as_f64() * 86_400_000.0).round() as i64 / 1000;
        format_cell::display(
            format_args!("{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60),
            text,
        );
    } else if (hour, minute, second, milli) == (0, 0, 0, 0) {
        format_cell::display(format_args!("{year}-{month:02}-{day:02}"), text);
    } else {
        format_cell::display(
            format_args!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}{fraction}"),
            text,
        );
    }
}

fn format_tagged_cell(value: &DataRef, column: &mut SheetColumn, cell: &mut Vec<u8>) {
    let is_number = matches!(value, DataRef::Int(_) | DataRef::Float(_));
    cell.clear();
    cell.push(if is_number { NUMBER } else { TEXT });
    column.has_values = true;
    column.has_typed_numbers |= is_number;
    let mut text = |text: &str| {
        column.has_numbers_in_text = column.has_numbers_in_text || format_cell::has_decimal_separator(text);
        cell.extend_from_slice(text.as_bytes());
    };
    match value {
        DataRef::String(value) | DataRef::DateTimeIso(value) | DataRef::DurationIso(value) => text(value),
        DataRef::SharedString(value) => text(value),
        DataRef::Int(value) => format_cell::integer((*value).into(), cell),
        DataRef::Float(value) if value.fract() == 0.0 && value.abs() < 1e18 => {
            format_cell::integer(*value as i128, cell)
        }
        DataRef::Float(value) => format_cell::float64(*value, cell),
        DataRef::Bool(value) => format_cell::display(value, cell),
        DataRef::DateTime(time) => format_date_time(time, cell),
        DataRef::Error(error) => format_cell::display(error, cell),
        DataRef::Empty => {}
    }
}

/// Writes CSV records, and fails once they are past the limits on bytes.
struct LimitedCsvWriter<'a, W: io::Write> {
    writer: csv::Writer<W>,
    bytes: u64,
    source: &'a Source,
    env: &'a ConversionEnv<'a>,
}

impl<'a, W: io::Write> LimitedCsvWriter<'a, W> {
    fn new(file: W, source: &'a Source, env: &'a ConversionEnv<'a>) -> Self {
        Self {
            writer: WriterBuilder::new().flexible(true).buffer_capacity(1 << 16).from_writer(file),
            bytes: 0,
            source,
            env,
        }
    }

    /// Writes the record, and clears it.
    fn write(&mut self, record: &mut ByteRecord) -> Result<(), Error> {
        self.env.progress.check()?;
        self.bytes += (record.as_slice().len() + record.len() + 1) as u64;
        if self.bytes > self.env.max_read_bytes {
            return Err(self.source.too_large_error(self.env));
        } else if self.bytes > self.env.max_write_bytes / 2 {
            return Err(Error::Write(io::ErrorKind::StorageFull.into()));
        }
        self.writer.write_byte_record(record).map_err(io::Error::from)?;
        record.clear();
        Ok(())
    }
}

/// Writes the first copy, whose records end at their last value, since the sheet's width is known only at its end.
fn write_ragged(
    workbook: &mut Workbook,
    name: &str,
    mut output: LimitedCsvWriter<impl io::Write>,
) -> Result<SheetStats, Error> {
    let source = output.source;
    let mut cells = workbook.worksheet_cells_reader(name).map_err(|error| damaged_error(source, error))?;
    let rows = u64::from(cells.dimensions().end.0) + 1;
    let mut stats = SheetStats::default();
    let mut record = ByteRecord::new();
    let mut text = Vec::new();
    let mut current_row = 0;
    while let Some(cell) =
        cells.next_cell_with_formula_metadata().map_err(|error| damaged_error(source, error))?
    {
        let may_be_uncalculated =
            cell.formula.is_some() && matches!(cell.value, DataRef::Empty | DataRef::Float(0.0));
        stats.formulas += u64::from(cell.formula.is_some());
        stats.has_calculated_formula |= cell.formula.is_some() && !may_be_uncalculated;
        if matches!(cell.value, DataRef::Empty | DataRef::SharedString("")) {
            continue;
        }
        let row = cell.pos.0;
        let column = cell.pos.1 as usize;
        while current_row < row {
            output.write(&mut record)?;
            output.env.progress.report(current_row.into(), rows);
            current_row += 1;
        }
        if row < current_row || column < record.len() || column >= MAX_COLUMNS {
            return Err(damaged_error(source, "its cells are out of order"));
        }
        stats.columns.resize(stats.columns.len().max(column + 1), SheetColumn::default());
        format_tagged_cell(&cell.value, &mut stats.columns[column], &mut text);
        if may_be_uncalculated {
            text[0] = FORMULA_OF_ZERO;
        }
        (record.len()..column).for_each(|_| record.push_field(b""));
        record.push_field(&text);
        source.check_row_length(row.into(), record.as_slice().len())?;
    }
    output.write(&mut record)?;
    output.writer.flush()?;
    Ok(stats)
}

/// Copies a sheet in two steps: to ragged records of tagged cells, and from those to records of one width.
pub fn copy(
    workbook: &mut Workbook,
    name: &str,
    merged: &[Dimensions],
    source: &Source,
    env: &ConversionEnv,
) -> Result<SheetCopy, Error> {
    let mut ragged = tempfile::tempfile_in(env.scratch)?;
    let SheetStats { columns, formulas, has_calculated_formula } =
        write_ragged(workbook, name, LimitedCsvWriter::new(&ragged, source, env))?;
    let margin = columns.iter().position(|column| column.has_values);
    let margin = margin.ok_or_else(|| source.error(format!("the sheet {name:?} is empty")))?;
    ragged.rewind()?;

    let padded = NamedTempFile::new_in(env.scratch)?;
    let mut output = LimitedCsvWriter::new(padded.as_file(), source, env);
    let mut reader =
        ReaderBuilder::new().has_headers(false).flexible(true).buffer_capacity(1 << 16).from_reader(ragged);
    let mut tagged = ByteRecord::new();
    let mut record = ByteRecord::new();
    let mut number = Vec::new();
    let mut merges = MergedCells::new(merged);
    let mut row = 0;
    while reader.read_byte_record(&mut tagged).map_err(io::Error::from)? {
        for (index, column) in columns.iter().enumerate().skip(margin) {
            match merges.fill((row, index as u32), tagged.get(index).unwrap_or_default()).split_first() {
                Some((&FORMULA_OF_ZERO, _)) if !has_calculated_formula => record.push_field(b""),
                Some((&NUMBER, digits)) if column.has_numbers_in_text => {
                    digits.clone_into(&mut number);
                    format_cell::disambiguate_point(&mut number);
                    record.push_field(&number);
                }
                cell => record.push_field(cell.map_or(b"", |(_, text)| text)),
            }
            source.check_row_length(row.into(), record.as_slice().len())?;
        }
        output.write(&mut record)?;
        row += 1;
    }
    output.writer.flush()?;
    drop(output);
    let typed_columns = columns[margin..]
        .iter()
        .map(|column| column.has_typed_numbers && !column.has_numbers_in_text)
        .collect();
    let warning = (formulas > 0 && !has_calculated_formula).then(|| {
        format!("its {formulas} formulas seem never to have been calculated, and were read as missing; open the workbook in Excel and save it")
    });
    Ok(SheetCopy { file: ExtractedFile::temporary(padded, source.name.clone()), typed_columns, warning })
}

/// Wraps the reader of the copy, so that messages name the sheet's row. That differs from the copy's line once
/// a cell has a line break.
pub struct SheetReader<'a> {
    pub reader: Box<dyn TableReader + 'a>,
    pub csv: Source,
}

impl TableReader for SheetReader<'_> {
    fn rows(&self) -> Result<Box<dyn RowCursor + '_>, Error> {
        self.reader.rows()
    }

    fn locate(&self, position: RowPosition) -> String {
        let Ok(reader) = ReaderBuilder::new().has_headers(false).from_path(&self.csv.path) else {
            return self.reader.locate(position);
        };
        let starts = reader.into_byte_records().map_while(|record| Some(record.ok()?.position()?.byte()));
        format!("row {}", starts.take_while(|start| *start <= position).count())
    }
}
