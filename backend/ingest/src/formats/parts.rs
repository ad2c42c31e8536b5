//! Reads a table in several files, whose columns are matched by name. Hive's `key=value` folders become further
//! columns.

use std::collections::HashMap;

use csv::ByteRecord;
use percent_encoding::percent_decode_str;
use self_cell::self_cell;
use shoal_protocol::ReadingOptions;

use super::{
    context::{FirstPart, ReadContext},
    file, npz, signature,
};
use crate::{
    Error,
    cell::quoted,
    file_set::{FileEntry, FileSet},
    source::CellByteCounter,
    table::{
        Field, FieldType, InputTable, NESTED, NOT_A_VECTOR, RowCursor, RowPosition, SkippedRows, TableReader,
    },
};

/// A row's position has the part's index in its high bits, and its position within the part in this many low bits.
const POSITION_BITS: u32 = 40;
const PARTS_SHOWN: usize = 5;

/// Where a field's cells come from in one part.
enum CellSource {
    /// The part's column with this index.
    Column(usize),
    /// A column that holds text in this part, but lists in the first part.
    TextForVector(usize),
    /// The same cell in every row, such as a partition's value.
    Constant(Vec<u8>),
}

/// Why the files of a folder do not seem to be the parts of one table. Each variant holds paths.
#[derive(Debug, thiserror::Error)]
enum PartsError {
    #[error("{0:?} and {1:?} seem to be copies of one table; send one table alone")]
    Copies(String, String),
    #[error("{0:?} seems to hold labels; give the other file alone, and this one as `labels`")]
    Labels(String),
}

/// Returns the key and the value of each `key=value` folder above a file.
fn partitions(entry: &FileEntry) -> impl Iterator<Item = (String, Vec<u8>)> {
    entry.folders().filter_map(|folder| folder.split_once('=')).map(|(key, value)| {
        let value = if value == "__HIVE_DEFAULT_PARTITION__" {
            Vec::new()
        } else {
            percent_decode_str(value).collect()
        };
        (percent_decode_str(key).decode_utf8_lossy().into_owned(), value)
    })
}

/// Returns a part's own fields, and then those that its folders add.
fn columns(fields: &[Field], entry: &FileEntry) -> Vec<(Field, CellSource)> {
    let own = fields.iter().cloned().zip((0..).map(CellSource::Column));
    let added = partitions(entry).filter(|(key, _)| fields.iter().all(|field| field.name != *key));
    own.chain(added.map(|(key, value)| {
        (Field::new(key, FieldType::Text).never_default_target(), CellSource::Constant(value))
    }))
    .collect()
}

/// Returns how a column of the type `own` is read as a field of the type `table`, or `None` if it cannot be.
fn adapt(cell_source: CellSource, own: &FieldType, table: &FieldType) -> Option<CellSource> {
    match (table, cell_source) {
        (FieldType::Vector(_), cell_source) if matches!(own, FieldType::Vector(_)) || *own == NESTED => {
            Some(cell_source)
        }
        (FieldType::Vector(_), CellSource::Column(column)) => Some(CellSource::TextForVector(column)),
        (FieldType::Unusable(_) | FieldType::ImageFiles, cell_source) => Some(cell_source),
        (_, cell_source) => (own == table || (own.is_text() && table.is_text())).then_some(cell_source),
    }
}

struct PartsReader<'a> {
    file_set: FileSet,
    context: ReadContext<'a>,
    first: FirstPart,
    /// The index among the entries of the first part that has a row.
    first_index: usize,
    fields: Vec<Field>,
}

/// Opens one part. Returns `None` for an empty file, which writers leave for a partition with no rows.
fn open_part<'a>(
    file_set: &FileSet,
    index: usize,
    context: ReadContext<'a>,
    first: Option<&FirstPart>,
) -> Result<Option<InputTable<'a>>, Error> {
    let file = file_set.extract(&file_set.entries[index], context.env)?;
    if signature::is_empty(&file.source, context.env)? {
        Ok(None)
    } else {
        file::open(file, context, first).map(Some)
    }
}

