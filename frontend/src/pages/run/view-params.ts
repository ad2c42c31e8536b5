// Reads and writes the view state in a run's URL: the zoom, the charts and their options, and what is selected.
import type { StepRange } from "../../api/run-routes";
import type { ChartOptions } from "../../charts/chart";
import { useViewParams } from "../../route";

export const MAX_SMOOTHING = 0.95;

/** Parses a whole number. Anyone may edit a URL, so an invalid value counts as absent. */
function parseWholeNumber(text: string | null): number | null {
  return text !== null && /^\d{1,15}$/.test(text) ? Number(text) : null;
}

/** Returns the selected worker id or snapshot version, and a function that changes it. */
export function useSelection(key: "worker" | "snapshot"): [number | null, (selected: number | null) => void] {
  const [params, setParams] = useViewParams();
  return [parseWholeNumber(params.get(key)), (selected) => setParams({ [key]: selected })];
}

/** Returns the zoomed range, which is null for the whole run, and a function that changes it. */
export function useZoom(): [StepRange | null, (zoom: StepRange | null) => void] {
  const [params, setParams] = useViewParams();
  const from = parseWholeNumber(params.get("from"));
  const to = parseWholeNumber(params.get("to"));
  return [
    from !== null && to !== null && from < to ? { from, to } : null,
    (zoom) => setParams({ from: zoom?.from, to: zoom?.to }),
  ];
}

/** Returns the words that a script's metrics are searched for, and a function that changes them. */
export function useMetricSearch(): [string, (search: string) => void] {
  const [params, setParams] = useViewParams();
  return [params.get("metric") ?? "", (search) => setParams({ metric: search })];
}

/** Returns a list of metrics or of their groups, and a function that changes it. A name may hold any character. */
export function useNameList(key: "pin" | "open" | "closed"): [string[], (names: readonly string[]) => void] {
  const [params, setParams] = useViewParams();
  return [
    parseNames(params.get(key)),
    (names) => setParams({ [key]: names.length > 0 ? JSON.stringify(names) : null }),
  ];
}

function parseNames(json: string | null): string[] {
  try {
    const names: unknown = JSON.parse(json ?? "[]");
    return Array.isArray(names) ? [...new Set(names.filter((name) => typeof name === "string"))] : [];
  } catch {
    return [];
  }
}

export function useChartOptions(): [ChartOptions, (changes: Partial<ChartOptions>) => void] {
  const [params, setParams] = useViewParams();
  const options = {
    smoothing: Math.min(MAX_SMOOTHING, Math.max(0, Number(params.get("smooth")) || 0)),
    log: params.get("log") === "1",
    bands: params.get("bands") !== "0",
    markers: params.get("markers") !== "0",
  };
  function set(changes: Partial<ChartOptions>) {
    const { smoothing, log, bands, markers } = { ...options, ...changes };
    setParams({ smooth: smoothing || null, log: log ? 1 : null, bands: bands ? null : 0, markers: markers ? null : 0 });
  }
  return [options, set];
}
