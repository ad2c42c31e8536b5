//! Reads a folder or a zip of PNG and JPEG images with one subfolder a class, and decodes columns of images in
//! other formats.

mod decoding;
mod file;
mod jpeg;
pub mod pixels;

use std::{collections::BTreeSet, rc::Rc};

use csv::ByteRecord;
use shoal_protocol::{DatasetSplit, Format};

use self::file::ImageSource;
use super::{context::ReadContext, split_names};
use crate::{
    Error, Progress, Purpose, TrainingSchema,
    file_set::{ExtractedFile, FileEntry, FileSet},
    table::{Field, FieldType, InputTable, RowCursor, RowPosition, TableReader, names},
};

const FOLDERS_SHOWN: usize = 10;

/// Why the subfolders do not give the images' classes.
#[derive(Debug, thiserror::Error)]
enum ClassFolderError {
    #[error("the folders {parents:?} each hold classes such as {child:?}; give one of those folders alone")]
    Nested { parents: BTreeSet<String>, child: String },
    #[error("images need their classes: put them in a folder or zip with one subfolder a class")]
    NoClasses,
}

/// Returns whether a file has the extension of a PNG or JPEG image.
pub fn is_image(entry: &FileEntry) -> bool {
    let extension = entry.path.rsplit_once('.').map_or("", |(_, extension)| extension);
    ["png", "jpg", "jpeg", "jfif"].iter().any(|known| known.eq_ignore_ascii_case(extension))
}

/// Returns the number of folders above the classes. A folder that is named for the split is never a class.
fn class_depth<'a>(
    entries: impl Iterator<Item = &'a FileEntry> + Clone,
    split: Option<DatasetSplit>,
) -> usize {
    let wraps = |depth: &usize| {
        let mut folders = entries.clone().map(|entry| entry.folders().nth(*depth));
        let Some(Some(first)) = folders.next() else { return false };
        let names_split = split.is_some() && split_names::of_name(first).map(|(named, _)| named) == split;
        folders.all(|folder| folder == Some(first))
            && (names_split || entries.clone().any(|entry| entry.folders().nth(depth + 1).is_some()))
    };
    (0..).take_while(wraps).count()
}

/// Returns whether any of the images is in a class's folder.
pub fn have_classes<'a>(
    mut entries: impl Iterator<Item = &'a FileEntry> + Clone,
    split: Option<DatasetSplit>,
) -> bool {
    let depth = class_depth(entries.clone(), split);
    entries.any(|entry| entry.folders().nth(depth).is_some())
}

/// Fails if there are no classes, or if folders such as 2023/cat and 2024/cat would give the classes "2023" and
/// "2024".
fn check_classes(
    entries: &[FileEntry],
    split: Option<DatasetSplit>,
    depth: usize,
) -> Result<(), ClassFolderError> {
    let pair =
        |entry| Some((FileEntry::folders(entry).nth(depth + 1)?, FileEntry::folders(entry).nth(depth)?));
    let mut folders: Vec<(&str, &str)> = entries.iter().filter_map(pair).collect();
    folders.sort_unstable();
    folders.dedup();
    let mut shared = folders.chunk_by(|left, right| left.0 == right.0).filter(|alike| alike.len() > 1);
    if let Some(alike) = shared.next()
        && shared.next().is_some()
    {
        let child = alike[0].0.to_owned();
        let parents = alike.iter().take(FOLDERS_SHOWN).map(|(_, parent)| (*parent).to_owned()).collect();
        return Err(ClassFolderError::Nested { parents, child });
    }
    if !have_classes(entries.iter(), split) {
        return Err(ClassFolderError::NoClasses);
    }
    Ok(())
}

/// Reads a row for each image, before it is decoded. A row's position is the index of its file.
struct ImageListReader<'a> {
    file_set: Rc<FileSet>,
    /// Keeps a single image's temporary file from being deleted while it is read.
    _file: Option<ExtractedFile>,
    class_depth: usize,
    progress: &'a Progress,
}

