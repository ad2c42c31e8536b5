// Follows the runs that a query selects, and keeps the previous query's on show until they arrive.
import { useEffect, useMemo, useState } from "preact/hooks";
import { type RunList, RunListStore } from "../../live/run-list-store";
import { useStore } from "../../ui/use-store";
import { fetchRuns, type RunQuery } from "./run-query";

const TYPING_PAUSE_MS = 150;

export function useRunList({ search: typed, state, sort, rows }: RunQuery) {
  const [search, setSearch] = useState(typed);
  useEffect(() => {
    const timer = setTimeout(() => setSearch(typed), TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [typed]);

  const store = useMemo(
    () => new RunListStore(() => fetchRuns({ search, state, sort, rows })),
    [search, state, sort, rows],
  );
  const { connection, list } = useStore(store);
  const [previous, setPrevious] = useState<RunList>();
  useEffect(() => {
    if (list) setPrevious(list);
  }, [list]);
  return {
    store,
    connection,
    list: list ?? (connection.status === "refused" ? undefined : previous),
    /** Whether `list` answers the query as it is now. */
    isCurrent: list !== undefined && search === typed,
  };
}
