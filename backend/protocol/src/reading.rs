//! The options that override what is guessed about a data file. The same names serve as CLI flags, form fields and
//! JSON keys.

use serde::{Deserialize, Serialize, de::IntoDeserializer};
use serde_json::Value;
use utoipa::ToSchema;

use crate::Invalid;

/// Options for reading a data file. Whatever is omitted is guessed. A column is given by its name, or by its
/// position from 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ReadingOptions {
    /// The column to predict. The default is the last one.
    pub target: Option<String>,
    /// Whether the target is a class or a quantity.
    pub task: Option<DatasetTask>,
    /// The columns to leave out.
    pub ignore: Vec<String>,
    /// The columns to read as categories.
    pub categorical: Vec<String>,
    /// The columns to read as numbers.
    pub numeric: Vec<String>,
    /// The file's format.
    pub format: Option<Format>,
    /// Whether the first row names the columns.
    pub header: Option<bool>,
    /// The number of lines to skip before the header or the first row.
    pub skip_rows: Option<u64>,
    /// The separator between cells: one character, `tab`, or `space` for runs of spaces and tabs.
    pub delimiter: Option<String>,
    /// The decimal separator, which is `.` or `,`.
    pub decimal: Option<String>,
    /// The format of dates, as in strftime, such as `%d/%m/%Y`.
    pub date_format: Option<String>,
    /// The words that stand for a missing value, in place of the usual ones. An empty cell is always missing.
    pub na: Option<Vec<String>>,
    /// The height, width and optionally channels of an image. Images are resized to this shape, and a row of numbers
    /// is read as an image of this shape.
    pub shape: Option<Vec<usize>>,
    /// The label of a text file's encoding, such as `windows-1252`. The default is UTF-8. A byte-order mark
    /// overrides it.
    pub encoding: Option<String>,
    /// The sheet of a workbook to read, by its name or by its position from 1.
    pub sheet: Option<String>,
    /// The split of a folder or an archive to read.
    pub split: Option<DatasetSplit>,
    /// The offset from UTC to assume for times that state none, such as `-08:00`.
    pub utc_offset: Option<String>,
    /// Whether images that cannot be read are left out, with a warning.
    pub skip_bad_images: Option<bool>,
    /// The number of bits in each stored value of an image, which is 8 or 16.
    pub bit_depth: Option<u8>,
}

/// Whether the target is a class or a quantity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DatasetTask {
    Classification,
    Regression,
}

/// One of the splits that a folder or an archive is divided into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DatasetSplit {
    #[serde(alias = "training")]
    Train,
    #[serde(alias = "val", alias = "valid")]
    Validation,
    Test,
}

impl std::fmt::Display for DatasetSplit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

/// The format of a data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Csv,
    Tsv,
    Parquet,
    Libsvm,
    Npy,
    Idx,
    Images,
    Xlsx,
    Jsonl,
    #[serde(alias = "feather")]
    Arrow,
    Npz,
}

impl ReadingOptions {
    /// The name of every option.
    pub const NAMES: [&str; 19] = [
        "target",
        "task",
        "ignore",
        "categorical",
        "numeric",
        "format",
        "header",
        "skip_rows",
        "delimiter",
        "decimal",
        "date_format",
        "na",
        "shape",
        "encoding",
        "sheet",
        "split",
        "utc_offset",
        "skip_bad_images",
        "bit_depth",
    ];

    /// Sets an option from a CLI flag or a form's field. A list has commas between its items.
    pub fn set(&mut self, name: &str, text: &str) -> Result<(), Invalid> {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        self.set_text_or_items(name, text, items.map(str::to_owned).collect())
    }

    /// Sets an option from JSON. A list may also be an array, and null clears the option so that it is guessed.
    pub fn set_json(&mut self, name: &str, value: &Value) -> Result<(), Invalid> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match value {
            Value::Null => {
                let mut all = serde_json::json!(self);
                all.as_object_mut().and_then(|all| all.remove(name)).ok_or_else(|| unknown_option(name))?;
                *self = serde_json::from_value(all).map_err(|error| Invalid::new(name, error))?;
                Ok(())
            }
            Value::Array(items) => {
                let items: Vec<String> = items.iter().map(text).collect();
                self.set_text_or_items(name, &items.join(","), items)
            }
            other => self.set(name, &text(other)),
        }
    }

    /// Sets an option. One that is a list takes `items`, and any other takes `text`.
    fn set_text_or_items(&mut self, name: &str, text: &str, items: Vec<String>) -> Result<(), Invalid> {
        let must_be = |wanted: &str| Invalid::new(name, format!("must be {wanted}, not {text:?}"));
        let deserializer = || text.trim().into_deserializer();
        let unknown_variant = |error: serde::de::value::Error| Invalid::new(name, error);
        let parse_bool = || match text.trim().to_lowercase().as_str() {
            "true" | "yes" | "1" => Ok(true),
            "false" | "no" | "0" => Ok(false),
            _ => Err(must_be("true or false")),
        };
        match name {
            "target" => self.target = Some(text.trim().to_owned()),
            "task" => self.task = Some(DatasetTask::deserialize(deserializer()).map_err(unknown_variant)?),
            "ignore" => self.ignore = items,
            "categorical" => self.categorical = items,
            "numeric" => self.numeric = items,
            "format" => self.format = Some(Format::deserialize(deserializer()).map_err(unknown_variant)?),
            "header" => self.header = Some(parse_bool()?),
            "skip_rows" => self.skip_rows = Some(text.trim().parse().map_err(|_| must_be("a whole number"))?),
            "delimiter" => {
                self.delimiter = Some(match text {
                    "tab" | "\t" | "\\t" => "tab".to_owned(),
                    "space" | " " => "space".to_owned(),
                    _ if text.len() == 1 && !"\"\r\n".contains(text) => text.to_owned(),
                    _ => return Err(must_be("one ASCII character, `tab` or `space`")),
                });
            }
            "decimal" if [".", ","].contains(&text) => self.decimal = Some(text.to_owned()),
            "decimal" => return Err(must_be("`.` or `,`")),
            "date_format" => self.date_format = Some(text.to_owned()),
            "na" => self.na = Some(items),
            "shape" => {
                let sizes =
                    text.split([',', 'x', '×']).map(|size| size.trim().parse().ok().filter(|size| *size > 0));
                let shape =
                    sizes.collect::<Option<Vec<usize>>>().filter(|shape| matches!(shape.len(), 2 | 3));
                self.shape = Some(shape.ok_or_else(|| {
                    must_be("height, width and optionally channels, such as 28x28 or 32x32x3")
                })?);
            }
            "encoding" => self.encoding = Some(text.trim().to_owned()),
            "sheet" => self.sheet = Some(text.to_owned()),
            "split" => self.split = Some(DatasetSplit::deserialize(deserializer()).map_err(unknown_variant)?),
            "utc_offset" => self.utc_offset = Some(text.trim().to_owned()),
            "skip_bad_images" => self.skip_bad_images = Some(parse_bool()?),
            "bit_depth" => {
                let bits = text.trim().parse().ok().filter(|bits| matches!(bits, 8 | 16));
                self.bit_depth = Some(bits.ok_or_else(|| must_be("8 or 16"))?);
            }
            _ => return Err(unknown_option(name)),
        }
        Ok(())
    }
}

fn unknown_option(name: &str) -> Invalid {
    Invalid::new(name, format!("is none of the reading options: {}", ReadingOptions::NAMES.join(", ")))
}
