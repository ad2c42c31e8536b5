//! Pagination of lists by an integer cursor.

use sqlx::{QueryBuilder, Sqlite};

/// Which page of a list to read.
#[derive(Clone, Copy, Debug)]
pub struct Paging {
    /// The page starts past this cursor, in the list's order.
    pub after: Option<u64>,
    /// The maximum number of items.
    pub limit: u32,
    /// The page also ends with the item that brings its JSON to this many bytes.
    pub bytes: usize,
    pub newest_first: bool,
}

/// One page of a list.
pub struct Page<T> {
    pub items: Vec<T>,
    /// The cursor to pass as `after` for the next page, if there is one.
    pub next: Option<u64>,
}

impl Paging {
    /// The whole list, oldest first.
    pub const ALL: Self = Self { after: None, limit: u32::MAX, bytes: usize::MAX, newest_first: false };
    /// The newest item alone.
    pub const LATEST: Self = Self { limit: 1, newest_first: true, ..Self::ALL };

    /// Appends a condition on the column `cursor`.
    pub(crate) fn filter(self, query: &mut QueryBuilder<Sqlite>, cursor: &'static str) {
        if let Some(after) = self.after {
            let side = if self.newest_first { "<" } else { ">" };
            query
                .push(format_args!(" AND {cursor} {side} "))
                .push_bind(i64::try_from(after).unwrap_or(i64::MAX));
        }
    }

    /// Appends the order and the limit. It asks for one row more than the page holds, to learn whether there is
    /// another page.
    pub(crate) fn order(self, query: &mut QueryBuilder<Sqlite>, cursor: &'static str) {
        let direction = if self.newest_first { "DESC" } else { "ASC" };
        query
            .push(format_args!(" ORDER BY {cursor} {direction} LIMIT "))
            .push_bind(i64::from(self.limit) + 1);
    }

    /// Returns this page of a list that is in memory and is sorted by its cursor.
    pub fn select<T>(self, mut items: Vec<T>, cursor: impl Fn(&T) -> u64) -> Page<T> {
        if self.newest_first {
            items.reverse();
        }
        let is_past =
            |at| self.after.is_none_or(|after| if self.newest_first { at < after } else { at > after });
        items.retain(|item| is_past(cursor(item)));
        self.page(items.into_iter().map(|item| (cursor(&item), item)))
    }

    /// Makes a page of rows with their cursors. A row beyond the limit shows that there is another page.
    pub(crate) fn page<T>(self, rows: impl ExactSizeIterator<Item = (u64, T)>) -> Page<T> {
        let has_more = rows.len() > self.limit as usize;
        let (cursors, items): (Vec<u64>, Vec<T>) = rows.take(self.limit as usize).unzip();
        let next = if has_more { cursors.last().copied() } else { None };
        Page { items, next }
    }
}
