// Loads a chart's series from the server, and loads them again as the run goes on.
import { useEffect, useMemo } from "preact/hooks";
import { getSeries } from "../api/run-routes";
import { useObservable } from "../ui/use-observable";
import { SeriesLoader, type SeriesRequest, type SeriesState } from "./series-loader";

/** A chart is a few hundred pixels wide, so more buckets would show nothing more. */
const MAX_POINTS = 400;

/** Returns the series of `metrics`. It loads nothing while `request` is null. */
export function useSeries(
  runId: string,
  metrics: readonly string[],
  request: SeriesRequest | null,
  worker?: number,
): SeriesState {
  const loader = useMemo(
    () =>
      new SeriesLoader((range) =>
        Promise.all(metrics.map((metric) => getSeries(runId, { metric, points: MAX_POINTS, worker, ...range }))),
      ),
    [runId, metrics, worker],
  );
  useEffect(() => {
    loader.want(request);
    return () => loader.want(null);
  }, [loader, request]);
  const state = useObservable(loader);
  return request && state.revision !== request.revision ? { failed: state.failed } : state;
}
