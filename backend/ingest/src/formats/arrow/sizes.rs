//! Checks the sizes that an Arrow file declares, before the `arrow-ipc` crate allocates for them.

use std::{collections::HashMap, fmt::Display, fs::File, os::unix::fs::FileExt};

use arrow_ipc::{RecordBatch, root_as_footer, root_as_message};

use crate::{
    ConversionEnv, Error, Source,
    limits::{MAX_ARROW_BYTES, MAX_ARROW_METADATA_BYTES},
};

const MAGIC: &[u8; 6] = b"ARROW1";
/// The marker that comes before a message's length, except in files from before Arrow 0.15.
const CONTINUATION: u32 = u32::MAX;

/// Returns the error for an Arrow file that cannot be decoded.
pub fn damaged_error(source: &Source, error: impl Display) -> Error {
    source.error(format!("this is not a whole Arrow file; is it truncated or damaged? ({error})"))
}

/// What checking a file's sizes finds out about it.
pub struct IpcLayout {
    pub is_stream: bool,
    pub rows: u64,
}

struct SizeChecker<'a> {
    file: &'a File,
    length: u64,
    source: &'a Source,
    env: &'a ConversionEnv<'a>,
    rows: u64,
    /// The decompressed size of all the messages so far.
    total_bytes: u64,
    /// The decompressed size of each dictionary, by its id.
    dictionary_bytes: HashMap<i64, u64>,
}

impl SizeChecker<'_> {
    fn read<const N: usize>(&self, position: u64) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        self.file.read_exact_at(&mut bytes, position).map_err(|error| damaged_error(self.source, error))?;
        Ok(bytes)
    }

    fn metadata(&self, position: u64, length: u32) -> Result<Vec<u8>, Error> {
        if position.saturating_add(length.into()) > self.length {
            return Err(damaged_error(self.source, "its metadata runs past its end"));
        } else if u64::from(length) > MAX_ARROW_METADATA_BYTES {
            let problem = format!("its metadata is past the limit of {} MiB", MAX_ARROW_METADATA_BYTES >> 20);
            return Err(self.source.error(problem));
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, position).map_err(|error| damaged_error(self.source, error))?;
        Ok(bytes)
    }

    /// Returns a batch's decompressed size. An array of nulls has no buffer, so each array counts as at least a
    /// bit a value.
    fn decoded_bytes(&self, batch: RecordBatch, body: u64) -> Result<u64, Error> {
        let mut bytes = 0u64;
        for buffer in batch.buffers().into_iter().flatten() {
            let start = body.saturating_add(buffer.offset() as u64);
            let stored = buffer.length() as u64;
            // A compressed buffer starts with its length, which is -1 if compressing it gained nothing.
            let is_prefixed = batch.compression().is_some() && stored >= 8;
            let declared = if is_prefixed { i64::from_le_bytes(self.read(start)?) } else { -1 };
            bytes = bytes.saturating_add(u64::try_from(declared).unwrap_or(stored));
        }
        let bits = batch
            .nodes()
            .into_iter()
            .flatten()
            .fold(0u64, |sum, node| sum.saturating_add(node.length() as u64));
        Ok(bytes.max(bits / 8))
    }

    /// Checks one message, and returns where the next starts, or `None` if this one ends the stream.
    fn message(&mut self, position: u64) -> Result<Option<u64>, Error> {
        self.env.progress.check()?;
        let (length, start) = match u32::from_le_bytes(self.read(position)?) {
            CONTINUATION => (u32::from_le_bytes(self.read(position + 4)?), position + 8),
            length => (length, position + 4),
        };
        if length == 0 {
            return Ok(None);
        }
        let metadata = self.metadata(start, length)?;
        let message = root_as_message(&metadata)
            .map_err(|_| damaged_error(self.source, "a message cannot be parsed"))?;
        let body = start + u64::from(length);
        let body_bytes = message.bodyLength() as u64;
        if body.saturating_add(body_bytes) > self.length {
            return Err(damaged_error(self.source, "a batch runs past its end"));
        }
        let dictionary = message.header_as_dictionary_batch();
        let batch = message
            .header_as_record_batch()
            .inspect(|batch| self.rows = self.rows.saturating_add(batch.length() as u64));
        let batch = batch.or(dictionary.and_then(|dictionary| dictionary.data()));
        let bytes = batch.map_or(Ok(0), |batch| self.decoded_bytes(batch, body))?.max(body_bytes);
        self.total_bytes = self.total_bytes.saturating_add(bytes);
        if self.total_bytes > self.env.max_read_bytes {
            return Err(self.source.too_large_error(self.env));
        } else if bytes.saturating_add(self.dictionary_bytes.values().sum()) > MAX_ARROW_BYTES {
            return Err(self.source.error(format!(
                "a record batch is past the limit of {} MiB; save it in smaller batches, as `chunksize` does",
                MAX_ARROW_BYTES >> 20
            )));
        }
        if let Some(dictionary) = dictionary {
            let held = self.dictionary_bytes.entry(dictionary.id()).or_default();
            *held = bytes + if dictionary.isDelta() { *held } else { 0 };
        }
        Ok(Some(body + body_bytes))
    }

    /// Checks every message that a file's footer lists.
    fn check_blocks(&mut self) -> Result<(), Error> {
        let tail_start = self.length.saturating_sub(10);
        let [a, b, c, d, magic @ ..] = self.read::<10>(tail_start)?;
        if magic != *MAGIC {
            return Err(damaged_error(self.source, "it has no footer"));
        }
        let length = u32::from_le_bytes([a, b, c, d]);
        let metadata = self.metadata(tail_start.saturating_sub(length.into()), length)?;
        let footer = root_as_footer(&metadata)
            .map_err(|_| damaged_error(self.source, "its footer cannot be parsed"))?;
        for block in footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten() {
            let start = (block.offset() as u64).min(self.length);
            let end =
                start.saturating_add(block.metaDataLength() as u64).saturating_add(block.bodyLength() as u64);
            if self.message(start)? != Some(end) {
                return Err(damaged_error(self.source, "its footer and a batch disagree"));
            }
        }
        Ok(())
    }
}

/// Checks every message of a file or a stream against the limits.
pub fn check(file: &File, length: u64, source: &Source, env: &ConversionEnv) -> Result<IpcLayout, Error> {
    let mut checker =
        SizeChecker { file, length, source, env, rows: 0, total_bytes: 0, dictionary_bytes: HashMap::new() };
    let is_stream = checker.read(0)? != *MAGIC;
    if is_stream {
        let mut next = Some(0);
        while let Some(position) = next.filter(|position| *position < length) {
            next = checker.message(position)?;
        }
    } else {
        checker.check_blocks()?;
    }
    Ok(IpcLayout { is_stream, rows: checker.rows })
}
