// One metric of several runs on one chart, with their values under the pointer.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import * as format from "../../format";
import { Card } from "../../ui/card";
import { theme } from "../../ui/theme";
import { useObservable } from "../../ui/use-observable";

export type Axis = "step" | "time";

export interface Line {
  name: string;
  /** Steps or seconds, rising. */
  xs: number[];
  ys: number[];
}

interface Props {
  title: string;
  /** One for each run, even if it is empty, so that a run has the same colour on every chart. */
  lines: readonly Line[];
  axis: Axis;
  log: boolean;
  value: (value: number | undefined) => string;
  tick: (value: number) => string;
}

/** Fewer points than this are each shown as a dot. */
const SPARSE = 20;
const SECONDS = [
  0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400,
  604_800, 6_048_000,
];
const STEPS = Array.from({ length: 16 }, (_, power) => [1, 2, 5].map((digit) => digit * 10 ** power)).flat();

export const seriesColour = (index: number) => `--series-${index + 1}`;

export function Overlay({ title, lines, axis, log, value, tick }: Props) {
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(null);
  const [hovered, setHovered] = useState<number | null>(null);
  const shade = useObservable(theme);
  const count = lines.length;

  useLayoutEffect(() => {
    const element = host.current;
    if (!element) return;
    const size = () => ({ width: element.clientWidth, height: element.clientHeight });
    const data: uPlot.AlignedData = [[], ...Array.from({ length: count }, () => [])];
    const options = { ...size(), ...plotOptions(getComputedStyle(element), count, { axis, log, tick }, setHovered) };
    const made = (plot.current = new uPlot(options, data, element));
    const resizes = new ResizeObserver(() => made.setSize(size()));
    resizes.observe(element);
    return () => {
      resizes.disconnect();
      made.destroy();
    };
  }, [count, axis, log, tick, shade]);

  useLayoutEffect(() => {
    plot.current?.setData(uPlot.join(lines.map(({ xs, ys }) => [xs, ys.map((y) => (log && y <= 0 ? null : y))])));
  }, [lines, axis, log, tick, shade]);

  const at = hovered === null ? "latest" : axis === "step" ? `step ${format.count(hovered)}` : format.duration(hovered);
  return (
    <Card title={title} class="overlay" aside={<small>{at}</small>}>
      <div class="overlay-plot">
        <div ref={host} role="img" aria-label={`${title} of ${format.plural(count, "run")}, by ${axis}`} />
      </div>
      <dl>
        {lines.map((line, index) => (
          <div key={index} style={{ "--colour": `var(${seriesColour(index)})` }}>
            <dt class="swatched">{line.name}</dt>
            <dd>{value(valueAt(line, hovered))}</dd>
          </div>
        ))}
      </dl>
    </Card>
  );
}

function valueAt({ xs, ys }: Line, x: number | null): number | undefined {
  return x === null ? ys.at(-1) : ys[xs.findIndex((own) => own >= x)];
}

function plotOptions(
  style: CSSStyleDeclaration,
  count: number,
  { axis, log, tick }: Pick<Props, "axis" | "log" | "tick">,
  onHover: (x: number | null) => void,
): Omit<uPlot.Options, "width" | "height"> {
  const colour = (variable: string) => style.getPropertyValue(variable);
  const look = { stroke: colour("--text-soft"), font: `11px ${style.fontFamily}`, ticks: { show: false } };
  const isSparse = ({ data }: uPlot, line: number) =>
    Array.from<number | null | undefined>(data[line] ?? []).filter((y) => y != null).length < SPARSE;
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
        ...look,
        size: 28,
        space: 80,
        grid: { show: false },
        incrs: axis === "step" ? STEPS : SECONDS,
        values: (_, xs) => xs.map(xTick),
      },
      {
        ...look,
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
