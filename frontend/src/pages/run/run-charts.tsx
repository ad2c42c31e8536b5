// A run's charts, on one axis of steps that they zoom together.
import { useCallback } from "preact/hooks";
import { isExternal, isValidated } from "../../api/external";
import type { StepRange } from "../../api/run-routes";
import type { Run } from "../../api/types";
import { Chart } from "../../charts/chart";
import { fit } from "../../charts/window";
import type { Curves, History } from "../../live/history";
import { loadCurves } from "../../live/stored-history";
import { usePolled } from "../../ui/use-polled";
import { ChartControls } from "./chart-controls";
import { ACCURACY, ERROR, LEARNING_RATE, LOSS, STALENESS, THROUGHPUT, TRAINING_LOSS } from "./chart-kinds";
import { useLook, useZoom } from "./view";

const REFETCH_MS = 1_000;

export function RunCharts({ run, history }: { run: Run; history: History }) {
  const [zoom, setZoom] = useZoom();
  const [look] = useLook();
  const lastStep = Math.max(1, history.curves.loss.lastStep);
  const range = zoom ?? { from: 0, to: lastStep };
  const curves = useDetail(run, zoom, history) ?? history.curves;
  const { validationLoss, score, snapshots, latest } = history;
  const shared = {
    range,
    look,
    snapshots,
    whenEmpty: zoom && lastStep > 1 ? "No steps in this range" : "No steps yet",
    onSelect: (from: number, to: number) => setZoom(fit(from, to, lastStep)),
    onReset: () => setZoom(null),
  };
  const mode = run.spec.sync?.type;
  const relaxed = mode === "async" || mode === "bounded";
  const scoreKind = (latest.validation ?? run.validation)?.rmse == null ? ACCURACY : ERROR;
  const isScored = !isExternal(run) || run.validation?.accuracy != null;
  return (
    <>
      <ChartControls range={range} lastStep={lastStep} />
      <div class="charts">
        {isValidated(run) ? (
          <>
            <Chart {...shared} kind={LOSS} data={[curves.loss, validationLoss]} />
            {isScored && <Chart {...shared} kind={scoreKind} data={[score]} whenEmpty="No validation yet" />}
          </>
        ) : (
          <Chart {...shared} kind={TRAINING_LOSS} data={[curves.loss]} />
        )}
        <Chart {...shared} kind={THROUGHPUT} data={[curves.samples_per_second]} />
        <Chart {...shared} kind={LEARNING_RATE} data={[curves.lr]} />
        {relaxed && <Chart {...shared} kind={STALENESS} data={[curves.staleness]} />}
      </div>
    </>
  );
}

/** The zoomed range at full detail. Until it arrives, the whole run's coarser curves stand in. */
function useDetail({ id, state }: Run, zoom: StepRange | null, { curves, revision }: History): Curves | undefined {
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