/// Returns a key that sorts `part.2` before `part.10`, the order in which they were written.
fn sort_key(entry: &FileEntry) -> impl Iterator<Item = (usize, &[u8])> {
    let runs = entry.path.as_bytes().chunk_by(|left, right| left.is_ascii_digit() == right.is_ascii_digit());
    runs.map(|run| {
        let digits = &run[run.iter().take_while(|byte| **byte == b'0').count()..];
        if run[0].is_ascii_digit() { (digits.len(), digits) } else { (usize::MAX, run) }
    })
}

/// Checks that the files can be one table's parts. Returns a warning if they are not named as one writer's
/// parts are, since they may then be unrelated.
fn check_names(entries: &[FileEntry]) -> Result<Option<String>, PartsError> {
    let is_copy = |[one, other]: &&[FileEntry; 2]| {
        one.folders().eq(other.folders()) && one.stem_and_extension().0 == other.stem_and_extension().0
    };
    if let Some([one, other]) = entries.array_windows().find(is_copy) {
        return Err(PartsError::Copies(one.path.clone(), other.path.clone()));
    } else if entries.len() == 2
        && let Some(labels) = entries.iter().find(|entry| npz::has_label_name(entry))
    {
        return Err(PartsError::Labels(labels.path.clone()));
    }
    let start = |entry: &FileEntry| {
        entry.stem_and_extension().0.chars().take_while(char::is_ascii_alphabetic).collect::<String>()
    };
    let is_numbered = |entry: &FileEntry| {
        entry.path.contains(|character: char| character.is_ascii_digit() || character == '=')
    };
    let are_alike = entries
        .iter()
        .all(|entry| is_numbered(entry) && (start(entry) == start(&entries[0]) || entry.path.contains('=')));
    let shown: Vec<&str> = entries.iter().take(PARTS_SHOWN).map(|entry| entry.path.as_str()).collect();
    Ok((!are_alike).then(|| {
        format!("{} files were read as the parts of one table, among them {shown:?}", entries.len())
    }))
}

/// Opens the files as one table, whose fields are those of the first part with a row.
pub fn open(mut file_set: FileSet, context: ReadContext) -> Result<InputTable, Error> {
    if let [only] = &file_set.entries[..]
        && partitions(only).next().is_none()
    {
        return file::open(file_set.extract(only, context.env)?, context, None);
    }
    let warning = check_names(&file_set.entries).map_err(|problem| file_set.source.error(problem))?;
    file_set.entries.sort_by(|left, right| sort_key(left).cmp(sort_key(right)));
    let mut found = None;
    for index in 0..file_set.entries.len() {
        let Some(part) = open_part(&file_set, index, context, None)? else { continue };
        if part.reader.rows()?.next(&mut ByteRecord::new())?.is_some() {
            found = Some((index, part));
            break;
        }
    }
    let (first_index, part) = found.ok_or_else(|| file_set.source.error("none of its parts has a row"))?;
    let fields: Vec<Field> =
        columns(&part.fields, &file_set.entries[first_index]).into_iter().map(|(field, _)| field).collect();
    // Each part may have a title of its own length, and sheets of other names.
    let given = &context.request.options;
    let reading =
        ReadingOptions { skip_rows: given.skip_rows, sheet: given.sheet.clone(), ..part.reading.clone() };
    let source = file_set.source.clone();
    let first = FirstPart { fields: part.fields, reading: part.reading };
    let parts = PartsReader { file_set, context, first, first_index, fields: fields.clone() };
    Ok(InputTable {
        warnings: warning.into_iter().chain(part.warnings).collect(),
        ..InputTable::new(source, fields, reading, parts)
    })
}

