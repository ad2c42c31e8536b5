//! Hands rows to a second thread, so that splitting a file and storing its cells overlap.

use std::{ops::Range, panic::resume_unwind, sync::mpsc, thread};

use csv::ByteRecord;

use super::{Mark, Rows};
use crate::{Error, Progress};

const BATCHES: usize = 4;
/// In bytes and cells together.
const BATCH_SIZE: usize = 1 << 18;

/// One row of a batch.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub mark: Mark,
    bytes: &'a [u8],
    /// Where each cell starts, and where the last ends.
    bounds: &'a [u32],
}

impl<'a> Row<'a> {
    #[inline]
    pub fn cell(self, field: usize) -> &'a [u8] {
        &self.bytes[self.bounds[field] as usize..self.bounds[field + 1] as usize]
    }

    #[inline]
    pub fn cells(self) -> impl Iterator<Item = &'a [u8]> {
        self.bounds.windows(2).map(move |bounds| &self.bytes[bounds[0] as usize..bounds[1] as usize])
    }
}

/// Rows lie end to end, since a record for each would cost the other core several cache misses a row.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    bounds: Vec<u32>,
    /// Each row's mark, and its part of `bounds`.
    rows: Vec<(Mark, Range<usize>)>,
}

impl Batch {
    /// Gives whether there may be more rows. After an error, it holds the rows that came before.
    pub fn fill(&mut self, rows: &mut dyn Rows, progress: &Progress) -> Result<bool, Error> {
        let mut record = ByteRecord::new();
        self.bytes.clear();
        self.bounds.clear();
        self.rows.clear();
        while self.bytes.len() + self.bounds.len() < BATCH_SIZE {
            progress.check()?;
            let Some(mark) = rows.next(&mut record)? else { return Ok(false) };
            let (first, mut end) = (self.bounds.len(), self.bytes.len() as u32);
            self.bounds.push(end);
            self.bounds.extend(record.iter().map(|cell| {
                end += cell.len() as u32;
                end
            }));
            self.bytes.extend_from_slice(record.as_slice());
            self.rows.push((mark, first..self.bounds.len()));
        }
        Ok(true)
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.rows.iter().map(|(mark, part)| Row {
            mark: *mark,
            bytes: &self.bytes,
            bounds: &self.bounds[part.clone()],
        })
    }
}

/// Gives `take` every row in order, until either side fails. Gives the outcome of reading, and that of taking.
pub fn relay<E: Send>(
    rows: &mut dyn Rows,
    progress: &Progress,
    mut take: impl FnMut(Row) -> Result<(), E> + Send,
) -> (Result<(), Error>, Result<(), E>) {
    thread::scope(|scope| {
        let ((send_full, full), (send_spent, spent)) = (mpsc::channel::<Batch>(), mpsc::channel());
        let taker = scope.spawn(move || {
            for batch in full {
                batch.rows().try_for_each(&mut take)?;
                send_spent.send(batch).ok();
            }
            Ok(())
        });
        let mut read = Ok(true);
        for mut batch in (0..BATCHES).map(|_| Batch::default()).chain(spent) {
            read = batch.fill(rows, progress);
            if send_full.send(batch).is_err() || !matches!(read, Ok(true)) {
                break;
            }
        }
        drop(send_full);
        (read.map(drop), taker.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}
