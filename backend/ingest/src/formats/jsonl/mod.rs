//! Reads JSON Lines, which has an object on each line. The file is read once for its keys, and then for its rows.

mod line;

use std::{collections::HashMap, io::BufRead};

use csv::ByteRecord;
use serde_json::value::RawValue;
use shoal_protocol::Format;

use self::line::{JsonString, Members, NotAnObject};
use super::{
    context::{FirstPart, ReadContext},
    format_cell,
    records::read_line,
};
use crate::{
    Error, Source,
    cell::quoted,
    file_set::ExtractedFile,
    limits::{MAX_COLUMNS, MAX_IMAGE_VALUES, MAX_TOTAL_NAME_BYTES},
    source::ProgressMode,
    table::{
        Field, FieldType, InputTable, NESTED, NOT_A_VECTOR, PANDAS_INDEX, RowCursor, RowPosition,
        SkippedRows, TableReader,
    },
    text::MalformedText,
};

const ONE_DOCUMENT: &str = "this is one JSON document, and not JSON Lines; save an object on each line, \
                            as `to_json(orient=\"records\", lines=True)` does";

/// Why a line cannot be read as a row.
#[derive(Debug, thiserror::Error)]
enum JsonLineError {
    #[error(transparent)]
    Malformed(MalformedText),
    #[error("this is not a JSON object ({0}); `skip_rows` passes over a title")]
    BadFirstLine(NotAnObject),
    #[error("this is not a JSON object ({0}); correct or remove the line")]
    BadLine(NotAnObject),
    #[error("the keys are past the limit of {MAX_COLUMNS}, or of {} MiB in all", MAX_TOTAL_NAME_BYTES >> 20)]
    TooManyKeys,
    #[error("the text of {} has a broken escape", quoted(.key))]
    BrokenEscape { key: String },
    #[error("the key {} comes twice", quoted(.0))]
    DuplicateKey(String),
    #[error("the file changed while it was being read")]
    UnknownKey,
}

