// The ranges and ticks of a chart's value axis.
import * as format from "../format";

export interface Scale {
  /** Takes the lines' values, of which there is at least one, and their bands' extremes. */
  range: (values: number[], extremes: number[]) => [number, number];
  tick: (value: number) => string;
  log?: boolean;
}

const fromZero = (values: number[]): [number, number] => [0, Math.max(...values) * 1.08 || 1];

const anySize = (value: number) =>
  value > 0 && value < 0.001 ? Number(value.toPrecision(2)).toExponential() : format.compact(value);

export const LINEAR: Scale = { range: (values, extremes) => fromZero([...values, ...extremes]), tick: anySize };

export const LOG: Scale = {
  log: true,
  tick: anySize,
  range(values, extremes) {
    const positive = [...values, ...extremes].filter((value) => value > 0);
    return positive.length > 0 ? [Math.min(...positive) / 1.15, Math.max(...positive) * 1.15] : [0.1, 1];
  },
};

export const SHARE: Scale = {
  range: (shares, extremes) => [
    Math.max(0, Math.floor(Math.min(...shares, ...extremes) * 20 - 0.2) / 20),
    Math.min(1, Math.ceil(Math.max(...shares, ...extremes) * 20 + 0.2) / 20),
  ],
  tick: (share) => `${format.compact(share * 100)}%`,
};

/** A paced run's first step waits for nothing. Its rate may leave the chart, so as not to flatten all the others. */
export const RATE: Scale = {
  tick: format.compact,
  range(values, extremes) {
    const usual = values.toSorted((a, b) => b - a)[2] ?? Math.max(...values);
    return fromZero([...values, ...extremes].filter((value) => value <= usual * 2));
  },
};

/** Round values that are spread evenly over a logarithmic axis. */
export function logTicks(low: number, high: number): number[] {
  const decades = Math.log10(high / low);
  if (decades < 1)
    return [0.1, 0.37, 0.63, 0.9].map((at) => Number((low * 10 ** (decades * at)).toPrecision(decades < 0.3 ? 3 : 2)));
  const digits = decades < 2 ? [1, 2, 5] : decades < 3 ? [1, 3] : [1];
  const ticks: number[] = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power += Math.ceil(decades / 5)) {
    ticks.push(...digits.map((digit) => digit * 10 ** power));
  }
  return ticks.filter((tick) => tick >= low && tick <= high);
}
