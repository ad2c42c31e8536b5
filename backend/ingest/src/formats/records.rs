//! Splits text into lines, and into records of cells.

use std::io::{self, BufRead, Chain, Read};

use csv::ByteRecord;

use crate::{
    ConversionEnv, Error, Source,
    limits::{MAX_COLUMNS, MAX_DELIMITERS, MAX_ROW_BYTES},
};

/// A line that is appended to the text. The `csv` crate silently closes a quote that is open at the end of a
/// file, and such a cell can be recognized by ending with this line.
const END_MARKER: &[u8] = b"\n\x1e\x03\x1e";
const BUFFER_BYTES: usize = 1 << 16;

/// How the cells of a line are separated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dialect {
    /// The byte between cells. A space stands for any run of spaces and tabs.
    pub delimiter: u8,
    /// Whether spaces follow each delimiter, even before a quote.
    pub padded: bool,
}

/// Why a line or a record cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a quote is never closed; is the file truncated?")]
    OpenQuote,
    #[error("the row is longer than the limit of {} MiB; is a quote left open?", MAX_ROW_BYTES >> 20)]
    TooLong,
    #[error(
        "the row is past the limit of {MAX_DELIMITERS} delimiters; a table has up to {MAX_COLUMNS} columns"
    )]
    TooManyDelimiters,
}

impl RecordError {
    /// Adds the file's name to the message, and the row's location, which `line` is called for if it is needed.
    pub fn into_error(self, line: impl FnOnce() -> String, source: &Source, env: &ConversionEnv) -> Error {
        match self {
            Self::Io(error) => source.read_error(error, env),
            problem => source.error(format!("{}: {problem}", line())),
        }
    }
}

/// Appends a line with its ending of LF, CRLF or CR, and returns its length, which is zero at the end of the text.
pub fn read_line(text: &mut dyn BufRead, line: &mut Vec<u8>) -> Result<usize, RecordError> {
    read_delimited_line(text, line, &[])
}

/// Does what `read_line` does, but fails as soon as the line has too many of any one of the `delimiters`.
pub fn read_delimited_line(
    text: &mut dyn BufRead,
    line: &mut Vec<u8>,
    delimiters: &[u8],
) -> Result<usize, RecordError> {
    let before = line.len();
    let mut counts = vec![0; delimiters.len()];
    loop {
        let buffer = text.fill_buf()?;
        let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
        let length = end.map_or(buffer.len(), |end| end + 1);
        for (total, delimiter) in counts.iter_mut().zip(delimiters) {
            *total += count(&buffer[..length], *delimiter);
            if *total > MAX_DELIMITERS {
                return Err(RecordError::TooManyDelimiters);
            }
        }
        line.extend_from_slice(&buffer[..length]);
        text.consume(length);
        if line.len() > MAX_ROW_BYTES {
            return Err(RecordError::TooLong);
        }
        if end.is_some() && line.ends_with(b"\r") && text.fill_buf()?.starts_with(b"\n") {
            line.push(b'\n');
            text.consume(1);
        }
        if end.is_some() || length == 0 {
            return Ok(line.len() - before);
        }
    }
}

fn count(bytes: &[u8], wanted: u8) -> usize {
    bytes.iter().filter(|byte| **byte == wanted).count()
}

type BoxedText<'a> = Box<dyn BufRead + 'a>;

/// The text, followed by `END_MARKER`. It reports the end of the file once a row passes a limit, since the
/// `csv` crate has no limits.
pub struct BoundedText<'a> {
    text: Chain<BoxedText<'a>, &'static [u8]>,
    delimiter: u8,
    /// The number of bytes in the buffers that have been read since the row began.
    row_bytes: usize,
    /// The number of delimiters in those buffers, apart from the first.
    row_delimiters: usize,
}

impl BoundedText<'_> {
    fn exceeded_limit(&self) -> Option<RecordError> {
        if self.row_delimiters > MAX_DELIMITERS + BUFFER_BYTES {
            Some(RecordError::TooManyDelimiters)
        } else if self.row_bytes >= MAX_ROW_BYTES + BUFFER_BYTES {
            Some(RecordError::TooLong)
        } else {
            None
        }
    }
}

impl Read for BoundedText<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.exceeded_limit().is_some() {
            return Ok(0);
        }
        let length = self.text.read(buffer)?;
        // Only a row that is longer than a buffer pays for the counting.
        if self.row_bytes > 0 {
            self.row_delimiters += count(&buffer[..length], self.delimiter);
        }
        self.row_bytes += length;
        Ok(length)
    }
}

