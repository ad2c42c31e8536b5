//! Checks a Parquet file's footer against the limits, before the `parquet` crate holds it in memory.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
};

use super::{
    error::damaged_error,
    thrift::{self, ThriftValue},
};
use crate::{
    Error, Source,
    limits::{
        MAX_COLUMNS, MAX_PARQUET_CHUNKS, MAX_PARQUET_DEPTH, MAX_PARQUET_FOOTER_BYTES, MAX_TOTAL_NAME_BYTES,
    },
};

/// The size of the file's tail, which is the footer's length and the magic bytes.
const TAIL_BYTES: u64 = 8;

// The ids of fields in parquet.thrift.
const SCHEMA: i64 = 2;
const NAME: i64 = 4;
const CHILDREN: i64 = 5;
const ROW_GROUPS: i64 = 4;
const COLUMNS: i64 = 1;

/// A group of the schema whose children are being listed. The schema is a tree that is listed depth first.
struct OpenGroup {
    children_left: i64,
    path_bytes: u64,
}

/// The sizes that a footer declares, added up as it is walked.
#[derive(Default)]
struct FooterSizes {
    longest_list: u64,
    chunks: u64,
    columns: usize,
    /// The total size of the columns' paths, each of which repeats the names of the groups above it.
    name_bytes: u64,
    depth: usize,
    open_groups: Vec<OpenGroup>,
    /// The size of the name of the schema element that is being read.
    element_name_bytes: u64,
    /// The number of that element's children.
    element_children: i64,
}

impl FooterSizes {
    fn visit(&mut self, path: &[i64], value: ThriftValue) {
        match (path, value) {
            ([ROW_GROUPS, COLUMNS], ThriftValue::List(length)) => {
                self.chunks = self.chunks.saturating_add(length)
            }
            (_, ThriftValue::List(length)) => self.longest_list = self.longest_list.max(length),
            ([SCHEMA, NAME], ThriftValue::Binary(length)) => self.element_name_bytes = length,
            ([SCHEMA, CHILDREN], ThriftValue::Integer(count)) => self.element_children = count,
            ([SCHEMA], ThriftValue::StructEnd) if self.depth <= MAX_PARQUET_DEPTH => self.end_element(),
            _ => {}
        }
    }

    fn end_element(&mut self) {
        let children = std::mem::take(&mut self.element_children);
        let mut path_bytes = std::mem::take(&mut self.element_name_bytes) + 1;
        match self.open_groups.last_mut() {
            Some(parent) => {
                parent.children_left -= 1;
                path_bytes += parent.path_bytes;
            }
            None => path_bytes = 0,
        }
        self.depth = self.depth.max(self.open_groups.len());
        if children > 0 {
            self.open_groups.push(OpenGroup { children_left: children, path_bytes });
        } else {
            self.columns += 1;
            self.name_bytes += path_bytes;
            while self.open_groups.pop_if(|group| group.children_left == 0).is_some() {}
        }
    }
}

/// Fails if the footer is past a limit.
pub fn check(mut file: &File, file_bytes: u64, source: &Source) -> Result<(), Error> {
    let mut read_tail = || -> io::Result<[u8; TAIL_BYTES as usize]> {
        let mut tail = [0; TAIL_BYTES as usize];
        file.seek(SeekFrom::Start(file_bytes.saturating_sub(TAIL_BYTES)))?;
        file.read_exact(&mut tail).map(|()| tail)
    };
    // The `parquet` crate reports what is wrong with a file that does not end as it should.
    let Ok([a, b, c, d, b'P', b'A', b'R', b'1']) = read_tail() else { return Ok(()) };
    let length = u64::from(u32::from_le_bytes([a, b, c, d]));
    let Some(start) = file_bytes.checked_sub(TAIL_BYTES + length) else { return Ok(()) };
    let past_limit = |what: String| Err(source.error(format!("it is past the limit of {what}")));
    if length > MAX_PARQUET_FOOTER_BYTES {
        return past_limit(format!(
            "{} MiB for its footer; save it in several parts",
            MAX_PARQUET_FOOTER_BYTES >> 20
        ));
    }

    let mut footer = FooterSizes::default();
    file.seek(SeekFrom::Start(start))
        .and_then(|_| {
            thrift::walk(&mut BufReader::new(file.take(length)), |path, value| footer.visit(path, value))
        })
        .map_err(|error| damaged_error(source, error))?;
    if footer.depth > MAX_PARQUET_DEPTH {
        past_limit(format!("{MAX_PARQUET_DEPTH} levels of nesting"))
    } else if footer.columns > MAX_COLUMNS {
        past_limit(format!("{MAX_COLUMNS} columns"))
    } else if footer.name_bytes > MAX_TOTAL_NAME_BYTES as u64 {
        past_limit(format!("{} MiB for the columns' names", MAX_TOTAL_NAME_BYTES >> 20))
    } else if footer.chunks.max(footer.longest_list) > MAX_PARQUET_CHUNKS {
        past_limit(format!(
            "{MAX_PARQUET_CHUNKS} columns times row groups; save it with larger row groups, or in several parts"
        ))
    } else {
        Ok(())
    }
}
