//! Adds the targets from a second file as a table's last column. The file is IDX, NumPy, or text with one value
//! a line.

use std::io::BufRead;

use csv::ByteRecord;
use encoding_rs::Encoding;
use shoal_protocol::Format;

use super::{
    arrays::ArrayReader,
    context::ReadContext,
    delimited::is_value,
    records::read_line,
    signature::{self, Signature},
};
use crate::{
    ConversionEnv, Error,
    cell::{missing::MissingValues, quoted},
    file_set::ExtractedFile,
    limits::MAX_CELL_BYTES,
    source::ProgressMode,
    table::{Field, FieldType, InputTable, RowCursor, RowPosition, SkippedRows, TableReader},
};

/// An open file of labels.
enum LabelStream<'a> {
    Array(Box<ArrayReader<'a>>),
    Lines(Box<dyn BufRead + 'a>),
}

/// Wraps a table's reader, and appends a label to each row.
struct LabelledReader<'a> {
    table: Box<dyn TableReader + 'a>,
    table_name: String,
    /// The number of fields before the labels.
    width: usize,
    file: ExtractedFile,
    encoding: &'static Encoding,
    env: &'a ConversionEnv<'a>,
    /// The format of an array of labels, or `None` for lines of text.
    format: Option<Format>,
    has_header: bool,
}

/// Returns the table with the labels in `file` as a last column called `name`.
pub fn join<'a>(
    mut table: InputTable<'a>,
    file: ExtractedFile,
    name: &str,
    ReadContext { request, env, encoding }: ReadContext<'a>,
) -> Result<InputTable<'a>, Error> {
    let source = &file.source.clone();
    let format = match signature::detect(source, env)? {
        Signature::Known(format @ (Format::Idx | Format::Npy)) => Some(format),
        Signature::Text => None,
        _ => {
            return Err(
                source.error("`labels` must be an IDX file, a .npy file, or text with one value a line")
            );
        }
    };
    let width = table.fields.len();
    if table.fields.iter().any(|field| field.name == name) {
        return Err(table.source.error(format!(
            "it has a column {} of its own; leave out `labels`, or remove the column",
            quoted(name)
        )));
    }
    let mut reader = LabelledReader {
        table: table.reader,
        table_name: table.source.name.clone(),
        width,
        file,
        encoding,
        env,
        format,
        has_header: false,
    };
    let (field_type, has_header) = reader.inspect(&MissingValues::new(request.options.na.as_deref()))?;
    reader.has_header = has_header;
    if has_header {
        table.warnings.push(format!("the first line of {} was taken for a header", source.name));
    }
    table.fields.push(Field::new(name, field_type));
    Ok(InputTable { reader: Box::new(reader), ..table })
}

