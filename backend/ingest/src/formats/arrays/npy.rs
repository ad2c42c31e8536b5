//! Parses the header of NumPy's `.npy` format.

use std::io::Read;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use super::header::{ArrayHeader, ElementType, HeaderError, MAX_NPY_HEADER_BYTES};

pub fn read_header(reader: &mut dyn Read) -> Result<ArrayHeader, HeaderError> {
    let mut bytes = vec![0; 12];
    reader.read_exact(&mut bytes)?;
    let length = match bytes[..] {
        [0x93, b'N', b'U', b'M', b'P', b'Y', 1, _, low, high, ..] => {
            10 + usize::from(u16::from_le_bytes([low, high]))
        }
        [0x93, b'N', b'U', b'M', b'P', b'Y', _, _, a, b, c, d] => {
            12 + u32::from_le_bytes([a, b, c, d]) as usize
        }
        _ => return Err(HeaderError::NotNpy),
    };
    if !(12..=MAX_NPY_HEADER_BYTES).contains(&length) {
        return Err(HeaderError::TooLong(length));
    }
    bytes.resize(length, 0);
    reader.read_exact(&mut bytes[12..])?;
    // The parser of Python literals takes exponential time on nested ones, which only records have.
    if bytes[10..].iter().filter(|byte| b"([{".contains(byte)).count() > 3 {
        return Err(HeaderError::Records);
    }
    parse(&bytes)
}

fn parse(bytes: &[u8]) -> Result<ArrayHeader, HeaderError> {
    let header = NpyHeader::from_reader(bytes).map_err(|_| HeaderError::Damaged)?;
    let DType::Plain(kind) = header.dtype() else { return Err(HeaderError::Records) };
    let (element, size) = match (kind.type_char(), kind.num_bytes().unwrap_or(0)) {
        (TypeChar::Bool, size @ 1) => (ElementType::Boolean, size),
        (TypeChar::Uint, size @ (1 | 2 | 4 | 8)) => (ElementType::Unsigned, size),
        (TypeChar::Int, size @ (1 | 2 | 4 | 8)) => (ElementType::Signed, size),
        (TypeChar::Float, size @ (2 | 4 | 8)) => (ElementType::Float, size),
        (TypeChar::ByteStr, size @ 1..=4096) => (ElementType::Bytes, size),
        (TypeChar::UnicodeStr, size @ 1..=4096) => (ElementType::Utf32, size),
        _ => return Err(HeaderError::UnsupportedType(kind)),
    };
    Ok(ArrayHeader {
        element,
        size,
        big_endian: kind.endianness() == Endianness::Big,
        fortran: header.order() == Order::Fortran,
        sizes: header.shape().to_vec(),
        length: bytes.len() as u64,
    })
}
