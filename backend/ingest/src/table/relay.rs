//! Hands rows to a second thread, so that splitting a file and storing its cells overlap.

use std::{panic::resume_unwind, sync::mpsc, thread};

use csv::ByteRecord;

use super::{Mark, Rows};
use crate::{Error, Progress};

const BATCHES: usize = 4;
const BATCH_BYTES: usize = 1 << 18;

/// Its records are used again, so that reading does not allocate.
#[derive(Default)]
struct Batch {
    records: Vec<ByteRecord>,
    marks: Vec<Mark>,
}

impl Batch {
    /// Gives whether there may be more rows.
    fn fill(&mut self, rows: &mut dyn Rows, progress: &Progress) -> Result<bool, Error> {
        let mut bytes = 0;
        // A long row ends its batch. Its room is given back, or in time every record would have as much.
        self.records.truncate(self.marks.len().saturating_sub(1));
        self.marks.clear();
        while bytes < BATCH_BYTES {
            progress.check()?;
            if self.records.len() == self.marks.len() {
                self.records.push(ByteRecord::new());
            }
            let record = &mut self.records[self.marks.len()];
            let Some(mark) = rows.next(record)? else { return Ok(false) };
            bytes += record.as_slice().len() + size_of::<usize>() * (record.len() + 16);
            self.marks.push(mark);
        }
        Ok(true)
    }
}

/// Gives `take` every row in order, until either side fails. Gives the outcome of reading, and that of taking.
pub fn relay<E: Send>(
    rows: &mut dyn Rows,
    progress: &Progress,
    mut take: impl FnMut(&ByteRecord, Mark) -> Result<(), E> + Send,
) -> (Result<(), Error>, Result<(), E>) {
    thread::scope(|scope| {
        let ((send_full, full), (send_spent, spent)) = (mpsc::channel::<Batch>(), mpsc::channel());
        let taker = scope.spawn(move || {
            for batch in full {
                batch.records.iter().zip(&batch.marks).try_for_each(|(record, mark)| take(record, *mark))?;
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
