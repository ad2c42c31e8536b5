//! Opens CSV, TSV and similar files: detects the dialect, where the table starts, and its columns' names.

mod dialect;
mod layout;
mod rows;

use std::{collections::HashSet, io::BufRead};

use csv::ByteRecord;
use shoal_protocol::{Format, ReadingOptions};

pub use self::dialect::is_value;
use self::{
    dialect::SampleRow,
    layout::LayoutSample,
    rows::{DelimitedReader, line_at},
};
use super::{
    context::{FirstPart, ReadContext},
    options::OptionError,
    records::{RecordError, RecordReader, read_delimited_line},
};
use crate::{
    Error, Request, TrainingSchema,
    cell::{missing::MissingValues, quoted},
    file_set::ExtractedFile,
    limits::MAX_COLUMNS,
    source::ProgressMode,
    table::{
        Field, FieldType, InputTable, PANDAS_INDEX, UNNAMED,
        names::{self, NameError},
    },
    text::MalformedText,
};

const SAMPLE_BYTES: usize = 1 << 17;
const MIN_SAMPLE_LINES: usize = 5;
/// A sample of this size is enough, however few lines it has.
const LARGE_SAMPLE_BYTES: usize = 16 << 20;
/// The delimiters that are counted against the limit while the sample is read. A run of spaces is one
/// delimiter, so spaces are counted only when a row is split.
const COUNTED_DELIMITERS: &[u8] = b",;\t|";

/// Why a table's first row cannot give its columns' names.
#[derive(Debug, thiserror::Error)]
enum FirstRowError {
    #[error("there are more than the limit of {MAX_COLUMNS} columns")]
    TooManyColumns,
    #[error(transparent)]
    Malformed(#[from] MalformedText),
    #[error(transparent)]
    Name(#[from] NameError),
}

/// The start of the text, in whole lines.
#[derive(Default)]
struct FileStart {
    skipped_lines: u64,
    skipped_bytes: u64,
    /// The delimiter that Excel's `sep=;` line declares.
    delimiter: Option<u8>,
    sample: Vec<u8>,
}

/// Reads a sample of lines, after the first `skip` and any that are blank or declare the delimiter.
fn read_start(text: &mut dyn BufRead, skip: u64, delimiter: Option<u8>) -> Result<FileStart, RecordError> {
    let mut top = FileStart::default();
    let mut line = Vec::new();
    let mut lines = 0;
    let counted: Vec<u8> = COUNTED_DELIMITERS
        .iter()
        .copied()
        .filter(|byte| delimiter.is_none_or(|given| given == *byte))
        .collect();
    while top.sample.len() < if lines < MIN_SAMPLE_LINES { LARGE_SAMPLE_BYTES } else { SAMPLE_BYTES } {
        line.clear();
        if read_delimited_line(text, &mut line, &counted)? == 0 {
            break;
        }
        let hint = match line.strip_prefix(b"\"").unwrap_or(&line) {
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', byte, rest @ ..]
                if rest.len() < 4 && byte.is_ascii() =>
            {
                Some(*byte)
            }
            _ => None,
        };
        let hint = hint.filter(|byte| top.skipped_bytes == 0 && lines == 0 && !b"\"\r\n".contains(byte));
        top.delimiter = top.delimiter.or(hint);
        if top.skipped_lines < skip || hint.is_some() || (lines == 0 && line.trim_ascii().is_empty()) {
            top.skipped_lines += 1;
            top.skipped_bytes += line.len() as u64;
        } else {
            top.sample.extend_from_slice(&line);
            lines += 1;
        }
    }
    Ok(top)
}

fn given_delimiter(options: &ReadingOptions) -> Result<Option<u8>, OptionError> {
    match (options.delimiter.as_deref().map(str::as_bytes), options.format) {
        (Some(b"tab" | b"\t"), _) | (None, Some(Format::Tsv)) => Ok(Some(b'\t')),
        (Some(_), Some(Format::Tsv)) => Err(OptionError::DelimiterOfTsv),
        (Some(b"space"), _) => Ok(Some(b' ')),
        (Some([byte]), _) if !b"\"\r\n".contains(byte) => Ok(Some(*byte)),
        (Some(_), _) => Err(OptionError::Delimiter),
        (None, _) => Ok(None),
    }
}

/// Returns each column's name, which is empty if it has none. Without a header, the columns at the end that are
/// always empty have none.
fn column_names(
    sample: &LayoutSample,
    first_row: usize,
    header: bool,
    request: &Request,
) -> Result<Vec<String>, FirstRowError> {
    let first = &sample.rows[first_row].cells;
    let training = request.purpose.training_schema();
    if first.len() > MAX_COLUMNS {
        return Err(FirstRowError::TooManyColumns);
    } else if first.iter().any(|cell| cell.contains('\0') || (header && cell.contains('\u{fffd}'))) {
        return Err(MalformedText::new(&request.options).into());
    }
    if header {
        names::check_length(first.iter().map(String::as_str))?;
    }
    let inputs_are_named =
        |training: &TrainingSchema| training.inputs().all(|column| first.contains(&column.name));
    if header
        && training
            .is_none_or(|training| training.reading.header != Some(false) || inputs_are_named(training))
    {
        let mut names = first.clone();
        // NumPy writes its header as a comment.
        names[0] = names[0]
            .strip_prefix("# ")
            .filter(|name| !name.starts_with("of "))
            .unwrap_or(&names[0])
            .to_owned();
        names.splice(..0, sample.has_row_names(first_row).then(String::new));
        return Ok(names);
    }
    let used =
        |row: &SampleRow| row.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
    let width = sample.rows[first_row..].iter().map(used).max().unwrap_or(0);
    let width = width.max(names::training_names(request).map_or(0, |names| names.len())).min(first.len());
    let mut names = names::by_position(width, request)?;
    names.resize(first.len(), String::new());
    Ok(names)
}

/// Returns whether a later part has a header. It has none if one file was cut into parts by its lines.
fn has_own_header(sample: &LayoutSample, first_row: usize, first: &FirstPart) -> bool {
    let is_same = || sample.rows[first_row].cells.iter().eq(first.fields.iter().map(|field| &field.name));
    first.reading.header == Some(true) && (is_same() || sample.is_header(first_row, false))
}

fn field((name, position): (String, usize)) -> Field {
    match name.as_str() {
        "" => Field::new(format!("(column {position})"), UNNAMED),
        "Unnamed: 0" => Field::new(name, PANDAS_INDEX),
        _ => Field::new(name, FieldType::Text),
    }
}

/// Opens a delimited file, and fills in the options that it detects. `first` is given for a later part of a table.
pub fn open<'a>(
    file: ExtractedFile,
    mut reading: ReadingOptions,
    ReadContext { request, env, encoding }: ReadContext<'a>,
    first: Option<&FirstPart>,
) -> Result<InputTable<'a>, Error> {
    let source = file.source.clone();
    let training = request.purpose.training_schema();
    reading.delimiter = reading.delimiter.or_else(|| first?.reading.delimiter.clone());
    let delimiter = given_delimiter(&reading).map_err(|problem| source.error(problem))?;
    let top = read_start(
        &mut source.text_reader(encoding, env, ProgressMode::Silent)?,
        reading.skip_rows.unwrap_or(0),
        delimiter,
    );
    let top = top.map_err(|error| error.into_error(|| "near the top".to_owned(), &source, env))?;
    let by_option =
        reading.target.iter().chain(&reading.ignore).chain(&reading.categorical).chain(&reading.numeric);
    let expected = by_option.map(String::as_str).chain(names::training_names(request).unwrap_or_default());
    let expected =
        expected.chain(first.iter().flat_map(|first| &first.fields).map(|field| field.name.as_str()));
    let expected: HashSet<&str> = expected.filter(|name| !dialect::is_value(name)).collect();
    let may_be_single =
        request.labels.is_some() || training.is_some_and(|training| training.inputs().count() == 1);
    let dialect = match delimiter.or(top.delimiter) {
        Some(delimiter) => dialect::with_delimiter(&top.sample, delimiter),
        None => dialect::detect(&top.sample, &expected, may_be_single),
    };

