//! Hands rows to a second thread, so that splitting a file into cells overlaps with encoding them.

use std::{ops::Range, panic::resume_unwind, sync::mpsc, thread};

use csv::ByteRecord;

use super::{RowCursor, RowPosition};
use crate::{Error, Progress};

/// The number of batches that circulate between the two threads.
const BATCHES: usize = 4;
/// The size at which a batch is full, counting its bytes and its cells together.
const BATCH_SIZE: usize = 1 << 18;

/// One row of a batch.
#[derive(Clone, Copy)]
pub struct BatchRow<'a> {
    pub position: RowPosition,
    bytes: &'a [u8],
    /// The offset at which each cell starts, and then the one at which the last ends.
    bounds: &'a [u32],
}

impl<'a> BatchRow<'a> {
    #[inline]
    pub fn cell(self, field: usize) -> &'a [u8] {
        &self.bytes[self.bounds[field] as usize..self.bounds[field + 1] as usize]
    }

    #[inline]
    pub fn cells(self) -> impl Iterator<Item = &'a [u8]> {
        self.bounds.windows(2).map(move |bounds| &self.bytes[bounds[0] as usize..bounds[1] as usize])
    }
}

/// A batch of rows. They lie end to end, since a record for each would cost the other core several cache misses
/// a row.
#[derive(Default)]
pub struct RowBatch {
    bytes: Vec<u8>,
    bounds: Vec<u32>,
    /// Each row's position, and its range in `bounds`.
    rows: Vec<(RowPosition, Range<usize>)>,
}

impl RowBatch {
    /// Replaces the batch with the next rows, and returns whether there may be more. After an error, the batch
    /// holds the rows that came before it.
    pub fn fill(&mut self, rows: &mut dyn RowCursor, progress: &Progress) -> Result<bool, Error> {
        let mut record = ByteRecord::new();
        self.bytes.clear();
        self.bounds.clear();
        self.rows.clear();
        while self.bytes.len() + self.bounds.len() < BATCH_SIZE {
            progress.check()?;
            let Some(position) = rows.next(&mut record)? else { return Ok(false) };
            let first = self.bounds.len();
            let mut end = self.bytes.len() as u32;
            self.bounds.push(end);
            self.bounds.extend(record.iter().map(|cell| {
                end += cell.len() as u32;
                end
            }));
            self.bytes.extend_from_slice(record.as_slice());
            self.rows.push((position, first..self.bounds.len()));
        }
        Ok(true)
    }

    pub fn rows(&self) -> impl Iterator<Item = BatchRow<'_>> {
        self.rows.iter().map(|(position, part)| BatchRow {
            position: *position,
            bytes: &self.bytes,
            bounds: &self.bounds[part.clone()],
        })
    }
}

/// Reads rows on this thread, and calls `process` with each of them in order on another, until either side fails.
pub fn for_each_row<E: Send + From<Error>>(
    rows: &mut dyn RowCursor,
    progress: &Progress,
    mut process: impl FnMut(BatchRow) -> Result<(), E> + Send,
) -> Result<(), E> {
    thread::scope(|scope| {
        let (send_full, full) = mpsc::channel::<RowBatch>();
        let (send_empty, empty) = mpsc::channel();
        let consumer = scope.spawn(move || -> Result<(), E> {
            for batch in full {
                batch.rows().try_for_each(&mut process)?;
                send_empty.send(batch).ok();
            }
            Ok(())
        });
        let mut read = Ok(true);
        for mut batch in (0..BATCHES).map(|_| RowBatch::default()).chain(empty) {
            read = batch.fill(rows, progress);
            if send_full.send(batch).is_err() || !matches!(read, Ok(true)) {
                break;
            }
        }
        drop(send_full);
        // A row that failed to be processed lies earlier in the file than anything that the reader failed on.
        consumer.join().unwrap_or_else(|panic| resume_unwind(panic))?;
        read?;
        Ok(())
    })
}
