// Shows one metric of several runs on one chart, with their values under the pointer.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { STEP_TICK_INCREMENTS } from "../../charts/scales";
import * as format from "../../format";
import { Card } from "../../ui/card";
import { theme } from "../../ui/theme";
import { useObservable } from "../../ui/use-observable";

export type XAxis = "step" | "time";

export interface OverlayLine {
  name: string;
  /** The x values, in steps or seconds, in increasing order. */
  xs: number[];
  ys: number[];
}

interface Props {
  title: string;
  /** One line for each run, even if it is empty, so that a run has the same colour on every chart. */
  lines: readonly OverlayLine[];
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

/** Returns the name of the CSS variable that holds a compared run's colour. */
export const seriesColour = (index: number) => `--series-${index + 1}`;

export function OverlayChart({ title, lines, axis, log, value, tick }: Props) {
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(null);
  const [hovered, setHovered] = useState<number | null>(null);
  const currentTheme = useObservable(theme);
  const count = lines.length;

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
    plot.current?.setData(uPlot.join(lines.map(({ xs, ys }) => [xs, ys.map((y) => (log && y <= 0 ? null : y))])));
  }, [lines, axis, log, tick, currentTheme]);

  const at = hovered === null ? "latest" : axis === "step" ? `step ${format.count(hovered)}` : format.duration(hovered);
  return (
    <Card title={title} class="overlay" aside={<small>{at}</small>}>
      <div class="overlay-plot">
        <div ref={host} role="img" aria-label={`${title} of ${format.plural(count, "run")}, by ${axis}`} />
      </div>
      <dl>
        {lines.map((line, index) => (
          <div key={index} style={{ "--colour": `var(${seriesColour(index)})` }}>
            <dt class="with-swatch">{line.name}</dt>
            <dd>{value(valueAt(line, hovered))}</dd>
          </div>
        ))}
      </dl>
    </Card>
  );
}

function valueAt({ xs, ys }: OverlayLine, x: number | null): number | undefined {
  return x === null ? ys.at(-1) : ys[xs.findIndex((pointX) => pointX >= x)];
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
        size: 52,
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
          spanGaps: true,
          pxAlign: false,
          points: { show: isSparse, size: 5, fill: stroke },
        };
      }),
    ],
    hooks: {
      setCursor: [
        (plot) => {
          const { left = -1 } = plot.cursor;
          onHover(left < 0 ? null : plot.posToVal(left, "x"));
        },
      ],
    },
  };
}
