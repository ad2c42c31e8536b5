// Reads the list's search, filter, order and length from the URL, and asks the server for the runs that they select.
import { fetchList } from "../../api/pagination";
import { UNFINISHED_STATES } from "../../api/routes";
import { runKey } from "../../api/run-identity";
import type { Query } from "../../api/transport";
import type { Run, RunState } from "../../api/types";
import type { RunList } from "../../live/run-list-store";
import { compareScores } from "../../scores";

const FIRST_ROWS = 25;
const MAX_ROWS = 10_000;

interface Order {
  key: string;
  label: string;
  /** The query that makes the server sort this way. It is null if the server cannot, and then every match is read. */
  request: Query | null;
  compare: (a: Run, b: Run) => number;
}

const newestFirst = (a: Run, b: Run) => Date.parse(b.created_at) - Date.parse(a.created_at);
const NEWEST: Order = { key: "", label: "Newest first", request: { order: "newest" }, compare: newestFirst };

export const ORDERS: readonly Order[] = [
  NEWEST,
  { key: "oldest", label: "Oldest first", request: { order: "oldest" }, compare: (a, b) => newestFirst(b, a) },
  {
    key: "score",
    label: "Best score first",
    request: { sort: "score", order: "newest" },
    compare: (a, b) => compareScores(a.best_validation, b.best_validation),
  },
  {
    key: "shortest",
    label: "Shortest first",
    request: null,
    compare: (a, b) => a.training_seconds - b.training_seconds,
  },
  { key: "longest", label: "Longest first", request: null, compare: (a, b) => b.training_seconds - a.training_seconds },
];

/** The filters by state. One with no `states` lets every run through. */
export const FILTERS: readonly { key: string; label: string; states?: readonly RunState[] }[] = [
  { key: "", label: "Any state" },
  { key: "unfinished", label: "Not ended", states: UNFINISHED_STATES },
  { key: "running", label: "Running", states: ["running"] },
  { key: "waiting", label: "Waiting", states: ["waiting"] },
  { key: "paused", label: "Paused", states: ["paused"] },
  { key: "completed", label: "Completed", states: ["completed"] },
  { key: "stopped", label: "Stopped", states: ["stopped"] },
  { key: "failed", label: "Failed", states: ["failed"] },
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
  const { request, compare } = ORDERS.find(({ key }) => key === sort) ?? NEWEST;
  const states = FILTERS.find(({ key }) => key === state)?.states ?? [undefined];
  const filters = { ...(request ?? NEWEST.request), search: search.trim() || undefined };
  // The server filters by one state at a time.
  const pages = await Promise.all(
    states.map((state) => fetchList<Run>("/runs", { limit: request ? rows : Infinity }, { ...filters, state })),
  );
  // A run that changes between two requests may come in both answers.
  const runs = [...new Map(pages.flatMap(({ items }) => items).map((run) => [runKey(run), run])).values()];
  if (pages.length > 1 || !request) runs.sort((a, b) => compare(a, b) || newestFirst(a, b));
  return { runs: runs.slice(0, rows), total: pages.reduce((sum, page) => sum + (page.total ?? page.items.length), 0) };
}
