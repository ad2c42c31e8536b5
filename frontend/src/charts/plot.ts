// Draws lines and their min-max bands over steps on a canvas, with uPlot, in the page's colours.
import uPlot from "uplot";
import type { StepRange } from "../api/run-routes";
import * as format from "../format";
import { theme } from "../ui/theme";
import { coordinates, type Line, unbrokenParts } from "./line";
import { logTicks, type Scale, STEP_TICK_INCREMENTS } from "./scales";

/** The callbacks for hovering over a plot and for dragging across it. Their arguments are steps. */
export interface PlotCallbacks {
  onHover: (step: number | null) => void;
  onSelect: (from: number, to: number) => void;
}

/** Everything that one call of `Plot.draw` shows. */
export interface PlotData {
  lines: readonly Line[];
  range: StepRange;
  bands: boolean;
}

/**
 * The plotting area's distance from the canvas's edges, in pixels. Markers are laid over the plot with it. The left
 * one grows for long labels.
 */
export const INSET = { top: 20, right: 18, bottom: 26, left: 50 };

/** A line with fewer points than this shows each point as a dot. */
const MAX_DOTTED_POINTS = 30;
const LABEL_CHARACTER_PX = 6.6;
/** A drag that is shorter than this counts as a click. */
const MIN_DRAG_PX = 6;

/** The values of uPlot's `Scale.Distr` enum. */
const LINEAR = 1;
const LOGARITHMIC = 3;

/** Wraps a uPlot chart that follows its host's size and the theme. Call `destroy` when it is removed. */
export class Plot {
  readonly #plot: uPlot;
  readonly #scale: Scale;
  readonly #resizeObserver: ResizeObserver;
  readonly #unsubscribe: () => void;
  #plotData: PlotData = { lines: [], range: { from: 0, to: 1 }, bands: false };

