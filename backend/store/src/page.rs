//! Lists, a page at a time, by an integer cursor.

use sqlx::{QueryBuilder, Sqlite};

#[derive(Clone, Copy, Debug)]
pub struct Paging {
    /// Start past this cursor, in the list's order.
    pub after: Option<u64>,
    pub limit: u32,
    pub newest_first: bool,
}

pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<u64>,
}

impl Paging {
    pub const ALL: Self = Self { after: None, limit: u32::MAX, newest_first: false };
    pub const LATEST: Self = Self { after: None, limit: 1, newest_first: true };

    /// Appends a condition on the column `cursor`.
    pub(crate) fn filter(self, query: &mut QueryBuilder<Sqlite>, cursor: &'static str) {
        if let Some(after) = self.after {
            let side = if self.newest_first { "<" } else { ">" };
            query
                .push(format_args!(" AND {cursor} {side} "))
                .push_bind(i64::try_from(after).unwrap_or(i64::MAX));
        }
    }

    /// Asks for one row more than the page holds, to learn whether there is another page.
    pub(crate) fn order(self, query: &mut QueryBuilder<Sqlite>, cursor: &'static str) {
        let direction = if self.newest_first { "DESC" } else { "ASC" };
        query
            .push(format_args!(" ORDER BY {cursor} {direction} LIMIT "))
            .push_bind(i64::from(self.limit) + 1);
    }

    /// A page of a list that is at hand, and sorted by its cursor.
    pub fn select<T>(self, mut items: Vec<T>, cursor: impl Fn(&T) -> u64) -> Page<T> {
        if self.newest_first {
            items.reverse();
        }
        let is_past =
            |at| self.after.is_none_or(|after| if self.newest_first { at < after } else { at > after });
        items.retain(|item| is_past(cursor(item)));
        self.page(items.into_iter().map(|item| (cursor(&item), item)))
    }

    pub(crate) fn page<T>(self, rows: impl ExactSizeIterator<Item = (u64, T)>) -> Page<T> {
        let more = rows.len() > self.limit as usize;
        let (cursors, items): (Vec<u64>, Vec<T>) = rows.take(self.limit as usize).unzip();
        Page { items, next: cursors.last().copied().filter(|_| more) }
    }
}
