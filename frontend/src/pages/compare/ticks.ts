// Formats the ticks of Compare's value axes.
import * as format from "../../format";

export function numberTick(value: number): string {
  const rounded = Number(value.toPrecision(5));
  const size = Math.abs(rounded);
  if (size >= 1000 && rounded === Number(value.toPrecision(3))) return format.compact(rounded);
  return size > 0 && size < 1e-4 ? rounded.toExponential() : String(rounded);
}

/** An axis of fractions may reach a little past 1. A script's accuracy that is well above that is in percent already. */
export const percentTick = (value: number) => (value > 1.5 ? numberTick(value) : `${numberTick(value * 100)}%`);
