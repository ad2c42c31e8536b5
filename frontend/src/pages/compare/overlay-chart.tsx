// Shows one metric of several runs on one chart, with their values under the pointer.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { STEP_TICK_INCREMENTS } from "../../charts/scales";
import * as format from "../../format";
import { Card } from "../../ui/card";
import { theme } from "../../ui/theme";
import { useObservable } from "../../ui/use-observable";
import type { ComparedRun } from "./compared-runs";
import { type CurvePoint, describeSteps, pointAt, type RunCurve, type XAxis } from "./curves";
import { RunName, seriesColour } from "./run-name";

interface Props {
  title: string;
  comparedRuns: readonly ComparedRun[];
  /** One curve for each run, even if it is empty, so that a run has the same colour on every chart. */
  curves: readonly RunCurve[];
  /** The text to show while every curve is empty. */
  emptyText: string;
  axis: XAxis;
  log: boolean;
  value: (value: number | undefined) => string;
  tick: (value: number) => string;
}

/** A line with fewer points than this shows each point as a dot. */
const MAX_DOTTED_POINTS = 20;
const TIME_TICK_INCREMENTS = [
  0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400,
  604_800, 6_048_000,
];

export function OverlayChart({ title, comparedRuns, curves, emptyText, axis, log: wantsLog, value, tick }: Props) {
  // A log scale would hide negative values.
  const log = wantsLog && curves.every(({ points }) => points.every((point) => (point.value ?? 0) >= 0));
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(null);
  const [hovered, setHovered] = useState<number | null>(null);
  const currentTheme = useObservable(theme);
  const count = curves.length;

  useLayoutEffect(() => {
    const element = host.current;
    if (!element) return;
    const size = () => ({ width: element.clientWidth, height: element.clientHeight });
    const data: uPlot.AlignedData = [[], ...Array.from({ length: count }, () => [])];
    const options = { ...size(), ...plotOptions(getComputedStyle(element), count, { axis, log, tick }, setHovered) };
    const created = new uPlot(options, data, element);
    plot.current = created;
    const resizeObserver = new ResizeObserver(() => created.setSize(size()));
    resizeObserver.observe(element);
    return () => {
      resizeObserver.disconnect();
      created.destroy();
    };
  }, [count, axis, log, tick, currentTheme]);

  useLayoutEffect(() => {
    plot.current?.setData(uPlot.join(curves.map(({ points }) => toColumns(points, axis, log))));
  }, [curves, axis, log, tick, currentTheme]);

  const x = hovered !== null && axis === "step" ? Math.round(hovered) : hovered;
  const at = x === null ? "latest values" : axis === "step" ? `at step ${format.count(x)}` : `at ${format.duration(x)}`;
  const isEmpty = curves.every(({ points }) => points.length === 0);
  return (
    <Card title={title} class="overlay" aside={<small>{at}</small>}>
      <div class="overlay-plot" data-empty={isEmpty}>
        <div ref={host} role="img" aria-label={`${title} of ${format.plural(count, "run")}, by ${axis}`} />
        {isEmpty && <p>{emptyText}</p>}
      </div>
      <dl>
        {comparedRuns.map((comparedRun, index) => {
          const point = pointAt(curves[index] ?? { points: [] }, axis, x);
          return (
            <div key={comparedRun.run.id}>
              <dt>
                <RunName comparedRun={comparedRun} index={index} />
              </dt>
              <dd>
                <strong>{point?.value === null ? "not finite" : value(point?.value)}</strong>{" "}
                <small>{point && describeSteps(point)}</small>
              </dd>
            </div>
          );
        })}
      </dl>
    </Card>
  );
}

/** Converts points to uPlot's columns, in which a null breaks the line and an undefined is passed over. */
function toColumns(points: readonly CurvePoint[], axis: XAxis, log: boolean): uPlot.AlignedData {
  const xs: number[] = [];
  const ys: (number | null | undefined)[] = [];
  for (const { step, seconds, value } of points) {
    const x = axis === "step" ? step : seconds;
    // Several steps may end within one millisecond, and uPlot needs strictly increasing x values.
    if (x > (xs.at(-1) ?? -1)) {
      xs.push(x);
      ys.push(log && value === 0 ? undefined : value);
    } else if (value === null) ys[ys.length - 1] = null;
  }
  return [xs, ys];
}

/** Draws a cross along the top of the plot, in a run's colour, wherever its value was not finite. */
function drawGapMarks(plot: uPlot, colourOf: (index: number) => string): void {
  const { ctx, bbox, data } = plot;
  const radius = 3 * uPlot.pxRatio;
  const top = bbox.top - radius;
  ctx.save();
  ctx.lineWidth = 1.5 * uPlot.pxRatio;
  data.slice(1).forEach((ys, line) => {
    const crosses = new Path2D();
    Array.from<number | null | undefined>(ys).forEach((y, index) => {
      if (y !== null) return;
      const left = plot.valToPos(data[0][index] ?? 0, "x", true);
      for (const side of [-radius, radius]) {
        crosses.moveTo(left - side, top - radius);
        crosses.lineTo(left + side, top + radius);
      }
    });
    ctx.strokeStyle = colourOf(line);
    ctx.stroke(crosses);
  });
  ctx.restore();
}

function plotOptions(
  style: CSSStyleDeclaration,
  count: number,
  { axis, log, tick }: Pick<Props, "axis" | "log" | "tick">,
  onHover: (x: number | null) => void,
): Omit<uPlot.Options, "width" | "height"> {
  const colour = (variable: string) => style.getPropertyValue(variable);
  const axisStyle = { stroke: colour("--text-soft"), font: `11px ${style.fontFamily}`, ticks: { show: false } };
  const isSparse = ({ data }: uPlot, line: number) =>
    Array.from<number | null | undefined>(data[line] ?? []).filter((y) => y != null).length < MAX_DOTTED_POINTS;
  const xTick =
    axis === "step" ? format.compact : (seconds: number) => (seconds === 0 ? "0" : format.duration(seconds));
  return {
    padding: [10, 20, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, points: { show: false }, sync: { key: "compare" } },
    // eslint-disable-next-line @typescript-eslint/no-unsafe-enum-assignment -- uPlot's enum exists in its types only.
    scales: { x: { time: false, range: (_, __, last) => [0, last || 1] }, y: { distr: log ? 3 : 1 } },
    axes: [
      {
        ...axisStyle,
        size: 28,
        space: 80,
        grid: { show: false },
        incrs: axis === "step" ? STEP_TICK_INCREMENTS : TIME_TICK_INCREMENTS,
        values: (_, xs) => xs.map(xTick),
      },
      {
        ...axisStyle,
        size: 60,
        grid: { stroke: colour("--line"), width: 1 },
        // A log axis passes null for the ticks that it leaves unlabelled.
        values: (_, ys: (number | null)[]) => ys.map((y) => (y === null ? "" : tick(y))),
      },
    ],
    series: [
      {},
      ...Array.from({ length: count }, (_, index) => {
        const stroke = colour(seriesColour(index));
        return {
          stroke,
          width: 1.75,
          pxAlign: false,
          points: { show: isSparse, size: 5, fill: stroke },
        };
      }),
    ],
    hooks: {
      draw: [(plot) => drawGapMarks(plot, (index) => colour(seriesColour(index)))],
      setCursor: [
        (plot) => {
          const { left = -1 } = plot.cursor;
          onHover(left < 0 ? null : plot.posToVal(left, "x"));
        },
      ],
    },
  };
}