    let rows = dialect::rows(&top.sample, dialect);
    if rows.is_empty() {
        let first = RecordReader::new(Box::new(&top.sample[..]), dialect).next(&mut ByteRecord::new());
        if let Err(error @ (RecordError::TooLong | RecordError::TooManyDelimiters)) = first {
            return Err(error.into_error(|| format!("line {}", top.skipped_lines + 1), &source, env));
        }
        return Err(source.error(match top.sample.contains(&b'"') {
            true => format!("line {}: a quote is never closed", top.skipped_lines + 1),
            false if reading.skip_rows > Some(0) => "nothing is left after `skip_rows`".to_owned(),
            false => "the file is empty".to_owned(),
        }));
    }
    let missing = MissingValues::new(
        reading.na.as_deref().or(training.and_then(|training| training.reading.na.as_deref())),
    );
    let sample = LayoutSample { rows: &rows, missing: &missing, expected: &expected };
    let first_row = if reading.skip_rows.is_some() { 0 } else { sample.title_rows() };
    let header_by_default = training.is_none_or(|training| training.reading.header != Some(false));
    let header = match first {
        Some(first) => has_own_header(&sample, first_row, first),
        None => reading.header.unwrap_or_else(|| sample.is_header(first_row, header_by_default)),
    };
    let line = top.skipped_lines + line_at(&top.sample[..], rows[first_row].start);
    let (named, fields): (usize, Vec<Field>) = match first {
        Some(FirstPart { fields, .. }) if !header => (
            fields.iter().rposition(|field| field.field_type != UNNAMED).map_or(0, |last| last + 1),
            fields.clone(),
        ),
        _ => {
            let names = column_names(&sample, first_row, header, request)
                .map_err(|problem| source.error(format!("line {line}: {problem}")))?;
            (
                names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1),
                names.into_iter().zip(1..).map(field).collect(),
            )
        }
    };

    let mut warnings = Vec::new();
    if first_row > 0 {
        let title = quoted(rows[0].cells.join(" ").trim());
        warnings.push(format!(
            "lines above the table, such as {title}, were skipped (see `skip_rows`): {}",
            line - 1
        ));
    }
    if reading.header.is_none() && header_by_default && !header {
        warnings.push(format!("line {line} was taken for data, so columns go by position (see `header`)"));
    } else if reading.header.is_none()
        && header
        && rows[first_row].cells.iter().any(|cell| dialect::is_value(cell))
    {
        warnings.push(format!("line {line} has numbers, and was taken for a header (see `header`)"));
    }
    let widths = named..=fields.len().max(dialect::usual_width(&rows[first_row..]));
    reading.format =
        request.options.format.or(Some(if dialect.delimiter == b'\t' { Format::Tsv } else { Format::Csv }));
    reading.header = Some(header);
    reading.skip_rows = Some(line - 1);
    reading.delimiter = Some(match dialect.delimiter {
        b'\t' => "tab".to_owned(),
        b' ' => "space".to_owned(),
        byte => char::from(byte).to_string(),
    });
    let start = top.skipped_bytes + rows[first_row].start;
    let reader =
        DelimitedReader { file, env, encoding, dialect, start, header, fields: fields.len(), widths };
    Ok(InputTable { warnings, ..InputTable::new(source, fields, reading, reader) })
}
