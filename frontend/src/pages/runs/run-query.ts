// Filters and sorts the list of runs, as the URL's query specifies.
import { hasEnded } from "../../api/final-states";
import type { Run } from "../../api/types";
import { compareScores } from "../../scores";

/** The sort orders. The runs arrive newest first, and that order also breaks ties. */
export const ORDERS: readonly { key: string; label: string; sort: (runs: Run[]) => Run[] }[] = [
  { key: "", label: "Newest first", sort: (runs) => runs },
  { key: "oldest", label: "Oldest first", sort: (runs) => runs.toReversed() },
  {
    key: "score",
    label: "Best score first",
    sort: (runs) => runs.toSorted((a, b) => compareScores(a.best_validation, b.best_validation)),
  },
  {
    key: "shortest",
    label: "Shortest first",
    sort: (runs) => runs.toSorted((a, b) => a.training_seconds - b.training_seconds),
  },
  {
    key: "longest",
    label: "Longest first",
    sort: (runs) => runs.toSorted((a, b) => b.training_seconds - a.training_seconds),
  },
];

export const FILTERS: readonly { key: string; label: string; matches: (run: Run) => boolean }[] = [
  { key: "", label: "Any state", matches: () => true },
  { key: "unfinished", label: "Not ended", matches: (run) => !hasEnded(run) },
  ...["Running", "Waiting", "Paused", "Completed", "Stopped", "Failed"].map((label) => ({
    key: label.toLowerCase(),
    label,
    matches: (run: Run) => run.state === label.toLowerCase(),
  })),
];

export interface RunQuery {
  search: string;
  state: string;
  sort: string;
}

export function readQuery(params: URLSearchParams): RunQuery {
  return {
    search: params.get("search") ?? "",
    state: FILTERS.find(({ key }) => key === params.get("state"))?.key ?? "",
    sort: ORDERS.find(({ key }) => key === params.get("sort"))?.key ?? "",
  };
}

export function selectRuns(runs: readonly Run[], { search, state, sort }: RunQuery): Run[] {
  const words = search.toLowerCase().split(/\s+/);
  const filter = FILTERS.find(({ key }) => key === state);
  const matching = runs.filter((run) => {
    const { dataset, model } = run.spec;
    const text = [run.name, run.id, run.owner, dataset, model?.type, ...run.tags].join(" ").toLowerCase();
    return filter?.matches(run) && words.every((word) => text.includes(word));
  });
  return ORDERS.find(({ key }) => key === sort)?.sort(matching) ?? matching;
}
