//! What the header of an IDX or NumPy array says about its elements.

use std::io;

use crate::formats::format_cell;

/// The limit on the size of a `.npy` header.
pub const MAX_NPY_HEADER_BYTES: usize = 4096;
const NOT_PLAIN: &str = "only arrays of plain numbers are read, not records or objects; \
                         convert it with `astype(\"float32\")`, or save the table as CSV or Parquet";

/// Why an array's header cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum HeaderError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("this is not an IDX file")]
    NotIdx,
    #[error("this is not an IDX file, nor any other format that Shoal reads")]
    UnknownIdxType,
    #[error("this is not a .npy file")]
    NotNpy,
    #[error("its header has {0} bytes, and the limit is {MAX_NPY_HEADER_BYTES}")]
    TooLong(usize),
    #[error("its .npy header is damaged")]
    Damaged,
    #[error("{NOT_PLAIN}")]
    Records,
    #[error("its type is {0}: {NOT_PLAIN}")]
    UnsupportedType(npyz::TypeStr),
}

/// The type of an array's elements, apart from their size.
#[derive(Clone, Copy, PartialEq)]
pub enum ElementType {
    Boolean,
    Unsigned,
    Signed,
    Float,
    /// Text in single bytes, padded with zeros.
    Bytes,
    /// Text in UTF-32, padded with zeros.
    Utf32,
}

impl ElementType {
    pub fn is_text(self) -> bool {
        matches!(self, Self::Bytes | Self::Utf32)
    }
}

/// The type, the shape and the layout of an array.
#[derive(Clone)]
pub struct ArrayHeader {
    pub element: ElementType,
    /// The size of an element, in bytes.
    pub size: usize,
    pub big_endian: bool,
    /// Whether the array is in Fortran order, in which the first index changes fastest.
    pub fortran: bool,
    /// The size of each dimension.
    pub sizes: Vec<u64>,
    /// The size of the header itself, in bytes.
    pub length: u64,
}

impl ArrayHeader {
    /// Appends an element as text.
    pub fn format(&self, element: &[u8], text: &mut Vec<u8>) {
        let number = |bytes: &[u8]| {
            let push = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
            if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rfold(0, push) }
        };
        match (self.element, self.size) {
            (ElementType::Boolean, _) => {
                text.extend_from_slice(if element[0] == 0 { b"false" } else { b"true" })
            }
            (ElementType::Unsigned, _) => format_cell::integer(number(element).into(), text),
            (ElementType::Signed, size) => format_cell::integer(
                ((number(element) as i64) << (64 - 8 * size) >> (64 - 8 * size)).into(),
                text,
            ),
            (ElementType::Float, 2) => {
                format_cell::float32(half::f16::from_bits(number(element) as u16).to_f32(), text)
            }
            (ElementType::Float, 4) => format_cell::float32(f32::from_bits(number(element) as u32), text),
            (ElementType::Float, _) => format_cell::float64(f64::from_bits(number(element)), text),
            (ElementType::Bytes, _) => text.extend(element.iter().take_while(|byte| **byte != 0)),
            (ElementType::Utf32, _) => {
                for code in element.chunks(4).map(number).take_while(|code| *code != 0) {
                    let character = char::from_u32(code as u32).unwrap_or(char::REPLACEMENT_CHARACTER);
                    text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                }
            }
        }
    }
}
