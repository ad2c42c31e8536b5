// Shows a chart for each metric that any of the compared runs has.
import { useMemo } from "preact/hooks";
import * as format from "../../format";
import type { ComparedRun } from "./compared-runs";
import { OverlayChart, type OverlayLine, type XAxis } from "./overlay-chart";

interface MetricPoint {
  step: number;
  time: string;
  y: number | null | undefined;
}

const formatTick = (value: number) =>
  Math.abs(value) >= 1000 ? format.compact(value) : String(Number(value.toPrecision(3)));
const bucketMeans = (buckets: ComparedRun["loss"]): MetricPoint[] =>
  buckets.map(({ step, time, mean }) => ({ step, time, y: mean }));
const validationPoints = (key: "loss" | "accuracy" | "rmse") => (comparedRun: ComparedRun) =>
  comparedRun.validations.map((item): MetricPoint => ({ step: item.step, time: item.time, y: item[key] }));

const METRICS = [
  {
    title: "Training loss",
    points: ({ loss }: ComparedRun) => bucketMeans(loss),
    value: format.decimal,
    tick: formatTick,
    supportsLog: true,
  },
  {
    title: "Validation loss",
    points: validationPoints("loss"),
    value: format.decimal,
    tick: formatTick,
    supportsLog: true,
  },
  {
    title: "Validation accuracy",
    points: validationPoints("accuracy"),
    value: format.percent,
    tick: (fraction: number) => `${formatTick(fraction * 100)}%`,
    supportsLog: false,
  },
  {
    title: "Validation RMSE",
    points: validationPoints("rmse"),
    value: format.decimal,
    tick: formatTick,
    supportsLog: true,
  },
  {
    title: "Samples a second",
    points: ({ throughput }: ComparedRun) => bucketMeans(throughput),
    value: format.count,
    tick: formatTick,
    supportsLog: false,
  },
];

export function ComparisonCharts({
  comparedRuns,
  axis,
  log,
}: {
  comparedRuns: readonly ComparedRun[];
  axis: XAxis;
  log: boolean;
}) {
  const charts = useMemo(
    () =>
      METRICS.map((metric) => ({
        ...metric,
        lines: comparedRuns.map((item) => buildLine(item, metric.points(item), axis)),
      })).filter(({ lines }) => lines.some(({ xs }) => xs.length > 0)),
    [comparedRuns, axis],
  );
  if (charts.length === 0) return <p class="card empty-state">None of these runs has taken a step yet.</p>;
  return (
    <div class="overlays">
      {charts.map(({ title, lines, value, tick, supportsLog }) => (
        <OverlayChart
          key={title}
          title={title}
          lines={lines}
          value={value}
          tick={tick}
          axis={axis}
          log={log && supportsLog}
        />
      ))}
    </div>
  );
}

function buildLine(
  { run, firstStepTime = run.created_at }: ComparedRun,
  points: MetricPoint[],
  axis: XAxis,
): OverlayLine {
  const result: OverlayLine = { name: run.name || run.id, xs: [], ys: [] };
  for (const { step, time, y } of points) {
    const x = axis === "step" ? step : Math.max(0, Date.parse(time) - Date.parse(firstStepTime)) / 1000;
    // Several steps may end within one millisecond, and uPlot needs strictly increasing x values.
    if (y == null || x <= (result.xs.at(-1) ?? -1)) continue;
    result.xs.push(x);
    result.ys.push(y);
  }
  return result;
}
