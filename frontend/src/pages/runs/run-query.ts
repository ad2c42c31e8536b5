// Reads the list's search, filter, order and length from the URL, and asks the server for the runs that they select.
import { fetchList } from "../../api/pagination";
import { runKey } from "../../api/run-identity";
import type { Query } from "../../api/transport";
import type { Run } from "../../api/types";
import type { RunList } from "../../live/run-list-store";

const FIRST_ROWS = 25;
const MAX_ROWS = 10_000;

/** An entry of a menu, with its key in the page's URL and its part of the request. */
interface Choice {
  key: string;
  label: string;
  request: Query;
}

export const ORDERS: readonly Choice[] = [
  { key: "", label: "Newest first", request: {} },
  { key: "oldest", label: "Oldest first", request: { order: "oldest" } },
  { key: "score", label: "Best score first", request: { sort: "score" } },
  { key: "shortest", label: "Shortest first", request: { sort: "shortest" } },
  { key: "longest", label: "Longest first", request: { sort: "longest" } },
];

export const FILTERS: readonly Choice[] = [
  { key: "", label: "Any state", request: {} },
  { key: "unfinished", label: "Not ended", request: { ended: false } },
  { key: "running", label: "Running", request: { state: "running" } },
  { key: "waiting", label: "Waiting", request: { state: "waiting" } },
  { key: "paused", label: "Paused", request: { state: "paused" } },
  { key: "completed", label: "Completed", request: { state: "completed" } },
  { key: "stopped", label: "Stopped", request: { state: "stopped" } },
  { key: "failed", label: "Failed", request: { state: "failed" } },
];

export interface RunQuery {
  search: string;
  state: string;
  sort: string;
  /** The most runs to show. */
  rows: number;
}

export function readQuery(params: URLSearchParams): RunQuery {
  return {
    search: params.get("search") ?? "",
    state: FILTERS.find(({ key }) => key === params.get("state"))?.key ?? "",
    sort: ORDERS.find(({ key }) => key === params.get("sort"))?.key ?? "",
    rows: Math.min(MAX_ROWS, Math.max(FIRST_ROWS, Math.floor(Number(params.get("rows"))) || 0)),
  };
}

export async function fetchRuns({ search, state, sort, rows }: RunQuery): Promise<RunList> {
  const filters = {
    ...ORDERS.find(({ key }) => key === sort)?.request,
    ...FILTERS.find(({ key }) => key === state)?.request,
    search: search.trim() || undefined,
  };
  const { items, total } = await fetchList<Run>("/runs", { limit: rows, order: "newest" }, filters);
  // A run that moves in the order between two pages may come in both.
  const runs = [...new Map(items.map((run) => [runKey(run), run])).values()];
  return { runs, total: total ?? runs.length };
}