  /** Each colour is the name of a CSS variable that holds a six-digit hex colour. */
  constructor(host: HTMLElement, colours: readonly string[], scale: Scale, { onHover, onSelect }: PlotCallbacks) {
    this.#scale = scale;
    const style = getComputedStyle(host);
    const colour = (variable: string) => () => style.getPropertyValue(variable);
    const axis = { stroke: colour("--text-soft"), font: `11px ${style.fontFamily}`, ticks: { show: false }, gap: 6 };
    const logAxis: uPlot.Axis = { splits: (_, __, low, high) => logTicks(low, high), filter: (_, ticks) => ticks };
    const options: uPlot.Options = {
      width: host.clientWidth,
      height: host.clientHeight,
      padding: [INSET.top, INSET.right, 0, 0],
      legend: { show: false },
      cursor: {
        y: false,
        drag: { x: true, y: false, setScale: false },
        points: { show: false },
        // The charts share one cursor. A selection is not synchronised here, because it reaches the others as a new
        // range.
        sync: { key: "steps", filters: { pub: (type) => type !== "mousedown" && type !== "mouseup" } },
        bind: { dblclick: () => null },
      },
      scales: {
        x: { time: false, range: () => [this.#plotData.range.from, this.#plotData.range.to] },
        // eslint-disable-next-line @typescript-eslint/no-unsafe-enum-assignment -- uPlot's enums exist only as types.
        y: { distr: scale.log ? LOGARITHMIC : LINEAR, range: () => this.#valueRange() },
      },
      axes: [
        {
          ...axis,
          size: INSET.bottom,
          space: (_, __, from, to) => (isNarrow(from, to) ? 40 + 6 * format.count(to).length : 56),
          grid: { show: false },
          incrs: STEP_TICK_INCREMENTS,
          values: (_, steps) => {
            const { from, to } = this.#plotData.range;
            return steps.map(isNarrow(from, to) ? format.count : format.compact);
          },
        },
        {
          ...axis,
          ...(scale.log && logAxis),
          size: (_, labels: string[] | null) => {
            const longest = Math.max(0, ...(labels ?? []).map((label) => label.length));
            const width = Math.max(INSET.left, Math.ceil(longest * LABEL_CHARACTER_PX) + 14);
            host.parentElement?.style.setProperty("--axis-width", `${width}px`);
            return width;
          },
          space: 30,
          grid: { stroke: colour("--line"), width: 1 },
          values: (_, values) => scale.labels(values),
        },
      ],
      series: [{}, ...colours.map((variable) => series(colour(variable)))],
      hooks: {
        drawAxes: [
          (plot) => {
            const { lines, bands } = this.#plotData;
            if (bands) lines.forEach((line, index) => drawBand(plot, line, colour(colours[index] ?? "")()));
          },
        ],
        setCursor: [
          (plot) => {
            const { left = -1 } = plot.cursor;
            onHover(left < 0 ? null : plot.posToVal(left, "x"));
          },
        ],
        setSelect: [
          (plot) => {
            const { left, width } = plot.select;
            if (width >= MIN_DRAG_PX) onSelect(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
            plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
          },
        ],
      },
    };
    this.#plot = new uPlot(options, [[], ...colours.map(() => [])], host);
    this.#resizeObserver = new ResizeObserver(() =>
      this.#plot.setSize({ width: host.clientWidth, height: host.clientHeight }),
    );
    this.#resizeObserver.observe(host);
    this.#unsubscribe = theme.subscribe(() => this.#plot.redraw(true, true));
  }

  draw(plotData: PlotData): void {
    this.#plotData = plotData;
    const drawable = (y: number | null) => (this.#scale.log && y !== null && y <= 0 ? null : y);
    this.#plot.setData(uPlot.join(plotData.lines.map(coordinates).map(([xs, ys]) => [xs, ys.map(drawable)])));
  }

  destroy(): void {
    this.#unsubscribe();
    this.#resizeObserver.disconnect();
    this.#plot.destroy();
  }

  #valueRange(): [number, number] {
    const { lines, bands } = this.#plotData;
    const points = lines.flatMap((line) => line.points);
    const values = points.map(({ y }) => y);
    const extremes = bands ? points.flatMap(({ min, max }) => [min, max]) : [];
    return values.length > 0 ? this.#scale.range(values, extremes) : [0.1, 1];
  }
}

/** Whether the range is so narrow that three significant digits cannot tell its ticks apart. */
const isNarrow = (from: number, to: number) => to - from < to / 8;

function series(colour: () => string): uPlot.Series {
  const isSparse = ({ data }: uPlot, line: number) =>
    Array.from<number | null | undefined>(data[line] ?? []).filter((value) => value != null).length < MAX_DOTTED_POINTS;
  return {
    stroke: colour,
    width: 1.75,
    pxAlign: false,
    points: { show: isSparse, filter: isolatedPoints, size: 5, width: 0, fill: colour },
  };
}

/** Returns the indices of the points that have a gap on both sides, which a line alone would not show. */
function isolatedPoints({ data }: uPlot, line: number, showsAll: boolean): number[] | null {
  if (showsAll) return null;
  const own = Array.from<number | null | undefined>(data[line] ?? []).flatMap((y, index) =>
    y === undefined ? [] : [{ y, index }],
  );
  const isolated = own.filter(({ y }, at) => y !== null && own[at - 1]?.y == null && own[at + 1]?.y == null);
  return isolated.length > 0 ? isolated.map(({ index }) => index) : null;
}

function drawBand(plot: uPlot, line: Line, colour: string): void {
  const { ctx, bbox } = plot;
  const floor = plot.scales.y?.min ?? 0;
  const outline = new Path2D();
  const vertex = (x: number, y: number) =>
    [plot.valToPos(x, "x", true), plot.valToPos(Math.max(floor, y), "y", true)] as const;
  for (const points of unbrokenParts(line)) {
    const upper = points.map(({ x, max }) => vertex(x, max));
    const lower = points.map(({ x, min }) => vertex(x, min));
    for (const [index, [x, y]] of [...upper, ...lower.reverse()].entries()) {
      if (index === 0) outline.moveTo(x, y);
      else outline.lineTo(x, y);
    }
  }
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip();
  ctx.fillStyle = `${colour}2b`;
  ctx.fill(outline);
  // A spike of one step is narrower than a pixel, so the fill alone would not show it.
  ctx.strokeStyle = `${colour}59`;
  ctx.lineWidth = uPlot.pxRatio;
  ctx.lineJoin = "bevel";
  ctx.stroke(outline);
  ctx.restore();
}
