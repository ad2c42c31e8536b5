// Shows a run's charts, which share one axis of steps and zoom together.
import { useCallback } from "preact/hooks";
import { hasValidation, isExternal } from "../../api/external-runs";
import type { StepRange } from "../../api/run-routes";
import type { Run } from "../../api/types";
import { Chart } from "../../charts/chart";
import { clampRange } from "../../charts/zoom";
import type { MetricCurves, RunHistory } from "../../live/history";
import { loadCurves } from "../../live/stored-history";
import { usePolled } from "../../ui/use-polled";
import { ChartControls } from "./chart-controls";
import {
  ACCURACY_CHART,
  LEARNING_RATE_CHART,
  LOSS_CHART,
  RMSE_CHART,
  STALENESS_CHART,
  THROUGHPUT_CHART,
  TRAINING_LOSS_CHART,
} from "./chart-definitions";
import { LoggedCharts } from "./logged-charts";
import { useChartOptions, useZoom } from "./view-params";

const REFETCH_MS = 1_000;

export function RunCharts({ run, history }: { run: Run; history: RunHistory }) {
  const [zoom, setZoom] = useZoom();
  const [options] = useChartOptions();
  const lastStep = Math.max(1, history.curves.loss.lastStep);
  const range = zoom ?? { from: 0, to: lastStep };
  const curves = useZoomedCurves(run, zoom, history) ?? history.curves;
  const { validationLoss, score, snapshots, latest } = history;
  const shared = {
    range,
    options,
    snapshots,
    emptyText: zoom && lastStep > 1 ? "No steps in this range" : "No steps yet",
    onSelect: (from: number, to: number) => setZoom(clampRange(from, to, lastStep)),
    onReset: () => setZoom(null),
  };
  const mode = run.spec.sync?.type;
  const hasStaleness = mode === "async" || mode === "bounded";
  const scoreChart = (latest.validation ?? run.validation)?.rmse == null ? ACCURACY_CHART : RMSE_CHART;
  // A script's validations have only what it logs in them.
  const hasValidationLoss = isExternal(run) ? validationLoss.steps.length > 0 : hasValidation(run);
  const isScored = isExternal(run) ? score.steps.length > 0 : hasValidation(run);
  return (
    <>
      <ChartControls range={range} lastStep={lastStep} />
      <div class="charts">
        {hasValidationLoss ? (
          <Chart {...shared} definition={LOSS_CHART} data={[curves.loss, validationLoss]} />
        ) : (
          <Chart {...shared} definition={TRAINING_LOSS_CHART} data={[curves.loss]} />
        )}
        {isScored && <Chart {...shared} definition={scoreChart} data={[score]} emptyText="No validation yet" />}
        <Chart {...shared} definition={THROUGHPUT_CHART} data={[curves.samples_per_second]} />
        <Chart {...shared} definition={LEARNING_RATE_CHART} data={[curves.lr]} />
        {hasStaleness && <Chart {...shared} definition={STALENESS_CHART} data={[curves.staleness]} />}
      </div>
      <LoggedCharts run={run} history={history} shared={shared} />
    </>
  );
}

/** Loads the zoomed range at full resolution. Until it arrives, the caller shows the whole run's coarser curves. */
function useZoomedCurves(
  { id, state }: Run,
  zoom: StepRange | null,
  { curves, revision }: RunHistory,
): MetricCurves | undefined {
  const { from, to } = zoom ?? {};
  const key = `${String(from)} ${String(to)} ${revision}`;
  const load = useCallback(
    async () => (from === undefined || to === undefined ? null : { key, curves: await loadCurves(id, { from, to }) }),
    [id, from, to, key],
  );
  const growing = state === "running" && to !== undefined && to > curves.loss.lastStep;
  const { value } = usePolled(load, growing ? REFETCH_MS : null);
  return value?.key === key ? value.curves : undefined;
}
