// Reads paginated lists. The server also limits a page's size in bytes, so a short page is the last one only if it has
// no `next`.
import { type Query, requestJson } from "./transport";
import type { Page } from "./types";

const MAX_PAGE_SIZE = 10_000;

export interface ListQuery {
  limit: number;
  after?: number;
  order?: "newest";
}

/** A part of a list. `total` counts the items that match, and only some routes give it. */
type CountedPage<Item> = Page<Item> & { total?: number };

/** Returns `limit` items, or all that are left, in as many requests as that takes. */
export async function fetchList<Item>(
  path: string,
  { limit, after, order }: ListQuery,
  filters: Query = {},
): Promise<CountedPage<Item>> {
  const items: Item[] = [];
  let total: number | undefined;
  let cursor = after;
  do {
    const query = { limit: Math.min(limit - items.length, MAX_PAGE_SIZE), after: cursor, order, ...filters };
    const page = await requestJson<CountedPage<Item>>("GET", path, { query });
    items.push(...page.items);
    total ??= page.total;
    cursor = page.next ?? undefined;
  } while (cursor !== undefined && items.length < limit);
  return { items, next: cursor ?? null, total };
}

/** Fetches every page of a list. */
export const fetchAllItems = async <Item>(path: string) => (await fetchList<Item>(path, { limit: Infinity })).items;