/// Reads the records of a delimited text.
pub enum RecordReader<'a> {
    /// The `csv` crate's parser.
    Strict { reader: Box<csv::Reader<BoundedText<'a>>>, ended: bool },
    /// A parser for what the `csv` crate does not read: runs of spaces, and spaces before a quote.
    Loose { text: BoxedText<'a>, delimiter: u8, line: Vec<u8>, cell: Vec<u8>, position: u64 },
}

impl<'a> RecordReader<'a> {
    pub fn new(text: BoxedText<'a>, Dialect { delimiter, padded }: Dialect) -> Self {
        if padded || delimiter == b' ' {
            return Self::Loose { text, delimiter, line: Vec::new(), cell: Vec::new(), position: 0 };
        }
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(delimiter).buffer_capacity(BUFFER_BYTES);
        let text = BoundedText { text: text.chain(END_MARKER), delimiter, row_bytes: 0, row_delimiters: 0 };
        Self::Strict { reader: Box::new(builder.from_reader(text)), ended: false }
    }

    /// Returns the byte at which the search for the next record begins.
    pub fn position(&self) -> u64 {
        match self {
            Self::Strict { reader, .. } => reader.position().byte(),
            Self::Loose { position, .. } => *position,
        }
    }

    /// Replaces `record` with the next one, skipping blank lines, and returns whether there was one.
    pub fn next(&mut self, record: &mut ByteRecord) -> Result<bool, RecordError> {
        match self {
            Self::Strict { ended: true, .. } => Ok(false),
            Self::Strict { reader, ended } => {
                reader.get_mut().row_bytes = 0;
                reader.get_mut().row_delimiters = 0;
                let found = reader.read_byte_record(record).map_err(|error| match error.into_kind() {
                    csv::ErrorKind::Io(error) => error,
                    other => io::Error::other(format!("{other:?}")),
                })?;
                if let Some(error) = reader.get_ref().exceeded_limit() {
                    return Err(error);
                }
                *ended = !found
                    || reader.get_ref().text.get_ref().1.is_empty()
                        && record.as_slice().ends_with(&END_MARKER[1..]);
                if *ended && record.as_slice().ends_with(END_MARKER) {
                    Err(RecordError::OpenQuote)
                } else {
                    Ok(!*ended)
                }
            }
            Self::Loose { text, delimiter, line, cell, position } => loop {
                line.clear();
                if read_line(text, line)? == 0 {
                    return Ok(false);
                }
                let blank = line.trim_ascii().is_empty();
                if !blank {
                    split(text, line, *delimiter, cell, record)?;
                }
                *position += line.len() as u64;
                if !blank {
                    return Ok(true);
                }
            },
        }
    }
}

/// Splits `line`, and adds further lines to it while a quote is open.
fn split(
    text: &mut dyn BufRead,
    line: &mut Vec<u8>,
    delimiter: u8,
    cell: &mut Vec<u8>,
    record: &mut ByteRecord,
) -> Result<(), RecordError> {
    let spaced = delimiter == b' ';
    let is_padding = |byte: &&u8| **byte == b' ' || (spaced && **byte == b'\t');
    let is_end = |byte: u8| byte == delimiter || matches!(byte, b'\n' | b'\r') || (spaced && byte == b'\t');
    let mut offset = 0;
    record.clear();
    loop {
        offset += line[offset..].iter().take_while(is_padding).count();
        if spaced && matches!(line.get(offset), None | Some(b'\n' | b'\r')) {
            return Ok(());
        }
        cell.clear();
        // A doubled quote closes one quoted run and opens the next.
        let opening = offset;
        while line.get(offset) == Some(&b'"') {
            if offset > opening {
                cell.push(b'"');
            }
            offset += 1;
            loop {
                let run = line[offset..].iter().take_while(|byte| **byte != b'"').count();
                cell.extend_from_slice(&line[offset..][..run]);
                offset += run;
                if offset < line.len() {
                    break;
                } else if read_line(text, line)? == 0 {
                    return Err(RecordError::OpenQuote);
                }
            }
            offset += 1;
        }
        let run = line[offset..].iter().take_while(|byte| !is_end(**byte)).count();
        cell.extend_from_slice(&line[offset..][..run]);
        if record.len() > MAX_DELIMITERS {
            return Err(RecordError::TooManyDelimiters);
        }
        record.push_field(cell);
        offset += run;
        if matches!(line.get(offset), None | Some(b'\n' | b'\r')) {
            return Ok(());
        }
        offset += 1;
    }
}
