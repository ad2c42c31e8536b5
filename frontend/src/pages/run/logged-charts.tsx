// Charts the metrics that a script has logged, a page of them at a time.
import { useCallback, useMemo } from "preact/hooks";
import type { Run } from "../../api/types";
import { Chart, type ChartProps } from "../../charts/chart";
import { Curve } from "../../live/curve";
import type { RunHistory } from "../../live/history";
import { loadCurve } from "../../live/stored-history";
import { usePolled } from "../../ui/use-polled";
import { loggedChart } from "./chart-definitions";
import { CHARTS_PER_PAGE, loggedSeries, pageOfSeries } from "./logged-series";
import { useMetricFilter, useZoom } from "./view-params";

const POLL_MS = 2_000;

interface Props {
  run: Run;
  history: RunHistory;
  /** What these charts have in common with the run's others. */
  shared: Omit<ChartProps, "definition" | "data" | "emptyText">;
}

export function LoggedCharts({ run, history, shared }: Props) {
  const [{ search, page: wantedPage }, setFilter] = useMetricFilter();
  const names = loggedSeries(run, history.validationMetrics);
  if (names.length === 0) return null;
  const { shown, page, pages } = pageOfSeries(names, search, wantedPage);
  const pageButton = (label: string, symbol: string, next: number) => (
    <button
      class="small"
      aria-label={label}
      title={label}
      disabled={next < 1 || next > pages}
      onClick={() => setFilter({ search, page: next })}
    >
      {symbol}
    </button>
  );
  return (
    <section class="logged-charts" aria-label="Logged metrics">
      {(names.length > CHARTS_PER_PAGE || search) && (
        <div class="toolbar">
          <input
            type="search"
            aria-label="Find a metric"
            placeholder={`Find one of ${names.length} logged metrics`}
            value={search}
            onInput={(event) => setFilter({ search: event.currentTarget.value, page: 1 })}
          />
          <div class="control-group">
            {pageButton("Previous metrics", "‹", page - 1)}
            {pageButton("Next metrics", "›", page + 1)}
          </div>
          <span class="muted" role="status">
            {shown.length > 0 ? `Page ${page} of ${pages}` : "No metric has that in its name"}
          </span>
        </div>
      )}
      {shown.map((name) => (
        <LoggedChart key={name} name={name} run={run} history={history} shared={shared} />
      ))}
    </section>
  );
}

function LoggedChart({ name, run, history, shared }: Props & { name: string }) {
  const [zoom] = useZoom();
  const { from, to } = zoom ?? {};
  const { id } = run;
  const isRunning = run.state === "running";
  // A running run is polled. Any other is loaded again when its stream brings the last steps, or takes some back.
  const version = isRunning ? "" : `${history.revision} ${run.step} ${String(run.validation?.step)}`;
  const load = useCallback(
    () => loadCurve(id, name, from === undefined || to === undefined ? undefined : { from, to }),
    // eslint-disable-next-line hooks/exhaustive-deps -- The stored series changes with `version`.
    [id, name, from, to, version],
  );
  const { value: curve, failed } = usePolled(load, isRunning ? POLL_MS : null);
  const hasNegatives = curve?.values.some((value) => value < 0) ?? false;
  const definition = useMemo(() => loggedChart(name, hasNegatives), [name, hasNegatives]);
  const noValues = zoom ? "No values in this range" : "No finite values";
  const emptyText = curve ? noValues : failed ? "It could not be loaded. Trying again…" : "Loading…";
  return <Chart {...shared} definition={definition} data={[curve ?? Curve.EMPTY]} emptyText={emptyText} />;
}
