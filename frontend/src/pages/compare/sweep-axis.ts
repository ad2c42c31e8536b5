// Places values along an axis of the sweep's plot, which is linear, logarithmic or a row of categories.
import { settingText } from "../../params";
import { numberTick } from "./ticks";

/** A setting whose values span at least this ratio, as learning rates do, gets a logarithmic axis. */
const LOG_RATIO = 50;
const TICKS = 5;

/** An axis, on which positions go from 0 to 1. */
export interface SweepAxis {
  position: (value: unknown) => number;
  ticks: { position: number; label: string }[];
  isLog: boolean;
}

export function settingAxis(values: readonly unknown[]): SweepAxis {
  const numbers = values.filter((value) => typeof value === "number");
  if (numbers.length < values.length) return categoryAxis(values);
  const low = Math.min(...numbers);
  const high = Math.max(...numbers);
  if (low === high) return categoryAxis(values);
  const isLog = low > 0 && high / low >= LOG_RATIO;
  const scale = isLog ? Math.log10 : (value: number) => value;
  const position = (value: unknown) => (scale(Number(value)) - scale(low)) / (scale(high) - scale(low));
  // The ticks are the values that were tried.
  const tried = [...new Set(numbers)].sort((a, b) => a - b);
  return { position, isLog, ticks: tried.map((value) => ({ position: position(value), label: numberTick(value) })) };
}

function categoryAxis(values: readonly unknown[]): SweepAxis {
  const labels = [...new Set(values.map(settingText))].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const place = (label: string) => (labels.indexOf(label) + 0.5) / labels.length;
  const ticks = labels.map((label) => ({ position: place(label), label }));
  return { position: (value) => place(settingText(value)), ticks, isLog: false };
}

export function scoreAxis(values: readonly number[], log: boolean, tick: (value: number) => string): SweepAxis {
  // Over a narrow range a logarithmic axis looks like a linear one, and has worse ticks.
  const isLog = log && Math.min(...values) > 0 && Math.max(...values) > 2 * Math.min(...values);
  const scale = isLog ? Math.log10 : (value: number) => value;
  const scaled = values.map(scale);
  const margin = Math.abs(scaled[0] ?? 0) / 20 || 1;
  const isFlat = Math.min(...scaled) === Math.max(...scaled);
  const from = Math.min(...scaled) - (isFlat ? margin : 0);
  const to = Math.max(...scaled) + (isFlat ? margin : 0);
  const magnitude = 10 ** Math.floor(Math.log10((to - from) / TICKS));
  const step = magnitude * ([1, 2, 5].find((digit) => digit * magnitude * TICKS >= to - from) ?? 10);
  const first = Math.floor(from / step);
  const steps = Math.max(1, Math.ceil(to / step) - first);
  const ticks = Array.from({ length: steps + 1 }, (_, index) => {
    const value = (first + index) * step;
    return { position: index / steps, label: tick(isLog ? Number((10 ** value).toPrecision(3)) : value) };
  });
  return { position: (value) => (scale(Number(value)) / step - first) / steps, ticks, isLog };
}
