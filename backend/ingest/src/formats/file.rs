//! Opens one file with its format's reader.

use shoal_protocol::Format;

use super::{
    arrays, arrow,
    context::{FirstPart, ReadContext},
    delimited, images, jsonl, libsvm, npz, parquet,
    signature::{self, Signature},
    xlsx,
};
use crate::{
    Error,
    file_set::{ExtractedFile, FileSet},
    table::InputTable,
};

/// Opens a file as a table. `first` is given if the file is a later part of a table in several files.
pub fn open<'a>(
    file: ExtractedFile,
    context: ReadContext<'a>,
    first: Option<&FirstPart>,
) -> Result<InputTable<'a>, Error> {
    let source = &file.source;
    let given = first.map_or(context.request.options.format, |first| first.reading.format);
    let format = match (given, signature::detect(source, context.env)?) {
        (_, Signature::Zip) => return open_inner_zip(file, context, first),
        (Some(format), _) | (None, Signature::Known(format)) => format,
        (None, Signature::Text) => signature::detect_text_format(source, context)?,
    };
    match format {
        Format::Csv | Format::Tsv => delimited::open(file, context.options_for(format)?, context, first),
        Format::Jsonl => jsonl::open(file, context, first),
        Format::Libsvm => libsvm::open(file, context),
        Format::Npy | Format::Idx => {
            arrays::open(file, context.options_for(format)?, context.request.labels.is_some(), context)
        }
        Format::Parquet => parquet::open(file, context),
        Format::Arrow => arrow::open(file, context),
        Format::Xlsx => Err(source.error("this is not an xlsx workbook; check `format`")),
        Format::Npz => Err(source.error("this is not an .npz archive; check `format`")),
        Format::Images => images::open_single(file, context),
    }
}

/// Opens a zip that is one table: a workbook, or a NumPy archive inside a folder.
fn open_inner_zip<'a>(
    file: ExtractedFile,
    context: ReadContext<'a>,
    first: Option<&FirstPart>,
) -> Result<InputTable<'a>, Error> {
    let file_set = file.source.catch_panic(|| FileSet::zip(&file.source, context.env))?;
    if xlsx::is_workbook(&file_set)? {
        xlsx::open(&file_set, context, first)
    } else if first.is_none() && file_set.entries.iter().all(|entry| entry.has_extension(&["npy"])) {
        npz::open(&file_set, context)
    } else {
        Err(file.source.error("this is a zip inside a folder or a zip; send it alone"))
    }
}