impl LabelledReader<'_> {
    /// Returns the labels' type, and whether a header comes before them.
    fn inspect(&self, missing: &MissingValues) -> Result<(FieldType, bool), Error> {
        match self.labels()? {
            LabelStream::Array(items) if items.values > 1 => Err(self
                .file
                .source
                .error("it has several values a row, as images or one-hot labels do; `labels` needs one")),
            LabelStream::Array(items) if items.header.element.is_text() => Ok((FieldType::Text, false)),
            LabelStream::Array(_) => Ok((FieldType::Numbers, false)),
            mut lines => {
                let mut start = [Vec::new(), Vec::new()];
                for (done, line) in (0..).zip(&mut start) {
                    self.read_label(&mut lines, line, done)?;
                }
                let [first, second] = start.map(|line| String::from_utf8_lossy(&line).into_owned());
                let is_name = ["label", "labels", "class", "target"].contains(&first.to_lowercase().as_str());
                Ok((
                    FieldType::Text,
                    is_name || (!missing.contains(&first, true) && !is_value(&first) && is_value(&second)),
                ))
            }
        }
    }

    /// Opens the file at its first label.
    fn labels(&self) -> Result<LabelStream<'_>, Error> {
        let mut labels = match self.format {
            Some(format) => LabelStream::Array(Box::new(ArrayReader::open(
                &self.file.source,
                format,
                self.env,
                ProgressMode::Silent,
            )?)),
            None => LabelStream::Lines(self.file.source.text_reader(
                self.encoding,
                self.env,
                ProgressMode::Silent,
            )?),
        };
        if self.has_header {
            self.read_label(&mut labels, &mut Vec::new(), 0)?;
        }
        Ok(labels)
    }

    /// Replaces `label` with the next one, and returns whether there was one. `done` labels have been read
    /// before it.
    fn read_label(&self, labels: &mut LabelStream, label: &mut Vec<u8>, done: u64) -> Result<bool, Error> {
        label.clear();
        match labels {
            LabelStream::Array(items) => {
                let Some(item) = items.next()? else { return Ok(false) };
                item.header.format(item.elements, label);
                Ok(true)
            }
            LabelStream::Lines(text) => {
                let line = || format!("line {}", done + 1 + u64::from(self.has_header));
                let length = read_line(text, label)
                    .map_err(|error| error.into_error(line, &self.file.source, self.env))?;
                if length > MAX_CELL_BYTES {
                    let problem =
                        format!("{}: the label is longer than the limit of {MAX_CELL_BYTES} bytes", line());
                    return Err(self.file.source.error(problem));
                }
                let trimmed = label.trim_ascii();
                let inner = trimmed.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
                let text = String::from_utf8_lossy(trimmed);
                if inner.is_none_or(|inner| inner.contains(&b'"'))
                    && text.contains([',', ';', '\t'])
                    && !is_value(&text)
                {
                    return Err(self.file.source.error(format!(
                        "{}: {} is several cells; `labels` needs one value a line",
                        line(),
                        quoted(&text)
                    )));
                }
                *label = inner.unwrap_or(trimmed).to_vec();
                Ok(length > 0)
            }
        }
    }
}

struct LabelledCursor<'a> {
    reader: &'a LabelledReader<'a>,
    rows: Box<dyn RowCursor + 'a>,
    labels: LabelStream<'a>,
    label: Vec<u8>,
    done: u64,
}

impl TableReader for LabelledReader<'_> {
    fn rows(&self) -> Result<Box<dyn RowCursor + '_>, Error> {
        Ok(Box::new(LabelledCursor {
            reader: self,
            rows: self.table.rows()?,
            labels: self.labels()?,
            label: Vec::new(),
            done: 0,
        }))
    }

    fn locate(&self, position: RowPosition) -> String {
        self.table.locate(position)
    }
}

impl RowCursor for LabelledCursor<'_> {
    fn next(&mut self, row: &mut ByteRecord) -> Result<Option<RowPosition>, Error> {
        let position = self.rows.next(row)?;
        let reader = self.reader;
        let mut more = reader.read_label(&mut self.labels, &mut self.label, self.done)?;
        if position.is_some() && more {
            self.done += 1;
            row.truncate(reader.width);
            row.push_field(&self.label);
            return Ok(position);
        }
        let mut rows = self.done + u64::from(position.is_some());
        let mut labels = self.done;
        while position.is_some() && self.rows.next(row)?.is_some() {
            rows += 1;
        }
        while more {
            // Blank lines at the end are not labels.
            labels += u64::from(!self.label.is_empty() || reader.format.is_some());
            more = reader.read_label(&mut self.labels, &mut self.label, labels)?;
        }
        if rows != labels {
            let hint = if labels == rows + 1 && reader.format.is_none() {
                "; if its first line is a header, remove that"
            } else {
                ""
            };
            return Err(reader
                .file
                .source
                .error(format!("it has {labels} labels, but {} has {rows} rows{hint}", reader.table_name)));
        }
        Ok(None)
    }

    fn skipped(&self) -> SkippedRows {
        self.rows.skipped()
    }
}
