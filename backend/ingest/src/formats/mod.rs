//! The first stage of a conversion: detects a file's format, and opens it as a table.
//!
//! `file` opens one file and `folder` a folder or a zip. Each format has a module, which implements `TableReader`.

mod arrays;
mod arrow;
mod context;
mod dataframe;
mod delimited;
mod file;
mod folder;
mod format_cell;
mod images;
mod jsonl;
mod labels;
mod libsvm;
mod npz;
mod options;
mod parquet;
mod parts;
mod records;
mod signature;
mod split_names;
mod splits;
mod value_mapping;
mod xlsx;

use self::{context::ReadContext, signature::Signature, splits::SplitError};
use crate::{
    ConversionEnv, Error, Request, Source,
    file_set::FileSet,
    table::{InputTable, names},
    text,
};

/// Opens the request's file as a table, with its images decoded and any file of labels joined to it.
pub fn open<'a>(request: &'a Request, env: &'a ConversionEnv<'a>) -> Result<InputTable<'a>, Error> {
    let source = &request.file;
    let encoding = text::encoding(&request.options).map_err(|problem| source.error(problem))?;
    let context = ReadContext { request, env, encoding };
    let table = match list_files(source, env)? {
        Some(file_set) if !xlsx::is_workbook(&file_set)? => folder::open(file_set, context)?,
        _ if request.options.split.is_some() => return Err(source.error(SplitError::NoSplits)),
        Some(workbook) => xlsx::open(&workbook, context, None)?,
        None => file::open(source.clone().into(), context, None)?,
    };
    let table = images::decode_column(table, context)?;
    match &request.labels {
        Some(labels) => labels::join(table, labels.clone().into(), names::label_column(request), context),
        None => Ok(table),
    }
}

/// Lists the files of a folder or a zip. Returns `None` for any other file.
fn list_files(source: &Source, env: &ConversionEnv) -> Result<Option<FileSet>, Error> {
    if source.path.is_dir() {
        FileSet::folder(source, env).map(Some)
    } else if matches!(signature::detect(source, env)?, Signature::Zip) {
        source.catch_panic(|| FileSet::zip(source, env)).map(Some)
    } else {
        Ok(None)
    }
}
