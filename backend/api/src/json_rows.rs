//! Rewrites the JSON rows of a prediction request as JSON Lines, so that they are read exactly as a file would be. Only
//! one row is in memory at a time.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    io::{BufWriter, Write},
};

use serde::{
    Deserialize, Deserializer,
    de::{Error as _, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Value, value::RawValue};
use shoal_protocol::Invalid;

use crate::problem::Problem;

pub const MAX_JSON_BYTES: usize = 16 << 20;
const MAX_KEYS: usize = 100_000;
/// The limit on one key or value of a row, and on the list `keep`.
const MAX_VALUE_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RowsRequest<'a> {
    #[serde(borrow)]
    rows: &'a RawValue,
    keep: Option<&'a RawValue>,
}

type Row<'a> = BTreeMap<String, &'a RawValue>;

/// Writes the rows of a request's body to `out`, and returns the columns that its `keep` names.
pub fn write_lines(json: &[u8], out: impl Write) -> Result<Vec<String>, Problem> {
    let RowsRequest { rows, keep } = parse(json)?;
    let keep = match keep.map(RawValue::get) {
        Some(keep) if keep.len() > MAX_VALUE_BYTES => {
            return Err(Invalid::new("keep", format!("it is longer than {MAX_VALUE_BYTES} bytes")).into());
        }
        Some(keep) => serde_json::from_str(keep).map_err(|error| Invalid::new("keep", error))?,
        None => Vec::new(),
    };
    let mut names = BTreeSet::new();
    let count = for_each_row(rows, |number, row| {
        names.extend(row.into_keys());
        if names.len() > MAX_KEYS || names.len() * (number + 1) > MAX_JSON_BYTES {
            let limits =
                format!("may have {MAX_KEYS} keys, and {MAX_JSON_BYTES} cells with those that are left out");
            return Err(Invalid::new("rows", limits).into());
        }
        Ok(())
    })?;
    if count == 0 {
        return Err(Invalid::new("rows", "must have a row").into());
    }

    let mut out = BufWriter::new(out);
    for_each_row(rows, |number, row| {
        out.write_all(b"{")?;
        row.iter().try_for_each(|(name, value)| {
            write!(out, "{}:{},", Value::from(name.as_str()), on_one_line(value))
        })?;
        // The row's number ensures that a row has a key even if all of its values are left out.
        Ok(writeln!(out, r#""(row)":{number}}}"#)?)
    })?;
    out.flush()?;
    Ok(keep)
}

/// Parses an object with `rows`, or a bare array of rows.
fn parse(json: &[u8]) -> Result<RowsRequest<'_>, Invalid> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json).trim_ascii_start();
    let parsed = match json.first() {
        Some(b'[') => serde_json::from_slice(json).map(|rows| RowsRequest { rows, keep: None }),
        _ => serde_json::from_slice(json),
    };
    parsed.map_err(|error| Invalid {
        field: None,
        problem: format!("the body is not a JSON object with `rows`: {error}"),
    })
}

/// Formats a value without line breaks. A list of numbers stays a list, and any other nested value becomes a string.
fn on_one_line(value: &RawValue) -> String {
    // A nested value is not parsed, since it would take many times its size in memory.
    let text = value.get();
    let is_numeric = |items: &str| {
        items.bytes().all(|byte| byte.is_ascii_whitespace() || b"0123456789+-.eE,nul]".contains(&byte))
    };
    match text.strip_prefix('[') {
        Some(items) if is_numeric(items) => text.replace(['\n', '\r'], " "),
        _ if text.starts_with(['[', '{']) => Value::from(text).to_string(),
        _ => serde_json::from_str::<Value>(text).map_or_else(|_| text.to_owned(), |value| value.to_string()),
    }
}

/// Calls `on_row` with each row and its index, and returns the number of rows.
fn for_each_row<'a>(
    rows: &'a RawValue,
    on_row: impl FnMut(usize, Row<'a>) -> Result<(), Problem>,
) -> Result<usize, Problem> {
    let mut visitor = RowsVisitor { on_row, count: 0, problem: None };
    match serde_json::Deserializer::from_str(rows.get()).deserialize_seq(&mut visitor) {
        Ok(()) => Ok(visitor.count),
        Err(error) => Err(visitor.problem.unwrap_or_else(|| {
            let field = if rows.get().starts_with('[') {
                format!("rows[{}]", visitor.count)
            } else {
                "rows".to_owned()
            };
            let message = error.to_string();
            Invalid::new(&field, message.rsplit_once(" at line ").map_or(&*message, |(what, _)| what)).into()
        })),
    }
}

struct RowsVisitor<OnRow> {
    on_row: OnRow,
    count: usize,
    /// The error of `on_row`, which cannot be passed through serde.
    problem: Option<Problem>,
}

impl<'a, OnRow: FnMut(usize, Row<'a>) -> Result<(), Problem>> Visitor<'a> for &mut RowsVisitor<OnRow> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array of rows")
    }

    fn visit_seq<Rows: SeqAccess<'a>>(self, mut rows: Rows) -> Result<(), Rows::Error> {
        while let Some(BoundedRow(row)) = rows.next_element()? {
            if let Err(problem) = (self.on_row)(self.count, row) {
                self.problem = Some(problem);
                return Err(Rows::Error::custom("the row was refused"));
            }
            self.count += 1;
        }
        Ok(())
    }
}

/// A row that is refused as soon as it passes a limit.
#[derive(Default)]
struct BoundedRow<'a>(Row<'a>);

impl<'a> Deserialize<'a> for BoundedRow<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'a> Visitor<'a> for BoundedRow<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object with a key for each column")
    }

    fn visit_map<Cells: MapAccess<'a>>(mut self, mut cells: Cells) -> Result<Self, Cells::Error> {
        while let Some((name, value)) = cells.next_entry::<String, &RawValue>()? {
            if name.len().max(value.get().len()) > MAX_VALUE_BYTES {
                return Err(Cells::Error::custom(format!(
                    "a key or a value is longer than {MAX_VALUE_BYTES} bytes"
                )));
            }
            self.0.insert(name, value);
            if self.0.len() > MAX_KEYS {
                return Err(Cells::Error::custom(format!(
                    "it has more than {MAX_KEYS} keys, which is the limit"
                )));
            }
        }
        Ok(self)
    }
}
