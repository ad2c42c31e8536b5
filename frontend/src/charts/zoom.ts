// Computes the range of steps that the charts show after a zoom or a pan.
import type { StepRange } from "../api/run-routes";

const MIN_STEPS = 4;

/**
 * Rounds a range to whole steps within the run. Returns null for the whole run, so that the view follows the run as it
 * grows.
 */
export function clampRange(from: number, to: number, lastStep: number): StepRange | null {
  const width = Math.max(MIN_STEPS, Math.round(to - from));
  if (width >= lastStep) return null;
  const start = Math.max(0, Math.min(Math.round((from + to - width) / 2), lastStep - width));
  return { from: start, to: start + width };
}

/** Multiplies a range's width by `factor`, around its middle. */
export function zoomRange({ from, to }: StepRange, factor: number, lastStep: number): StepRange | null {
  const middle = (from + to) / 2;
  const halfWidth = ((to - from) * factor) / 2;
  return clampRange(middle - halfWidth, middle + halfWidth, lastStep);
}

/** Moves a range by a fraction of its width. */
export function panRange({ from, to }: StepRange, fraction: number, lastStep: number): StepRange | null {
  return clampRange(from + (to - from) * fraction, to + (to - from) * fraction, lastStep);
}
