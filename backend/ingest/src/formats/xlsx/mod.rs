//! Reads an Excel workbook. Its sheet is copied to CSV, and then read as any CSV file is.

mod sheet;

use std::io::{self, BufReader, Write};

use calamine::{DataRef, Reader as _, SheetType, SheetVisible};
use encoding_rs::UTF_8;
use memchr::memmem;
use shoal_protocol::{Format, ReadingOptions};

use self::sheet::{Workbook, damaged_error};
use super::{
    context::{FirstPart, ReadContext},
    delimited,
};
use crate::{
    ConversionEnv, Error, Source,
    cell::quoted,
    file_set::{FileEntry, FileSet},
    limits::{MAX_ROW_BYTES, MAX_WORKBOOK_BYTES, MAX_WORKBOOK_FILES},
    table::{FieldType, InputTable},
};

/// Returns whether the files make up an xlsx workbook. It fails for other office documents, which are not read.
pub fn is_workbook(file_set: &FileSet) -> Result<bool, Error> {
    let has = |wanted: &str| file_set.entries.iter().any(|entry| entry.path.eq_ignore_ascii_case(wanted));
    if file_set.is_zip() && has("xl/workbook.xml") {
        Ok(true)
    } else if has("[Content_Types].xml") || (has("mimetype") && has("content.xml")) {
        Err(file_set
            .source
            .error("this is an office document of another kind than xlsx; save it as xlsx or CSV"))
    } else {
        Ok(false)
    }
}

/// What is found out about a workbook's XML without parsing it. The XML is written to this.
#[derive(Default)]
struct XmlScan {
    /// The number of bytes since the latest tag began.
    current: usize,
    /// The longest text between two tags, which the parser holds whole.
    longest: usize,
    has_merged_cells: bool,
}

impl Write for XmlScan {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.current =
            bytes.iter().rev().position(|byte| *byte == b'<').unwrap_or(self.current + bytes.len());
        self.longest = self.longest.max(self.current);
        // A merged range has this word at least three times, so the end of a write cannot split them all.
        self.has_merged_cells |= memmem::find(bytes, b"mergeCell").is_some();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Checks a workbook against the limits. This also verifies each file's length and checksum, which the parser
/// does not read far enough to do.
fn scan(file_set: &FileSet, env: &ConversionEnv) -> Result<XmlScan, Error> {
    let past_limit = |what: String| {
        Err(file_set.source.error(format!("it is past the limit of {what}; save the sheet as CSV")))
    };
    let parsed = || file_set.entries.iter().filter(|entry| entry.has_extension(&["xml", "rels"]));
    let is_held = |entry: &&FileEntry| entry.has_extension(&["rels"]) || entry.folders().count() < 2;
    if file_set.entries.len() + file_set.hidden.len() > MAX_WORKBOOK_FILES {
        return past_limit(format!("{MAX_WORKBOOK_FILES} files in a workbook"));
    } else if parsed().filter(is_held).map(|entry| entry.bytes).sum::<u64>() > MAX_WORKBOOK_BYTES {
        return past_limit(format!(
            "{} MiB for a workbook's shared strings and styles",
            MAX_WORKBOOK_BYTES >> 20
        ));
    }
    let mut text = XmlScan::default();
    for entry in parsed() {
        file_set.copy(entry, u64::MAX, &mut text, env)?;
        if text.longest > MAX_ROW_BYTES {
            return past_limit(format!("{} MiB for a row", MAX_ROW_BYTES >> 20));
        }
    }
    Ok(text)
}

fn has_cells(workbook: &mut Workbook, sheet: &str) -> Result<bool, calamine::XlsxError> {
    let mut cells = workbook.worksheet_cells_reader(sheet)?;
    while let Some(cell) = cells.next_cell()? {
        if *cell.get_value() != DataRef::Empty {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns the name of the sheet that is wanted, or else of the only one that is visible and has cells.
fn choose_sheet(workbook: &mut Workbook, wanted: Option<&str>, source: &Source) -> Result<String, Error> {
    let sheets = workbook.sheets_metadata().to_vec();
    let listed =
        |names: &[&String]| names.iter().take(20).map(|name| quoted(name)).collect::<Vec<_>>().join(", ");
    if let Some(wanted) = wanted {
        let names: Vec<&String> = sheets.iter().map(|sheet| &sheet.name).collect();
        let by_position = || names.get(wanted.parse::<usize>().ok()?.checked_sub(1)?);
        let found =
            names.iter().find(|name| name.to_lowercase() == wanted.to_lowercase()).or_else(by_position);
        let unknown =
            || source.error(format!("`sheet` is {}, and its sheets are {}", quoted(wanted), listed(&names)));
        return found.map(|name| (*name).clone()).ok_or_else(unknown);
    }
    let mut filled = Vec::new();
    for sheet in sheets
        .iter()
        .filter(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible)
    {
        if has_cells(workbook, &sheet.name).map_err(|error| damaged_error(source, error))? {
            filled.push(&sheet.name);
        }
    }
    match filled[..] {
        [] => Err(source.error("the workbook is empty")),
        [only] => Ok(only.clone()),
        _ => Err(source.error(format!(
            "it has {} sheets ({}); give one as `--sheet`",
            filled.len(),
            listed(&filled)
        ))),
    }
}

/// Opens one sheet as a table. `first` is given for a later part of a table.
pub fn open<'a>(
    file_set: &FileSet,
    context @ ReadContext { env, .. }: ReadContext<'a>,
    first: Option<&FirstPart>,
) -> Result<InputTable<'a>, Error> {
    let source = &file_set.source;
    let reading = context.options_for(Format::Xlsx)?;
    if context.request.options.format.is_some_and(|format| format != Format::Xlsx) {
        return Err(source.error("this is an xlsx workbook; check `format`"));
    }
    let (name, copy) = source.catch_panic(|| {
        let file = BufReader::new(source.open(env)?.file);
        let XmlScan { has_merged_cells, .. } = scan(file_set, env)?;
        let mut workbook = Workbook::new(file).map_err(|error| damaged_error(source, error))?;
        let name = choose_sheet(&mut workbook, reading.sheet.as_deref(), source)?;
        // Merged ranges are listed after the sheet's cells, so finding them takes another pass.
        let mut merged = Vec::new();
        if has_merged_cells {
            merged =
                workbook.merge_cells_by_sheet_name(&name).map_err(|error| damaged_error(source, error))?;
        }
        let copy = sheet::copy(&mut workbook, &name, &merged, source, env)?;
        Ok((name, copy))
    })?;
    let csv = copy.file.source.clone();
    let reading = ReadingOptions { delimiter: Some(",".to_owned()), sheet: Some(name), ..reading };
    let mut table = delimited::open(copy.file, reading, ReadContext { encoding: UTF_8, ..context }, first)?;
    table.reading.format = Some(Format::Xlsx);
    table.reading.delimiter = None;
    table.warnings.extend(copy.warning);
    for (field, is_typed) in table.fields.iter_mut().zip(copy.typed_columns) {
        if is_typed && field.field_type == FieldType::Text {
            field.field_type = FieldType::Numbers;
        }
    }
    Ok(InputTable { reader: Box::new(sheet::SheetReader { reader: table.reader, csv }), ..table })
}
