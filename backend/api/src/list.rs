//! The JSON shape of every list, and the query parameters that page through one.

use serde::{Deserialize, Serialize};
use shoal_control::{Page, Paging};
use shoal_protocol::{Invalid, check_range};
use utoipa::{IntoParams, ToSchema};

pub const MAX_PAGE_ITEMS: u32 = 10_000;
const DEFAULT_PAGE_ITEMS: u32 = 1000;
/// A page ends with the item that takes it past this size.
const PAGE_BYTES: usize = 2 << 20;

#[derive(Serialize, ToSchema)]
pub struct List<T> {
    pub items: Vec<T>,
    /// Send this as `after` to get the next page. It is null on the last page.
    #[schema(required)]
    pub next: Option<u64>,
}

impl<T> From<Page<T>> for List<T> {
    fn from(Page { items, next }: Page<T>) -> Self {
        Self { items, next }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// The `next` of the previous page. For steps it is a step, and for events a `seq`.
    pub after: Option<u64>,
    /// The most items to return: from 1 to 10,000, and 1,000 by default.
    pub limit: Option<u32>,
    #[param(inline)]
    pub order: Option<Order>,
}

#[derive(PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Oldest,
    Newest,
}

impl ListQuery {
    pub fn paging(self) -> Result<Paging, Invalid> {
        let limit = self.limit.unwrap_or(DEFAULT_PAGE_ITEMS);
        check_range("limit", limit, 1..=MAX_PAGE_ITEMS)?;
        Ok(Paging {
            after: self.after,
            limit,
            bytes: PAGE_BYTES,
            newest_first: self.order == Some(Order::Newest),
        })
    }
}
