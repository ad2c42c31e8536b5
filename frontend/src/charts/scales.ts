// Defines the ranges and ticks of a chart's axes.
import * as format from "../format";

/** The rules for the limits and the tick labels of a value axis. */
export interface Scale {
  /** Returns the axis's limits, given the lines' values (at least one) and their bands' extremes. */
  range: (values: number[], extremes: number[]) => [number, number];
  labels: (ticks: number[]) => string[];
  log?: boolean;
}

/** The distances that may lie between the ticks of an axis of steps. */
export const STEP_TICK_INCREMENTS = Array.from({ length: 16 }, (_, power) =>
  [1, 2, 5].map((digit) => digit * 10 ** power),
).flat();

const fromZero = (values: number[]): [number, number] => [0, Math.max(...values) * 1.08 || 1];

/** The scale for a script's values, which may be negative, or vary little around a large number. */
export const FITTED_SCALE: Scale = {
  range(values, extremes) {
    const low = Math.min(...values, ...extremes);
    const high = Math.max(...values, ...extremes);
    // Values that differ only by rounding would need ticks closer together than a float can be.
    const isFlat = high - low <= Math.abs(high) * 1e-12;
    const margin = (isFlat ? Math.abs(high) || 1 : high - low) * 0.08;
    return [low >= 0 ? Math.max(0, low - margin) : low - margin, high + margin];
  },
  labels: format.ticks,
};

/** The scale that starts at 0, unless a value is below that, as a script's loss may be. */
export const LINEAR_SCALE: Scale = {
  range(values, extremes) {
    const all = [...values, ...extremes];
    return Math.min(...all) < 0 ? FITTED_SCALE.range(values, extremes) : fromZero(all);
  },
  labels: format.ticks,
};

export const BYTES_SCALE: Scale = { ...LINEAR_SCALE, labels: (ticks) => ticks.map(format.bytes) };

export const LOG_SCALE: Scale = {
  log: true,
  labels: format.ticks,
  range(values, extremes) {
    const positive = [...values, ...extremes].filter((value) => value > 0);
    return positive.length > 0 ? [Math.min(...positive) / 1.15, Math.max(...positive) * 1.15] : [0.1, 1];
  },
};

/** The scale for values from 0 to 1, which are labelled as percentages. */
const PERCENT_SCALE: Scale = {
  range: (fractions, extremes) => [
    Math.max(0, Math.floor(Math.min(...fractions, ...extremes) * 20 - 0.2) / 20),
    Math.min(1, Math.ceil(Math.max(...fractions, ...extremes) * 20 + 0.2) / 20),
  ],
  labels: (fractions) => format.ticks(fractions.map((fraction) => fraction * 100)).map((label) => `${label}%`),
};

/** A script may log its accuracy in percent, which is then shown as it is. */
export const ACCURACY_SCALE: Scale = {
  range: (values, extremes) =>
    (Math.max(...values, ...extremes) > 1 ? FITTED_SCALE : PERCENT_SCALE).range(values, extremes),
  labels: (ticks) => (Math.max(...ticks) > 1.001 ? FITTED_SCALE : PERCENT_SCALE).labels(ticks),
};

/** The scale for a load, which always shows everything from idle to full. */
export const LOAD_SCALE: Scale = { ...PERCENT_SCALE, range: () => [0, 1] };

/**
 * The scale for throughput. A paced run's first step is not throttled, so its rate may go off the chart rather than
 * flatten all the others.
 */
export const THROUGHPUT_SCALE: Scale = {
  labels: format.ticks,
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
