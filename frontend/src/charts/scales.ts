// Defines the ranges and ticks of a chart's axes.
import * as format from "../format";

/** The rules for the limits and the tick labels of a value axis. */
export interface Scale {
  /** Returns the axis's limits, given the lines' values (at least one) and their bands' extremes. */
  range: (values: number[], extremes: number[]) => [number, number];
  tick: (value: number) => string;
  log?: boolean;
}

/** The distances that may lie between the ticks of an axis of steps. */
export const STEP_TICK_INCREMENTS = Array.from({ length: 16 }, (_, power) =>
  [1, 2, 5].map((digit) => digit * 10 ** power),
).flat();

const fromZero = (values: number[]): [number, number] => [0, Math.max(...values) * 1.08 || 1];

const formatTick = (value: number) =>
  value > 0 && value < 0.001 ? Number(value.toPrecision(2)).toExponential() : format.compact(value);

export const LINEAR_SCALE: Scale = {
  range: (values, extremes) => fromZero([...values, ...extremes]),
  tick: formatTick,
};

/** The scale for values that may be negative. It always includes zero. */
export const SIGNED_SCALE: Scale = {
  range(values, extremes) {
    const all = [0, ...values, ...extremes];
    const [low, high] = [Math.min(...all), Math.max(...all)];
    return low === high ? [0, 1] : [low * 1.08, high * 1.08];
  },
  tick: (value) => (value < 0 ? `-${formatTick(-value)}` : formatTick(Math.abs(value))),
};

export const LOG_SCALE: Scale = {
  log: true,
  tick: formatTick,
  range(values, extremes) {
    const positive = [...values, ...extremes].filter((value) => value > 0);
    return positive.length > 0 ? [Math.min(...positive) / 1.15, Math.max(...positive) * 1.15] : [0.1, 1];
  },
};

/** The scale for values from 0 to 1, which are labelled as percentages. */
export const PERCENT_SCALE: Scale = {
  range: (fractions, extremes) => [
    Math.max(0, Math.floor(Math.min(...fractions, ...extremes) * 20 - 0.2) / 20),
    Math.min(1, Math.ceil(Math.max(...fractions, ...extremes) * 20 + 0.2) / 20),
  ],
  tick: (fraction) => `${format.compact(fraction * 100)}%`,
};

/**
 * The scale for throughput. A paced run's first step is not throttled, so its rate may go off the chart rather than
 * flatten all the others.
 */
export const THROUGHPUT_SCALE: Scale = {
  tick: format.compact,
  range(values, extremes) {
    const thirdHighest = values.toSorted((a, b) => b - a)[2] ?? Math.max(...values);
    return fromZero([...values, ...extremes].filter((value) => value <= thirdHighest * 2));
  },
};

/** Returns round values that are spread evenly over a logarithmic axis. */
export function logTicks(low: number, high: number): number[] {
  const decades = Math.log10(high / low);
  if (decades < 1)
    return [0.1, 0.37, 0.63, 0.9].map((position) =>
      Number((low * 10 ** (decades * position)).toPrecision(decades < 0.3 ? 3 : 2)),
    );
  const digits = decades < 2 ? [1, 2, 5] : decades < 3 ? [1, 3] : [1];
  const ticks: number[] = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power += Math.ceil(decades / 5)) {
    ticks.push(...digits.map((digit) => digit * 10 ** power));
  }
  return ticks.filter((tick) => tick >= low && tick <= high);
}