impl<'a> PartsReader<'a> {
    fn part(&self, index: usize) -> Result<Option<InputTable<'a>>, Error> {
        open_part(&self.file_set, index, self.context, (index != self.first_index).then_some(&self.first))
    }

    /// Returns the source of each of the table's fields in a part, which may have them in another order.
    fn cell_sources(&self, part: &InputTable, index: usize) -> Result<Vec<CellSource>, Error> {
        let differs = |name: &str| {
            part.source.error(format!(
                "it differs from {} in the column {}; parts must have the same columns, or else send one table alone",
                self.file_set.entries[self.first_index].path,
                quoted(name)
            ))
        };
        // A name that comes twice is matched in order, so each list has its earliest column last.
        let mut own: HashMap<String, Vec<(FieldType, CellSource)>> = HashMap::new();
        for (field, cell_source) in columns(&part.fields, &self.file_set.entries[index]).into_iter().rev() {
            own.entry(field.name).or_default().push((field.field_type, cell_source));
        }
        let is_needed =
            |field_type: &FieldType| !matches!(field_type, FieldType::Unusable(_) | FieldType::Index);
        let cell_sources = self.fields.iter().map(|field| {
            let cell_source = match own.get_mut(&field.name).and_then(Vec::pop) {
                Some((field_type, cell_source)) => adapt(cell_source, &field_type, &field.field_type),
                None => (!is_needed(&field.field_type)).then(|| CellSource::Constant(Vec::new())),
            };
            cell_source.ok_or_else(|| differs(&field.name))
        });
        let cell_sources = cell_sources.collect::<Result<_, _>>()?;
        let extra = own.iter().filter(|(_, left)| left.iter().any(|(field_type, _)| is_needed(field_type)));
        extra.map(|(name, _)| name).min().map_or(Ok(cell_sources), |name| Err(differs(name)))
    }
}

type BoxedRows<'a> = Box<dyn RowCursor + 'a>;

self_cell!(
    struct OpenPart<'a> {
        owner: Box<dyn TableReader + 'a>,
        #[not_covariant]
        dependent: BoxedRows,
    }
);

struct PartsCursor<'b, 'a> {
    parts: &'b PartsReader<'a>,
    next_index: usize,
    current: Option<(OpenPart<'a>, Vec<CellSource>)>,
    cells: ByteRecord,
    bytes: CellByteCounter,
    empty_rows: u64,
}

impl TableReader for PartsReader<'_> {
    fn rows(&self) -> Result<Box<dyn RowCursor + '_>, Error> {
        Ok(Box::new(PartsCursor {
            parts: self,
            next_index: self.first_index,
            current: None,
            cells: ByteRecord::new(),
            bytes: CellByteCounter::default(),
            empty_rows: 0,
        }))
    }

    fn locate(&self, position: RowPosition) -> String {
        let index = (position >> POSITION_BITS) as usize;
        let path = &self.file_set.entries[index].path;
        match self.part(index) {
            Ok(Some(part)) => format!("{path}: {}", part.reader.locate(position % (1 << POSITION_BITS))),
            _ => path.clone(),
        }
    }
}

impl PartsCursor<'_, '_> {
    fn open_next(&mut self) -> Result<(), Error> {
        let parts = self.parts;
        let index = self.next_index;
        self.next_index += 1;
        parts.context.env.progress.start_part(index, parts.file_set.entries.len());
        if let Some(part) = parts.part(index)? {
            let cell_sources = parts.cell_sources(&part, index)?;
            self.current = Some((OpenPart::try_new(part.reader, |reader| reader.rows())?, cell_sources));
        }
        Ok(())
    }
}

impl RowCursor for PartsCursor<'_, '_> {
    fn next(&mut self, row: &mut ByteRecord) -> Result<Option<RowPosition>, Error> {
        let PartsReader { file_set, context, .. } = self.parts;
        loop {
            let Some((part, cell_sources)) = &mut self.current else {
                if self.next_index == file_set.entries.len() {
                    return Ok(None);
                }
                self.open_next()?;
                continue;
            };
            let Some(position) = part.with_dependent_mut(|_, rows| rows.next(&mut self.cells))? else {
                self.empty_rows += part.with_dependent(|_, rows| rows.skipped().empty_rows);
                self.current = None;
                continue;
            };
            row.clear();
            for cell_source in cell_sources {
                row.push_field(match cell_source {
                    CellSource::TextForVector(column) if !self.cells[*column].is_empty() => NOT_A_VECTOR,
                    CellSource::Column(column) | CellSource::TextForVector(column) => &self.cells[*column],
                    CellSource::Constant(value) => value,
                });
            }
            self.bytes.add(row, &file_set.source, context.env)?;
            return Ok(Some(((self.next_index as u64 - 1) << POSITION_BITS) + position));
        }
    }

    fn skipped(&self) -> SkippedRows {
        SkippedRows { empty_rows: self.empty_rows, ..SkippedRows::default() }
    }
}
