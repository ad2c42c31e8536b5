// Draws lines over steps on a canvas, with uPlot, in the page's colours.
import uPlot from "uplot";
import * as format from "../format";
import type { Points } from "../live/curve";

export interface LineStyle {
  /** The name of a CSS variable that holds a six-digit hex colour. */
  colour: string;
  filled?: boolean;
}

export interface Scale {
  /** Takes every value on the chart, of which there is at least one. */
  range: (values: number[]) => [number, number];
  tick: (value: number) => string;
}

/** The plotting area's distance from the canvas's edges, in pixels. It is fixed, so that markers can be laid over it. */
export const INSET = { top: 20, right: 12, bottom: 26, left: 46 };

/** Fewer points than this are each shown as a dot. */
const SPARSE = 30;

export class Plot {
  readonly #plot: uPlot;
  readonly #resizes: ResizeObserver;
  readonly #scheme = matchMedia("(prefers-color-scheme: dark)");
  readonly #repaint = () => this.#plot.redraw(true, true);
  #lastStep = 1;
  #values: number[] = [];

  constructor(host: HTMLElement, lines: readonly LineStyle[], scale: Scale, onHover: (step: number | null) => void) {
    const style = getComputedStyle(host);
    const colour = (variable: string) => () => style.getPropertyValue(variable);
    const axis = { stroke: colour("--text-soft"), font: `11px ${style.fontFamily}`, ticks: { show: false }, gap: 6 };
    const options: uPlot.Options = {
      width: host.clientWidth,
      height: host.clientHeight,
      padding: [INSET.top, INSET.right, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false }, points: { show: false }, sync: { key: "steps" } },
      scales: {
        x: { time: false, range: () => [0, this.#lastStep] },
        y: { range: () => (this.#values.length > 0 ? scale.range(this.#values) : [0, 1]) },
      },
      axes: [
        {
          ...axis,
          size: INSET.bottom,
          space: 64,
          grid: { show: false },
          incrs: Array.from({ length: 16 }, (_, power) => [1, 2, 5].map((digit) => digit * 10 ** power)).flat(),
          values: (_, steps) => steps.map(format.compact),
        },
        {
          ...axis,
          size: INSET.left,
          space: 34,
          grid: { stroke: colour("--line"), width: 1 },
          values: (_, values) => values.map(scale.tick),
        },
      ],
      series: [{}, ...lines.map((line) => series(colour(line.colour), line.filled))],
      hooks: {
        setCursor: [
          (plot) => {
            const { left = -1 } = plot.cursor;
            onHover(left < 0 ? null : plot.posToVal(left, "x"));
          },
        ],
      },
    };
    this.#plot = new uPlot(options, [[], ...lines.map(() => [])], host);
    this.#resizes = new ResizeObserver(() =>
      this.#plot.setSize({ width: host.clientWidth, height: host.clientHeight }),
    );
    this.#resizes.observe(host);
    this.#scheme.addEventListener("change", this.#repaint);
  }

  draw(lines: readonly Points[], lastStep: number): void {
    this.#lastStep = lastStep;
    this.#values = lines.flatMap(({ values }) => values);
    this.#plot.setData(uPlot.join(lines.map(({ steps, values }) => [[...steps], [...values]])));
  }

  destroy(): void {
    this.#scheme.removeEventListener("change", this.#repaint);
    this.#resizes.disconnect();
    this.#plot.destroy();
  }
}

function series(colour: () => string, filled = false): uPlot.Series {
  const fade = ({ ctx, bbox }: uPlot) => {
    const gradient = ctx.createLinearGradient(0, bbox.top, 0, bbox.top + bbox.height);
    gradient.addColorStop(0, `${colour()}38`);
    gradient.addColorStop(1, `${colour()}05`);
    return gradient;
  };
  const isSparse = ({ data }: uPlot, line: number) =>
    Array.from<number | null | undefined>(data[line] ?? []).filter((value) => value != null).length < SPARSE;
  return {
    stroke: colour,
    width: 1.75,
    spanGaps: true,
    pxAlign: false,
    fill: filled ? fade : undefined,
    points: { show: isSparse, size: 5, width: 0, fill: colour },
  };
}
