//! Turns a file's bytes into UTF-8.

use std::{
    fmt,
    io::{self, BufRead, Read},
};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use shoal_protocol::ReadingOptions;

/// The byte that replaces input which is not valid. UTF-8 never has it, so the cell that holds it is refused
/// with its line.
const MALFORMED: u8 = 0xff;

/// The `encoding` option names no encoding.
#[derive(Debug, thiserror::Error)]
#[error("`encoding` is {0:?}, which is not a label such as utf-8, windows-1252, latin1 or shift_jis")]
pub struct UnknownEncoding(String);

/// Returns the encoding that the options name, which is UTF-8 by default.
pub fn encoding(options: &ReadingOptions) -> Result<&'static Encoding, UnknownEncoding> {
    let Some(label) = &options.encoding else { return Ok(UTF_8) };
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| UnknownEncoding(label.clone()))
}

/// Some bytes are not valid in the file's encoding.
#[derive(Clone, Debug, thiserror::Error)]
pub struct MalformedText {
    /// The `encoding` option, if it was given.
    encoding: Option<String>,
}

impl MalformedText {
    pub fn new(options: &ReadingOptions) -> Self {
        Self { encoding: options.encoding.clone() }
    }
}

impl fmt::Display for MalformedText {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.encoding {
            Some(label) => {
                write!(formatter, "this is not {label} text; check `--encoding`, or save the file in UTF-8")
            }
            None => formatter.write_str(
                "this is not UTF-8 text; give the file's encoding, as in `--encoding windows-1252`, \
                 or save it in UTF-8",
            ),
        }
    }
}

/// Converts text to UTF-8 as it is read. A byte-order mark is dropped, and overrides the encoding. Each read
/// needs a buffer of at least five bytes.
pub struct Utf8Reader<R> {
    bytes: R,
    decoder: Decoder,
    has_ended: bool,
}

impl<R> Utf8Reader<R> {
    pub fn new(bytes: R, encoding: &'static Encoding) -> Self {
        Self { bytes, decoder: encoding.new_decoder(), has_ended: false }
    }
}

impl<R: BufRead> Read for Utf8Reader<R> {
    /// Fills the whole buffer, since the CSV reader takes a row that spans several reads for a long one.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut length = 0;
        while buffer.len() - length > char::MAX_LEN_UTF8 && !self.has_ended {
            let input = self.bytes.fill_buf()?;
            let is_last = input.is_empty();
            let free = length..buffer.len() - 1;
            let (result, read, written) =
                self.decoder.decode_to_utf8_without_replacement(input, &mut buffer[free], is_last);
            self.bytes.consume(read);
            length += written;
            match result {
                DecoderResult::InputEmpty => self.has_ended = is_last,
                DecoderResult::OutputFull => break,
                DecoderResult::Malformed(..) => {
                    buffer[length] = MALFORMED;
                    length += 1;
                }
            }
        }
        Ok(length)
    }
}
