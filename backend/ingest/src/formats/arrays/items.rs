//! Reads an IDX or NumPy array along its first dimension.

use std::{
    fs::File,
    io::{self, BufRead, Read, Seek, SeekFrom},
};

use shoal_protocol::Format;

use super::{
    header::{ArrayHeader, HeaderError},
    idx, npy,
};
use crate::{
    ConversionEnv, Error, Source,
    limits::{MAX_IMAGE_VALUES, MAX_ROW_BYTES},
    source::{OpenedFile, ProgressMode},
};

/// An array in Fortran order is transposed in blocks of about this many bytes.
const BLOCK_BYTES: usize = 16 << 20;

enum Storage<'a> {
    RowMajor(Box<dyn BufRead + 'a>),
    /// The file, and the block that was last read, which has each value's run over the block's rows.
    ColumnMajor(File, Vec<u8>),
}

/// One slice of an array along its first dimension, which becomes a row.
pub struct ArrayItem<'a> {
    pub header: &'a ArrayHeader,
    /// The bytes of its elements, in the file's own order.
    pub elements: &'a [u8],
    pub index: u64,
}

/// Reads an array an item at a time.
pub struct ArrayReader<'a> {
    source: &'a Source,
    env: &'a ConversionEnv<'a>,
    progress_mode: ProgressMode,
    pub header: ArrayHeader,
    /// The number of values in an item.
    pub values: usize,
    bytes: Storage<'a>,
    done: u64,
    item: Vec<u8>,
}

impl<'a> ArrayReader<'a> {
    /// Reads the header, and checks it against the limits and the file's length.
    pub fn open(
        source: &'a Source,
        format: Format,
        env: &'a ConversionEnv<'a>,
        progress_mode: ProgressMode,
    ) -> Result<Self, Error> {
        let mut reader = source.byte_reader(env, progress_mode)?;
        let mut header = source.catch_panic(|| {
            let header = if format == Format::Npy {
                npy::read_header(&mut reader)
            } else {
                idx::read_header(&mut reader)
            };
            header.map_err(|error| match error {
                HeaderError::Io(error) => source.read_error(error, env),
                problem => source.error(problem),
            })
        })?;
        let Some((count, sides)) = header.sizes.split_first() else {
            return Err(source.error("it holds a single value, not an array"));
        };
        let values = sides.iter().fold(1u64, |values, side| values.saturating_mul(*side)) as usize;
        if !(1..=MAX_IMAGE_VALUES).contains(&values) || values * header.size > MAX_ROW_BYTES {
            return Err(source.error(format!(
                "a row of the shape {sides:?} must have 1 to {MAX_IMAGE_VALUES} values, within the limit of {} MiB",
                MAX_ROW_BYTES >> 20
            )));
        }
        let OpenedFile { file, length, compression } = source.open(env)?;
        let row_bytes = (values * header.size) as u64;
        let rows_in_file = length.saturating_sub(header.length) / row_bytes;
        if compression.is_none() && rows_in_file < *count {
            return Err(source.error(format!(
                "the file is truncated: its header promises {count} rows, and it holds {rows_in_file}"
            )));
        } else if count.saturating_mul(row_bytes) > env.max_read_bytes {
            return Err(source.too_large_error(env));
        }
        header.fortran &= values > 1;
        let bytes = match (header.fortran, compression.is_some()) {
            (true, true) => {
                return Err(
                    source.error("an array in Fortran order cannot be read compressed; decompress it")
                );
            }
            (true, false) => Storage::ColumnMajor(file, Vec::new()),
            (false, _) => Storage::RowMajor(reader),
        };
        Ok(Self {
            source,
            env,
            progress_mode,
            header,
            values,
            bytes,
            done: 0,
            item: vec![0; row_bytes as usize],
        })
    }

    pub fn next(&mut self) -> Result<Option<ArrayItem<'_>>, Error> {
        let count = self.header.sizes[0];
        let read_error = |error| self.source.read_error(error, self.env);
        if self.done == count {
            // Reading to the end also makes gzip verify its checksum.
            if let Storage::RowMajor(reader) = &mut self.bytes
                && !reader.fill_buf().map_err(read_error)?.is_empty()
            {
                return Err(self.source.error(format!("it holds more than the {count} rows of its header")));
            }
            return Ok(None);
        }
        self.read().map_err(|error| self.source.read_error(error, self.env))?;
        self.done += 1;
        Ok(Some(ArrayItem { header: &self.header, elements: &self.item, index: self.done - 1 }))
    }

    fn read(&mut self) -> io::Result<()> {
        let (file, block) = match &mut self.bytes {
            Storage::RowMajor(reader) => return reader.read_exact(&mut self.item),
            Storage::ColumnMajor(file, block) => (file, block),
        };
        let count = self.header.sizes[0];
        let size = self.header.size;
        let rows = (BLOCK_BYTES / self.item.len()).max(1) as u64;
        if self.done.is_multiple_of(rows) {
            let run = rows.min(count - self.done) as usize * size;
            block.resize(run * self.values, 0);
            for (value, run) in (0..).zip(block.chunks_mut(run)) {
                file.seek(SeekFrom::Start(self.header.length + (value * count + self.done) * size as u64))?;
                file.read_exact(run)?;
            }
        }
        if self.progress_mode == ProgressMode::Reported {
            self.env.progress.report(self.done, count);
        }
        let start = (self.done % rows) as usize * size;
        for (element, run) in self.item.chunks_mut(size).zip(block.chunks(block.len() / self.values)) {
            element.copy_from_slice(&run[start..][..size]);
        }
        Ok(())
    }
}
