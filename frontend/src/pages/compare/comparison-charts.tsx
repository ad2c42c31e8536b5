// Shows a chart for each chosen metric of the overlaid runs.
import { useMemo, useState } from "preact/hooks";
import { runKey } from "../../api/run-identity";
import type { Run } from "../../api/types";
import * as format from "../../format";
import { isPercentage, validationValues } from "../../run-values";
import { primaryMetricKey } from "../../scores";
import { usePolled } from "../../ui/use-polled";
import type { ComparedRun } from "./compared-runs";
import { loadCurve, type RunCurve, type XAxis } from "./curves";
import { OverlayChart } from "./overlay-chart";
import { numberTick, percentTick } from "./ticks";

const USUAL_METRICS = ["loss", "validation.loss", "validation.accuracy", "validation.rmse"];
const TITLES = new Map([
  ["loss", "Training loss"],
  ["validation.loss", "Validation loss"],
  ["validation.accuracy", "Validation accuracy"],
  ["validation.balanced_accuracy", "Validation balanced accuracy"],
  ["validation.rmse", "Validation RMSE"],
  ["samples_per_second", "Samples a second"],
  ["lr", "Learning rate"],
  ["world_size", "Workers"],
]);

/** Lists the names for which a run has a series. */
export function chartableMetrics(run: Run): string[] {
  if (run.step === 0) return [];
  const validated = [run.validation, run.best_validation].flatMap(validationValues).map(([key]) => key);
  return [...new Set(["loss", ...validated, ...run.metrics, "samples_per_second", "lr", "world_size", "staleness"])];
}

/** Lists the metrics that are charted until the user chooses others. They include each run's score. */
export function defaultMetrics(runs: readonly Run[]): string[] {
  const available = new Set(runs.flatMap(chartableMetrics));
  const scores = runs.flatMap(({ best_validation: best }) => (best ? `validation.${primaryMetricKey(best)}` : []));
  return [...new Set([...USUAL_METRICS, ...scores, "samples_per_second"])].filter((name) => available.has(name));
}

interface Props {
  comparedRuns: readonly ComparedRun[];
  axis: XAxis;
  log: boolean;
}

export function ComparisonCharts({ metrics, ...props }: Props & { metrics: readonly string[] }) {
  if (props.comparedRuns.every(({ run }) => run.step === 0)) {
    return <p class="card empty-state">None of these runs has taken a step yet.</p>;
  }
  if (metrics.length === 0) return null;
  return (
    <div class="overlays">
      {metrics.map((metric) => (
        <MetricChart key={metric} metric={metric} {...props} />
      ))}
    </div>
  );
}

function MetricChart({ metric, comparedRuns, axis, log }: Props & { metric: string }) {
  const [cache] = useState(() => new Map<string, { version: string; curve: RunCurve }>());
  const load = useMemo(
    () => () =>
      Promise.all(
        comparedRuns.map(async ({ run }) => {
          if (!chartableMetrics(run).includes(metric)) return;
          const version = JSON.stringify([run.step, run.loss, run.validation?.step]);
          if (cache.get(runKey(run))?.version === version) return;
          cache.set(runKey(run), { version, curve: await loadCurve(run, metric) });
        }),
      ),
    [cache, comparedRuns, metric],
  );
  const { value: loaded, failed } = usePolled(load, null);
  const curves = useMemo(
    () =>
      comparedRuns.map(
        ({ run }) => (loaded && run.step > 0 ? cache.get(runKey(run))?.curve : undefined) ?? { points: [] },
      ),
    [cache, comparedRuns, loaded],
  );
  const isRate = metric === "samples_per_second";
  return (
    <OverlayChart
      title={TITLES.get(metric) ?? metric}
      comparedRuns={comparedRuns}
      curves={curves}
      emptyText={failed ? "The server did not give this metric." : loaded ? "No values" : "Loading…"}
      axis={axis}
      log={log && !isRate && !isPercentage(metric)}
      value={isPercentage(metric) ? format.accuracy : isRate ? format.count : format.decimal}
      tick={isPercentage(metric) ? percentTick : numberTick}
    />
  );
}