/// Returns whether a text starts as JSON does, or most of its lines are objects.
pub fn is_json(start: &[u8]) -> bool {
    let lines = start
        .split(|byte| matches!(byte, b'\n' | b'\r'))
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty());
    let objects = lines.clone().filter(|line| line.starts_with(b"{\"") && line.ends_with(b"}")).count();
    let mut significant = start.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!((significant.next(), significant.next()), (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{')))
        || 2 * objects > lines.count()
}

/// Reads the objects of a file, one a line.
struct ObjectReader<'a> {
    source: &'a Source,
    context: ReadContext<'a>,
    text: Box<dyn BufRead + 'a>,
    line_number: u64,
    objects: u64,
    empty_rows: u64,
    line: Vec<u8>,
    scratch: String,
}

impl<'a> ObjectReader<'a> {
    fn open(
        source: &'a Source,
        context: ReadContext<'a>,
        progress_mode: ProgressMode,
    ) -> Result<Self, Error> {
        let text = source.text_reader(context.encoding, context.env, progress_mode)?;
        Ok(Self {
            source,
            context,
            text,
            line_number: 0,
            objects: 0,
            empty_rows: 0,
            line: Vec::new(),
            scratch: String::new(),
        })
    }

    /// Calls `visit` with the members of the next object, and returns its line number. An object with no values
    /// is skipped, unless the file is to be predicted.
    fn next(
        &mut self,
        visit: impl FnOnce(&[(JsonString, &RawValue)]) -> Result<(), JsonLineError>,
    ) -> Result<Option<RowPosition>, Error> {
        let ReadContext { request, env, .. } = self.context;
        loop {
            self.line.clear();
            self.line_number += 1;
            let length = read_line(&mut self.text, &mut self.line).map_err(|error| {
                error.into_error(|| format!("line {}", self.line_number), self.source, env)
            })?;
            if length == 0 {
                return Ok(None);
            }
            let line = self.line.trim_ascii();
            if line.is_empty() || self.line_number <= request.options.skip_rows.unwrap_or(0) {
                continue;
            }
            let at_line =
                |problem: JsonLineError| self.source.error(format!("line {}: {problem}", self.line_number));
            let line = str::from_utf8(line)
                .map_err(|_| at_line(JsonLineError::Malformed(MalformedText::new(&request.options))))?;
            let Members(members) =
                line::members(line, &mut self.scratch).map_err(|error| match self.objects {
                    0 if line.starts_with('[') || line == "{" => self.source.error(ONE_DOCUMENT),
                    0 => at_line(JsonLineError::BadFirstLine(error)),
                    _ => at_line(JsonLineError::BadLine(error)),
                })?;
            self.objects += 1;
            if members.iter().all(|(_, value)| value.get() == "null") && request.purpose.needs_target() {
                self.empty_rows += 1;
                continue;
            }
            return visit(&members).map(|()| Some(self.line_number)).map_err(at_line);
        }
    }
}

/// What kinds of value one key has had.
#[derive(Default)]
struct KeyStats {
    name: String,
    has_numbers: bool,
    has_text: bool,
    /// Whether some of its strings are numbers with a decimal separator.
    has_numbers_in_text: bool,
    /// The length of its lists of numbers.
    length: Option<usize>,
    has_fractions: bool,
    is_nested: bool,
    /// The number of objects that end with it.
    endings: u64,
}

impl KeyStats {
    fn add(&mut self, value: &str) {
        match value.as_bytes()[0] {
            b'n' => {}
            b'{' => self.is_nested = true,
            b'[' if self.is_nested => {}
            b'[' => match line::numbers(value).map(|numbers| numbers.len()) {
                Some(0) => {}
                Some(length @ ..=MAX_IMAGE_VALUES) if *self.length.get_or_insert(length) == length => {
                    self.has_fractions = self.has_fractions || value.contains(['.', 'e', 'E']);
                }
                _ => self.is_nested = true,
            },
            b'"' => {
                self.has_text = true;
                self.has_numbers_in_text =
                    self.has_numbers_in_text || format_cell::has_decimal_separator(value.trim_matches('"'));
            }
            b't' | b'f' => self.has_text = true,
            _ => self.has_numbers = true,
        }
    }

    /// Returns the key's type. Lists of whole numbers are most often ids, so they are a vector only where one
    /// is expected.
    fn field_type(&self, expects_vector: bool) -> FieldType {
        let has_scalars = self.has_numbers || self.has_text;
        match self.length {
            _ if self.is_nested => NESTED,
            Some(length) if !has_scalars && (self.has_fractions || expects_vector) => {
                FieldType::Vector(length)
            }
            Some(_) => NESTED,
            None if self.has_numbers && !self.has_numbers_in_text => FieldType::Numbers,
            None => FieldType::Text,
        }
    }
}

/// Reads the whole file for its keys. They are in the order in which they first appear, except that the one
/// that most objects end with is last, since it is the default target.
fn scan_keys(
    source: &Source,
    context: ReadContext,
    first: Option<&FirstPart>,
) -> Result<Vec<KeyStats>, Error> {
    let known = first.iter().flat_map(|first| &first.fields);
    let mut keys: Vec<KeyStats> =
        known.map(|field| KeyStats { name: field.name.clone(), ..KeyStats::default() }).collect();
    let mut indices = index_by_name(keys.iter().map(|key| &key.name));
    let mut lines = ObjectReader::open(source, context, ProgressMode::Silent)?;
    let mut name_bytes = 0;
    let mut add = |members: &[(JsonString, &RawValue)]| {
        for (position, (JsonString(name), value)) in members.iter().enumerate() {
            let name = name.trim();
            let index = indices.get(name).copied().unwrap_or(keys.len());
            if index == keys.len() {
                name_bytes += name.len();
                if index == MAX_COLUMNS || name_bytes > MAX_TOTAL_NAME_BYTES {
                    return Err(JsonLineError::TooManyKeys);
                }
                indices.insert(name.to_owned(), index);
                keys.push(KeyStats { name: name.to_owned(), ..KeyStats::default() });
            }
            keys[index].add(value.get());
            keys[index].endings += u64::from(position + 1 == members.len());
        }
        Ok(())
    };
    while lines.next(&mut add)?.is_some() {}
    if keys.is_empty() {
        return Err(source.error("the file has no rows"));
    } else if lines.objects == 1
        && first.is_none()
        && keys.iter().all(|key| !key.field_type(false).is_text())
        && context.request.purpose.needs_target()
    {
        return Err(source.error(ONE_DOCUMENT));
    }
    let last = (0..keys.len()).max_by_key(|index| keys[*index].endings).unwrap_or_default();
    keys[last..].rotate_left(1);
    Ok(keys)
}

type KeyIndices = HashMap<String, usize, foldhash::fast::RandomState>;

fn index_by_name<'a>(names: impl Iterator<Item = &'a String>) -> KeyIndices {
    names.cloned().zip(0..).collect()
}

