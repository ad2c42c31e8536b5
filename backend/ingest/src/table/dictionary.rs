//! Assigns codes to the values of a column of categories, in bounded memory.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use foldhash::HashMap;
use shoal_dataset::MISSING_CODE;

use super::RowPosition;
use crate::limits::MAX_CATEGORY_BYTES;

/// The approximate memory that the maps take for an entry, besides its text.
const ENTRY_OVERHEAD_BYTES: usize = 128;

/// One way in which the file spells a value.
pub struct SpellingEntry {
    /// The value's code, or `MISSING_CODE` if the spelling means "missing".
    pub code: u32,
    /// The number of cells with this spelling.
    pub count: u64,
    /// The first row with this spelling.
    pub first: RowPosition,
}

/// The categories of one column. Several spellings may share a code.
pub struct CategoryDictionary {
    /// The entry for each distinct cell, so that a repeated cell is not parsed again.
    pub spellings: HashMap<Box<[u8]>, SpellingEntry>,
    /// The code of each canonical value.
    codes: HashMap<String, u32>,
    max_values: usize,
    /// The remaining memory budget, which several dictionaries may share.
    bytes_left: Arc<AtomicUsize>,
}

impl CategoryDictionary {
    pub fn new(max_values: usize, bytes_left: Arc<AtomicUsize>) -> Self {
        Self { spellings: HashMap::default(), codes: HashMap::default(), max_values, bytes_left }
    }

    /// Counts a cell whose spelling has been seen before, and returns its code.
    #[inline]
    pub fn count_known(&mut self, cell: &[u8]) -> Option<u32> {
        let entry = self.spellings.get_mut(cell)?;
        entry.count += 1;
        Some(entry.code)
    }

    /// Adds a spelling of `value`, or of a missing value, and returns its code. Returns `None` if it is past a
    /// limit.
    pub fn insert(&mut self, cell: &[u8], value: Option<String>, position: RowPosition) -> Option<u32> {
        self.bytes_left
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(2 * cell.len() + ENTRY_OVERHEAD_BYTES))
            .ok()?;
        let next = self.codes.len() as u32;
        let code = value.map_or(MISSING_CODE, |value| *self.codes.entry(value).or_insert(next));
        if self.codes.len() > self.max_values || cell.len() > MAX_CATEGORY_BYTES {
            return None;
        }
        self.spellings.insert(cell.into(), SpellingEntry { code, count: 1, first: position });
        Some(code)
    }

    /// Returns the canonical values in the order of their codes.
    pub fn values(&self) -> Vec<String> {
        let mut values: Vec<(&String, &u32)> = self.codes.iter().collect();
        values.sort_by_key(|(_, code)| **code);
        values.into_iter().map(|(value, _)| value.clone()).collect()
    }
}
