//! Refuses a reading option that does not apply to the file's format, or whose value is not valid.

use shoal_protocol::Format::{self, Arrow, Csv, Idx, Images, Jsonl, Libsvm, Npy, Npz, Parquet, Tsv, Xlsx};

use crate::{Purpose, Request, cell::date, table::has_text_cells};

/// Why a reading option is refused.
#[derive(Debug, thiserror::Error)]
pub enum OptionError {
    #[error("`{option}` does not apply to {}; leave it out", describe_format(*.format))]
    NotApplicable { option: &'static str, format: Format },
    #[error("`shape` must be height, width and optionally channels, such as 28x28")]
    Shape,
    #[error("`decimal` must be `.` or `,`")]
    Decimal,
    #[error("`bit_depth` must be 8 or 16")]
    BitDepth,
    #[error("`utc_offset` is {0:?}, which is not an offset such as -08:00 or Z")]
    UtcOffset(String),
    #[error("`date_format` is {0:?}, which is not a strftime format of a date, such as `%d/%m/%Y`")]
    DateFormat(String),
    #[error("`delimiter` must be one ASCII character, `tab` or `space`")]
    Delimiter,
    #[error("`format` is tsv, so `delimiter` can only be `tab`")]
    DelimiterOfTsv,
}

fn describe_format(format: Format) -> &'static str {
    match format {
        Csv | Tsv => "a CSV or TSV file",
        Parquet => "Parquet",
        Libsvm => "a LIBSVM file",
        Npy => "a NumPy array",
        Idx => "an IDX file",
        Images => "images",
        Xlsx => "a workbook",
        Jsonl => "JSON Lines",
        Arrow => "an Arrow or Feather file",
        Npz => "a NumPy archive",
    }
}

/// Checks the request's options against a format.
pub fn check(Request { options, labels, purpose, .. }: &Request, format: Format) -> Result<(), OptionError> {
    let is_delimited = matches!(format, Csv | Tsv);
    let is_table = !matches!(format, Libsvm | Images);
    let has_text_cells = has_text_cells(format);
    let may_have_images = matches!(format, Images | Parquet | Arrow);
    // A validation file is given its training file's encoding, whatever its own format is.
    let is_validation = matches!(purpose, Purpose::Validation(_));
    // Each entry is an option, whether it was given, and whether it applies.
    let uses = [
        ("labels", labels.is_some(), is_table),
        ("ignore", !options.ignore.is_empty(), is_table),
        ("categorical", !options.categorical.is_empty(), is_table),
        ("numeric", !options.numeric.is_empty(), is_table),
        ("header", options.header.is_some(), is_delimited || format == Xlsx),
        ("skip_rows", options.skip_rows.is_some(), is_delimited || matches!(format, Xlsx | Jsonl)),
        ("delimiter", options.delimiter.is_some(), is_delimited),
        ("decimal", options.decimal.is_some(), has_text_cells),
        ("date_format", options.date_format.is_some(), has_text_cells),
        ("utc_offset", options.utc_offset.is_some(), has_text_cells),
        (
            "encoding",
            options.encoding.is_some(),
            matches!(format, Csv | Tsv | Jsonl | Libsvm) || labels.is_some() || is_validation,
        ),
        ("sheet", options.sheet.is_some(), format == Xlsx),
        ("skip_bad_images", options.skip_bad_images.is_some(), may_have_images || is_validation),
        ("bit_depth", options.bit_depth.is_some(), may_have_images),
        ("na", options.na.is_some(), format != Images),
        ("shape", options.shape.is_some(), format != Libsvm),
    ];
    if let Some((option, ..)) = uses.iter().find(|(_, given, applies)| *given && !applies) {
        return Err(OptionError::NotApplicable { option, format });
    }
    // Options that come as a whole, and not through `ReadingOptions::set`, have not been checked.
    if options.shape.as_ref().is_some_and(|sides| !matches!(sides.len(), 2 | 3) || sides.contains(&0)) {
        return Err(OptionError::Shape);
    }
    if options.decimal.as_deref().is_some_and(|separator| ![".", ","].contains(&separator)) {
        return Err(OptionError::Decimal);
    }
    if options.bit_depth.is_some_and(|bits| !matches!(bits, 8 | 16)) {
        return Err(OptionError::BitDepth);
    }
    if let Some(offset) = options.utc_offset.as_ref().filter(|offset| date::parse_offset(offset).is_none()) {
        return Err(OptionError::UtcOffset(offset.clone()));
    }
    match &options.date_format {
        Some(format) if date::sample_date(format).is_none() => Err(OptionError::DateFormat(format.clone())),
        _ => Ok(()),
    }
}