struct JsonlReader<'a> {
    file: ExtractedFile,
    context: ReadContext<'a>,
    keys: Vec<KeyStats>,
    indices: KeyIndices,
}

/// Opens the file as a table with a field for each key. `first` is given for a later part of a table.
pub fn open<'a>(
    file: ExtractedFile,
    context: ReadContext<'a>,
    first: Option<&FirstPart>,
) -> Result<InputTable<'a>, Error> {
    let source = file.source.clone();
    let reading = context.options_for(Format::Jsonl)?;
    let keys = scan_keys(&source, context, first)?;
    let follows_another = first.is_some() || context.request.purpose.training_schema().is_some();
    let field = |key: &KeyStats| match key.name.as_str() {
        "Unnamed: 0" => Field::new(&key.name, PANDAS_INDEX),
        name => Field::new(name, key.field_type(follows_another)),
    };
    let fields = keys.iter().map(field).collect();
    let indices = index_by_name(keys.iter().map(|key| &key.name));
    Ok(InputTable::new(source, fields, reading, JsonlReader { file, context, keys, indices }))
}

struct JsonlCursor<'a> {
    table: &'a JsonlReader<'a>,
    lines: ObjectReader<'a>,
    /// For each key, its index among the members of the current object.
    members: Vec<Option<usize>>,
    cell: Vec<u8>,
}

impl TableReader for JsonlReader<'_> {
    fn rows(&self) -> Result<Box<dyn RowCursor + '_>, Error> {
        let lines = ObjectReader::open(&self.file.source, self.context, ProgressMode::Reported)?;
        Ok(Box::new(JsonlCursor {
            table: self,
            lines,
            members: vec![None; self.keys.len()],
            cell: Vec::new(),
        }))
    }

    fn locate(&self, position: RowPosition) -> String {
        format!("line {position}")
    }
}

/// Appends a JSON value to a cell.
fn format_value(value: &str, key: &KeyStats, cell: &mut Vec<u8>) -> Result<(), JsonLineError> {
    match value.as_bytes()[0] {
        b'n' => {}
        b'"' => {
            let JsonString(text) = serde_json::from_str(value)
                .map_err(|_| JsonLineError::BrokenEscape { key: key.name.clone() })?;
            cell.extend_from_slice(text.as_bytes());
        }
        b'[' | b'{' if key.is_nested => cell.extend_from_slice(NOT_A_VECTOR),
        b'[' | b'{' => match line::numbers(value) {
            Some(numbers) => cell.extend(numbers.iter().flat_map(|number| number.to_le_bytes())),
            None => cell.extend_from_slice(NOT_A_VECTOR),
        },
        _ => {
            cell.extend_from_slice(value.as_bytes());
            if key.has_numbers_in_text {
                format_cell::disambiguate_point(cell);
            }
        }
    }
    Ok(())
}

impl RowCursor for JsonlCursor<'_> {
    fn next(&mut self, row: &mut ByteRecord) -> Result<Option<RowPosition>, Error> {
        let JsonlReader { keys, indices, .. } = self.table;
        self.lines.next(|members| {
            for (position, (JsonString(name), _)) in members.iter().enumerate() {
                let is_in_place = keys.get(position).is_some_and(|key| key.name == *name);
                let index = if is_in_place { Some(position) } else { indices.get(name.trim()).copied() };
                let index = index.ok_or(JsonLineError::UnknownKey)?;
                if self.members[index].replace(position).is_some() {
                    return Err(JsonLineError::DuplicateKey(name.to_string()));
                }
            }
            row.clear();
            for (key, member) in keys.iter().zip(&mut self.members) {
                self.cell.clear();
                if let Some(position) = member.take() {
                    format_value(members[position].1.get(), key, &mut self.cell)?;
                }
                row.push_field(&self.cell);
            }
            Ok(())
        })
    }

    fn skipped(&self) -> SkippedRows {
        SkippedRows { empty_rows: self.lines.empty_rows, ..SkippedRows::default() }
    }
}
