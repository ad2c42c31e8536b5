//! Caches pages of a run's event log for the streams. Subscribers that have read equally far share a page, so it is
//! read and encoded only once.

use std::{collections::HashMap, sync::Arc};

use axum::extract::ws::Utf8Bytes;
use parking_lot::Mutex;
use shoal_control::{Error, History, JournalPosition, Paging, RunKey};
use shoal_protocol::{Event, LogEntry, Seq};
use tokio::sync::OnceCell;

const PAGE_ENTRIES: u32 = 1000;
const PAGE_BYTES: usize = 128 << 10;
/// The cache is cleared when it has more pages than this, as it may when subscribers catch up from far behind.
const MAX_CACHED_PAGES: usize = 32;

/// Consecutive entries of a run's log, ready to be sent.
pub struct EncodedPage {
    pub items: Vec<EncodedEntry>,
    pub continuation: Continuation,
}

pub struct EncodedEntry {
    pub seq: Seq,
    /// The entry as JSON.
    pub text: Utf8Bytes,
    /// The parsed entry if it is a step, since steps may be merged before they are sent.
    pub step: Option<Box<LogEntry>>,
}

/// What follows a page in the log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Continuation {
    /// More entries are stored already.
    More,
    /// The run goes on, and has stored nothing more so far.
    NothingYet,
    /// The run has ended, and this is its last page.
    End,
    /// The run is being deleted, so entries may be missing from this page.
    Deletion,
}

#[derive(PartialEq, Eq, Hash)]
struct PageKey {
    run: RunKey,
    event_types: Vec<&'static str>,
    after: u64,
}

/// The pages that have been requested since the journal's latest write.
#[derive(Default)]
pub struct PageCache(Mutex<CachedPages>);

#[derive(Default)]
struct CachedPages {
    /// How far the journal had been written when these pages were requested.
    written: JournalPosition,
    pages: HashMap<PageKey, Arc<OnceCell<Arc<EncodedPage>>>>,
}

/// Returns the bounds of a stream's next page.
pub fn page_after(cursor: u64) -> Paging {
    Paging { after: Some(cursor), limit: PAGE_ENTRIES, bytes: PAGE_BYTES, newest_first: false }
}

pub fn encode(event: &impl serde::Serialize) -> Utf8Bytes {
    let mut text = serde_json::to_string(event).expect("an event has only strings for keys");
    text.shrink_to_fit();
    text.into()
}

impl PageCache {
    /// Returns the entries that follow `after`. The page has all that were durable at the time of the call, up to its
    /// size limit.
    pub async fn read(
        &self,
        history: &History,
        run: RunKey,
        types: &[&'static str],
        after: u64,
    ) -> Result<Arc<EncodedPage>, Error> {
        let cell = {
            let mut cache = self.0.lock();
            let written = history.durable_position();
            if cache.written != written || cache.pages.len() > MAX_CACHED_PAGES {
                cache.pages.clear();
            }
            cache.written = written;
            cache.pages.entry(PageKey { run, event_types: types.to_vec(), after }).or_default().clone()
        };
        let read = async || {
            // The run's state is read before its log, so that a run which ends in between loses no entry.
            let ended = history.has_ended(run).await? != Some(false);
            let page = history.log(run, types, page_after(after)).await?;
            let continuation = match page.next {
                _ if ended && history.has_ended(run).await?.is_none() => Continuation::Deletion,
                Some(_) => Continuation::More,
                None if ended => Continuation::End,
                None => Continuation::NothingYet,
            };
            let encode_entry = |entry: LogEntry| EncodedEntry {
                seq: entry.seq,
                text: encode(&entry),
                step: matches!(entry.event, Event::Step(_)).then(|| entry.into()),
            };
            Ok(Arc::new(EncodedPage {
                items: page.items.into_iter().map(encode_entry).collect(),
                continuation,
            }))
        };
        cell.get_or_try_init(read).await.cloned()
    }
}