/// Opens one image as a table of one row.
pub fn open_single<'a>(file: ExtractedFile, context: ReadContext<'a>) -> Result<InputTable<'a>, Error> {
    open_listed(FileSet::single(&file.source, context.env)?, Some(file), None, context)
}

/// Opens a folder or a zip, which must have only images by now, and only those of `split`.
pub fn open(
    file_set: FileSet,
    split: Option<DatasetSplit>,
    context: ReadContext,
) -> Result<InputTable, Error> {
    open_listed(file_set, None, split, context)
}

/// Returns the name of a model's input, if it has only one and that is an image.
fn image_input(training: &TrainingSchema) -> Option<&str> {
    let mut inputs = training.inputs();
    let first = inputs.next()?;
    (inputs.next().is_none() && training.reading.shape.is_some()).then_some(first.name.as_str())
}

fn open_listed(
    file_set: FileSet,
    file: Option<ExtractedFile>,
    split: Option<DatasetSplit>,
    context: ReadContext,
) -> Result<InputTable, Error> {
    let source = file_set.source.clone();
    let reading = context.options_for(Format::Images)?;
    let purpose = &context.request.purpose;
    let class_depth = class_depth(file_set.entries.iter(), split);
    if purpose.needs_target() {
        check_classes(&file_set.entries, split, class_depth).map_err(|problem| source.error(problem))?;
    }
    let name = match purpose.training_schema() {
        Some(training) => image_input(training).ok_or_else(|| {
            source.error("the model was not trained on images alone; give it a file like its training file")
        })?,
        None => pixels::COLUMN,
    };
    let fields = vec![
        Field::new(name, FieldType::ImageFiles),
        Field::new(names::label_column(context.request), FieldType::Classes),
        Field::new("file", FieldType::Provenance),
    ];
    let file_set = Rc::new(file_set);
    let list = ImageListReader {
        file_set: file_set.clone(),
        _file: file,
        class_depth,
        progress: context.env.progress,
    };
    decoding::wrap(InputTable::new(source, fields, reading, list), 0, ImageSource::Listed(file_set), context)
}

/// Turns the first column of image files that the model may read into pixels.
pub fn decode_column<'a>(table: InputTable<'a>, context: ReadContext<'a>) -> Result<InputTable<'a>, Error> {
    let is_wanted = |(index, field): (usize, &Field)| {
        field.field_type == FieldType::ImageFiles && context.may_be_input(&field.name, index)
    };
    if let Some(column) = table.fields.iter().enumerate().position(is_wanted) {
        return decoding::wrap(table, column, ImageSource::InCells, context);
    }
    let options = &context.request.options;
    let skips =
        options.skip_bad_images.is_some() && !matches!(context.request.purpose, Purpose::Validation(_));
    if table.reading.format != Some(Format::Images) && (skips || options.bit_depth.is_some()) {
        return Err(table
            .source
            .error("it has no column of images, so `skip_bad_images` and `bit_depth` do not apply"));
    }
    Ok(table)
}

struct ImageListCursor<'a> {
    list: &'a ImageListReader<'a>,
    done: usize,
}

impl TableReader for ImageListReader<'_> {
    fn rows(&self) -> Result<Box<dyn RowCursor + '_>, Error> {
        Ok(Box::new(ImageListCursor { list: self, done: 0 }))
    }

    fn locate(&self, position: RowPosition) -> String {
        self.file_set.entries[position as usize].path.clone()
    }
}

impl RowCursor for ImageListCursor<'_> {
    fn next(&mut self, row: &mut ByteRecord) -> Result<Option<RowPosition>, Error> {
        let ImageListReader { file_set, class_depth, progress, .. } = self.list;
        let Some(entry) = file_set.entries.get(self.done) else { return Ok(None) };
        progress.report(self.done as u64, file_set.entries.len() as u64);
        row.clear();
        row.extend(["", entry.folders().nth(*class_depth).unwrap_or_default(), &entry.path]);
        self.done += 1;
        Ok(Some(self.done as RowPosition - 1))
    }
}
