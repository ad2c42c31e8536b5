// The range of steps that the charts show, and how zooming and panning move it.
import type { StepRange } from "../api/run-routes";
import type { Points } from "../live/curve";

const FEWEST_STEPS = 4;

/** Whole steps within the run. Null is the whole run, which follows it as it grows. */
export function fit(from: number, to: number, lastStep: number): StepRange | null {
  const width = Math.max(FEWEST_STEPS, Math.round(to - from));
  if (width >= lastStep) return null;
  const start = Math.max(0, Math.min(Math.round((from + to - width) / 2), lastStep - width));
  return { from: start, to: start + width };
}

export function scaled({ from, to }: StepRange, factor: number, lastStep: number): StepRange | null {
  const [middle, reach] = [(from + to) / 2, ((to - from) * factor) / 2];
  return fit(middle - reach, middle + reach, lastStep);
}

export function shifted({ from, to }: StepRange, share: number, lastStep: number): StepRange | null {
  return fit(from + (to - from) * share, to + (to - from) * share, lastStep);
}

/** Keeps one point beyond each end too, so that a line runs to the chart's edges. */
export function within({ steps, values, lows, highs }: Points, { from, to }: StepRange): Points {
  const start = Math.max(
    0,
    steps.findLastIndex((step) => step <= from),
  );
  const beyond = steps.findIndex((step) => step >= to);
  const cut = (column: readonly number[]) => column.slice(start, beyond < 0 ? undefined : beyond + 1);
  return { steps: cut(steps), values: cut(values), lows: cut(lows), highs: cut(highs) };
}
