//! Reads LIBSVM files, in which each line has a label and then `index:value` for the values that are not zero.

use std::io::BufRead;

use csv::ByteRecord;
use shoal_protocol::Format;

use super::{context::ReadContext, records::read_line};
use crate::{
    Error,
    cell::{QUOTED_CHARS, quoted, text_prefix},
    file_set::ExtractedFile,
    source::ProgressMode,
    table::{Field, FieldType, InputTable, RowCursor, RowPosition, TableReader, names},
};

/// Why a line is not a LIBSVM row. The text in a variant is the token, quoted.
#[derive(Debug, thiserror::Error)]
enum LibsvmError {
    #[error("{0} is several labels, and a row can have only one")]
    SeveralLabels(String),
    #[error("the value of {0} is not a finite number within ±3.4e38")]
    NotFinite(String),
    #[error("{0} is not an index and a value, such as 3:0.5")]
    NotAPair(String),
    #[error("the index {0} comes twice")]
    DuplicateIndex(u32),
}

/// Returns the tokens of a line, leaving out its comment and any `qid:`.
fn tokens(line: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let data = line.split(|byte| *byte == b'#').next().unwrap_or_default();
    data.split(u8::is_ascii_whitespace).filter(|token| !token.is_empty() && !token.starts_with(b"qid:"))
}

fn parse_pair(token: &[u8]) -> Option<(u32, f32)> {
    let colon = token.iter().position(|byte| *byte == b':')?;
    let index = str::from_utf8(&token[..colon]).ok()?.parse().ok()?;
    Some((index, fast_float2::parse::<f64, _>(&token[colon + 1..]).ok()? as f32))
}

/// Returns whether a text looks like LIBSVM: most tokens after each line's first are pairs, and the first line
/// is not a header above times such as 10:30.
pub fn is_libsvm(start: &[u8]) -> bool {
    let lines = start
        .split(|byte| matches!(byte, b'\n' | b'\r'))
        .map(tokens)
        .filter(|line| line.clone().next().is_some());
    let is_label = |token: &[u8]| {
        token.split(|byte| *byte == b',').all(|part| fast_float2::parse::<f64, _>(part).is_ok())
    };
    let first = lines.clone().next().and_then(|mut line| line.next());
    let words =
        lines.flat_map(|line| line.enumerate().filter(|(index, token)| *index > 0 || token.contains(&b':')));
    let pairs = words.clone().filter(|(_, token)| parse_pair(token).is_some()).count();
    first.is_some_and(|first| is_label(first) || parse_pair(first).is_some()) && 3 * pairs > 2 * words.count()
}

struct LibsvmReader<'a> {
    file: ExtractedFile,
    context: ReadContext<'a>,
}

/// Opens the file as a table of two fields: the label, and a sparse vector.
pub fn open<'a>(file: ExtractedFile, context: ReadContext<'a>) -> Result<InputTable<'a>, Error> {
    let fields = vec![
        Field::new(names::label_column(context.request), FieldType::Numbers),
        Field::new("features", FieldType::Sparse),
    ];
    Ok(InputTable::new(
        file.source.clone(),
        fields,
        context.options_for(Format::Libsvm)?,
        LibsvmReader { file, context },
    ))
}

struct LibsvmCursor<'a> {
    table: &'a LibsvmReader<'a>,
    text: Box<dyn BufRead + 'a>,
    line_number: u64,
    line: Vec<u8>,
    entries: Vec<(u32, f32)>,
    cell: Vec<u8>,
}

impl TableReader for LibsvmReader<'_> {
    fn rows(&self) -> Result<Box<dyn RowCursor + '_>, Error> {
        let text =
            self.file.source.text_reader(self.context.encoding, self.context.env, ProgressMode::Reported)?;
        Ok(Box::new(LibsvmCursor {
            table: self,
            text,
            line_number: 0,
            line: Vec::new(),
            entries: Vec::new(),
            cell: Vec::new(),
        }))
    }

    fn locate(&self, position: RowPosition) -> String {
        format!("line {position}")
    }
}

impl LibsvmCursor<'_> {
    /// Parses the current line into a label and a cell of sorted pairs.
    fn split(&mut self, row: &mut ByteRecord) -> Result<(), LibsvmError> {
        let shown = |token| quoted(&text_prefix(token, QUOTED_CHARS + 1));
        let mut tokens = tokens(&self.line).peekable();
        let label = tokens.next_if(|token| !token.contains(&b':')).unwrap_or_default();
        if label.contains(&b',') {
            return Err(LibsvmError::SeveralLabels(shown(label)));
        }
        self.entries.clear();
        for token in tokens {
            match parse_pair(token) {
                Some(entry) if entry.1.is_finite() => self.entries.push(entry),
                Some(_) => return Err(LibsvmError::NotFinite(shown(token))),
                None => return Err(LibsvmError::NotAPair(shown(token))),
            }
        }
        self.entries.sort_unstable_by_key(|(index, _)| *index);
        if let Some(duplicate) = self.entries.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(LibsvmError::DuplicateIndex(duplicate[0].0));
        }
        self.cell.clear();
        for (index, value) in self.entries.iter().filter(|(_, value)| *value != 0.0) {
            self.cell.extend_from_slice([index.to_le_bytes(), value.to_le_bytes()].as_flattened());
        }
        row.clear();
        row.push_field(label);
        row.push_field(&self.cell);
        Ok(())
    }
}

impl RowCursor for LibsvmCursor<'_> {
    fn next(&mut self, row: &mut ByteRecord) -> Result<Option<RowPosition>, Error> {
        let LibsvmReader { file: ExtractedFile { source, .. }, context: ReadContext { env, .. } } =
            self.table;
        loop {
            self.line.clear();
            self.line_number += 1;
            let length = read_line(&mut self.text, &mut self.line)
                .map_err(|error| error.into_error(|| self.table.locate(self.line_number), source, env))?;
            if length == 0 {
                return Ok(None);
            }
            if tokens(&self.line).next().is_some() {
                self.split(row)
                    .map_err(|problem| source.error(format!("line {}: {problem}", self.line_number)))?;
                return Ok(Some(self.line_number));
            }
        }
    }
}
