// A chart for each metric that any of the compared runs has.
import { useMemo } from "preact/hooks";
import * as format from "../../format";
import type { Contender } from "./contenders";
import { type Axis, type Line, Overlay } from "./overlay";

interface Point {
  step: number;
  time: string;
  y: number | null | undefined;
}

const brief = (value: number) =>
  Math.abs(value) >= 1000 ? format.compact(value) : String(Number(value.toPrecision(3)));
const means = (buckets: Contender["loss"]): Point[] => buckets.map(({ step, time, mean }) => ({ step, time, y: mean }));
const figure = (key: "loss" | "accuracy" | "rmse") => (contender: Contender) =>
  contender.validations.map((one): Point => ({ step: one.step, time: one.time, y: one[key] }));

const METRICS = [
  {
    title: "Training loss",
    points: ({ loss }: Contender) => means(loss),
    value: format.decimal,
    tick: brief,
    isError: true,
  },
  { title: "Validation loss", points: figure("loss"), value: format.decimal, tick: brief, isError: true },
  {
    title: "Validation accuracy",
    points: figure("accuracy"),
    value: format.percent,
    tick: (share: number) => `${brief(share * 100)}%`,
    isError: false,
  },
  { title: "Validation RMSE", points: figure("rmse"), value: format.decimal, tick: brief, isError: true },
  {
    title: "Samples a second",
    points: ({ throughput }: Contender) => means(throughput),
    value: format.count,
    tick: brief,
    isError: false,
  },
];

export function Curves({ contenders, axis, log }: { contenders: readonly Contender[]; axis: Axis; log: boolean }) {
  const charts = useMemo(
    () =>
      METRICS.map((metric) => ({
        ...metric,
        lines: contenders.map((one) => line(one, metric.points(one), axis)),
      })).filter(({ lines }) => lines.some(({ xs }) => xs.length > 0)),
    [contenders, axis],
  );
  if (charts.length === 0) return <p class="card nothing">None of these runs has taken a step yet.</p>;
  return (
    <div class="overlays">
      {charts.map(({ title, lines, value, tick, isError }) => (
        <Overlay key={title} title={title} lines={lines} value={value} tick={tick} axis={axis} log={log && isError} />
      ))}
    </div>
  );
}

function line({ run, began = run.created_at }: Contender, points: Point[], axis: Axis): Line {
  const drawn: Line = { name: run.name || run.id, xs: [], ys: [] };
  for (const { step, time, y } of points) {
    const x = axis === "step" ? step : Math.max(0, Date.parse(time) - Date.parse(began)) / 1000;
    // Several steps may end within one millisecond, and the plot needs its xs to rise.
    if (y == null || x <= (drawn.xs.at(-1) ?? -1)) continue;
    drawn.xs.push(x);
    drawn.ys.push(y);
  }
  return drawn;
}
