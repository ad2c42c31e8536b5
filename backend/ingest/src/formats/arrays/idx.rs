//! Parses the header of MNIST's IDX format: two zero bytes, a type, the number of dimensions, and each one's size.

use std::io::{self, Read};

use super::header::{ArrayHeader, ElementType, HeaderError};

pub fn read_header(reader: &mut dyn Read) -> Result<ArrayHeader, HeaderError> {
    let mut word = || {
        let mut word = [0; 4];
        reader.read_exact(&mut word).map(|()| word)
    };
    let [0, 0, code, dimensions @ 1..=255] = word()? else {
        return Err(HeaderError::NotIdx);
    };
    let (element, size) = match code {
        0x08 => (ElementType::Unsigned, 1),
        0x09 => (ElementType::Signed, 1),
        0x0b => (ElementType::Signed, 2),
        0x0c => (ElementType::Signed, 4),
        0x0d => (ElementType::Float, 4),
        0x0e => (ElementType::Float, 8),
        _ => return Err(HeaderError::UnknownIdxType),
    };
    let sizes = (0..dimensions).map(|_| word().map(|size| u32::from_be_bytes(size).into()));
    let sizes = sizes.collect::<io::Result<_>>()?;
    let length = 4 + 4 * u64::from(dimensions);
    Ok(ArrayHeader { element, size, big_endian: true, fortran: false, sizes, length })
}
