//! The context that every format's reader is opened with.

use encoding_rs::Encoding;
use shoal_protocol::{Format, ReadingOptions};

use super::options;
use crate::{ConversionEnv, Error, Request, table::Field};

/// The request and the resources of one conversion, with the encoding of its text.
#[derive(Clone, Copy)]
pub struct ReadContext<'a> {
    pub request: &'a Request,
    pub env: &'a ConversionEnv<'a>,
    pub encoding: &'static Encoding,
}

impl ReadContext<'_> {
    /// Returns the request's options with `format` filled in, after checking that they apply to that format.
    pub fn options_for(&self, format: Format) -> Result<ReadingOptions, Error> {
        options::check(self.request, format).map_err(|problem| self.request.file.error(problem))?;
        Ok(ReadingOptions { format: Some(format), ..self.request.options.clone() })
    }

    /// Returns false for a column that `ignore` names, or that the trained model does not read.
    pub fn may_be_input(&self, name: &str, index: usize) -> bool {
        let is_named = |wanted: &String| wanted == name || wanted.parse() == Ok(index + 1);
        match self.request.purpose.training_schema() {
            Some(training) => training.inputs().any(|column| column.name == name),
            None => !self.request.options.ignore.iter().any(is_named),
        }
    }
}

/// How the first part of a table in several files was read, not counting parts with no rows. The other parts
/// follow it.
pub struct FirstPart {
    pub fields: Vec<Field>,
    pub reading: ReadingOptions,
}
