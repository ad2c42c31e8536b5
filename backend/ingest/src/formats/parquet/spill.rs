//! A temporary file of cells, for a row group whose columns do not fit in memory side by side.
//!
//! It is written a column at a time, and read across the columns. A cell is its length as a u32, and its text.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Write},
    os::unix::fs::FileExt,
    rc::Rc,
};

use csv::ByteRecord;

use crate::ConversionEnv;

/// The columns' read buffers share this many bytes.
const BUFFERS_BYTES: usize = 16 << 20;

/// The writing side of the file.
pub struct SpillFile {
    file: Rc<File>,
    writer: BufWriter<File>,
    length: u64,
    max_write_bytes: u64,
    buffer_bytes: usize,
}

impl SpillFile {
    pub fn new(env: &ConversionEnv, columns: usize) -> io::Result<Self> {
        let file = tempfile::tempfile_in(env.scratch)?;
        Ok(Self {
            writer: BufWriter::with_capacity(1 << 16, file.try_clone()?),
            file: Rc::new(file),
            length: 0,
            max_write_bytes: env.max_write_bytes,
            buffer_bytes: (BUFFERS_BYTES / columns.max(1)).min(1 << 16),
        })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Returns a reader of the cells that are appended from now on. It may be used after `finish`.
    pub fn start_column(&self) -> SpilledColumn {
        let cursor = FileCursor { file: self.file.clone(), position: self.length };
        SpilledColumn(BufReader::with_capacity(self.buffer_bytes, cursor))
    }

    pub fn append(&mut self, cells: &ByteRecord) -> io::Result<()> {
        self.length += (cells.as_slice().len() + size_of::<u32>() * cells.len()) as u64;
        if self.length > self.max_write_bytes {
            return Err(io::ErrorKind::StorageFull.into());
        }
        for cell in cells {
            self.writer.write_all(&(cell.len() as u32).to_le_bytes())?;
            self.writer.write_all(cell)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

/// Reads one column's cells back.
pub struct SpilledColumn(BufReader<FileCursor>);

impl SpilledColumn {
    /// Replaces `cell` with the next one.
    pub fn read(&mut self, cell: &mut Vec<u8>) -> io::Result<()> {
        let mut length = [0; size_of::<u32>()];
        self.0.read_exact(&mut length)?;
        cell.resize(u32::from_le_bytes(length) as usize, 0);
        self.0.read_exact(cell)
    }
}

struct FileCursor {
    file: Rc<File>,
    position: u64,
}

impl Read for FileCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}
