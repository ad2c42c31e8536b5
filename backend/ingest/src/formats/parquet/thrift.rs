//! Walks a struct in Thrift's compact encoding, which Parquet's footer and page headers use, and keeps none of it.
//!
//! The `parquet` crate allocates whatever sizes those declare, and offers no way to see them first.

use std::io::{self, Read};

const MAX_STRUCT_DEPTH: usize = 32;

// The encoding's type codes.
const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const SET: u8 = 10;
const MAP: u8 = 11;
const STRUCT: u8 = 12;
const UUID: u8 = 13;

/// A value that the walk reports.
pub enum ThriftValue {
    Integer(i64),
    /// A string or a byte array of this length.
    Binary(u64),
    /// The start of a list of this length.
    List(u64),
    StructEnd,
}

/// Calls `visit` with each value, and the ids of the fields that lead to it.
pub fn walk(input: &mut impl Read, visit: impl FnMut(&[i64], ThriftValue)) -> io::Result<()> {
    Walker { input, visit, path: Vec::new() }.value(STRUCT, 0)
}

struct Walker<'a, R, V> {
    input: &'a mut R,
    visit: V,
    path: Vec<i64>,
}

fn invalid() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its metadata is not valid Thrift")
}

impl<R: Read, V: FnMut(&[i64], ThriftValue)> Walker<'_, R, V> {
    fn byte(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        self.input.read_exact(&mut byte)?;
        Ok(byte[0])
    }

    fn unsigned(&mut self) -> io::Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(invalid())
    }

    fn signed(&mut self) -> io::Result<i64> {
        let zigzag = self.unsigned()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn skip(&mut self, length: u64) -> io::Result<()> {
        let skipped = io::copy(&mut self.input.by_ref().take(length), &mut io::sink())?;
        if skipped == length { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn value(&mut self, kind: u8, depth: usize) -> io::Result<()> {
        if depth > MAX_STRUCT_DEPTH {
            return Err(invalid());
        }
        match kind {
            TRUE | FALSE | BYTE => self.byte().map(drop),
            I16..=I64 => {
                let integer = self.signed()?;
                (self.visit)(&self.path, ThriftValue::Integer(integer));
                Ok(())
            }
            DOUBLE => self.skip(8),
            UUID => self.skip(16),
            BINARY => {
                let length = self.unsigned()?;
                (self.visit)(&self.path, ThriftValue::Binary(length));
                self.skip(length)
            }
            LIST | SET => {
                let head = self.byte()?;
                let length = if head >> 4 == 15 { self.unsigned()? } else { u64::from(head >> 4) };
                (self.visit)(&self.path, ThriftValue::List(length));
                (0..length).try_for_each(|_| self.value(head & 15, depth + 1))
            }
            MAP => {
                let length = self.unsigned()?;
                let kinds = if length > 0 { self.byte()? } else { 0 };
                (0..length).try_for_each(|_| {
                    self.value(kinds >> 4, depth + 1)?;
                    self.value(kinds & 15, depth + 1)
                })
            }
            STRUCT => self.fields(depth),
            _ => Err(invalid()),
        }
    }

    fn fields(&mut self, depth: usize) -> io::Result<()> {
        let mut id: i64 = 0;
        loop {
            let head = self.byte()?;
            let kind = head & 15;
            if kind == 0 {
                (self.visit)(&self.path, ThriftValue::StructEnd);
                return Ok(());
            }
            id = if head >> 4 == 0 { self.signed()? } else { id.wrapping_add(i64::from(head >> 4)) };
            // A boolean field's value is its type code.
            if kind != TRUE && kind != FALSE {
                self.path.push(id);
                self.value(kind, depth + 1)?;
                self.path.pop();
            }
        }
    }
}
