// Turns a stored series into the line that a chart draws, and into the readings under the pointer. Buckets are never
// merged or interpolated here, so each value is one that the server gave for the steps that it names.
import type { Series, StepRange, StepSpan } from "../api/run-routes";
import * as format from "../format";
import { smoothed } from "./smoothing";

/** One bucket of a series, at its place on the axis of steps. */
export interface LinePoint extends StepSpan {
  x: number;
  min: number;
  mean: number;
  max: number;
  /** The height of the line here. It is the mean, unless the line is smoothed. */
  y: number;
}

/** Steps in which a value was not finite, at their place on the axis of steps. */
export type LineGap = StepSpan & { x: number };

export interface Line {
  points: readonly LinePoint[];
  gaps: readonly LineGap[];
  isSmoothed: boolean;
}

/** Builds the line of the buckets that reach into `range`. Each lies at the middle of its steps within the range. */
export function buildLine({ items, gaps }: Series, { from, to }: StepRange, smoothing: number): Line {
  const place = <Span extends StepSpan>(spans: readonly Span[]) =>
    spans
      .filter(({ first_step, step }) => step >= from && first_step <= to)
      .map((span) => ({ ...span, x: (Math.max(from, span.first_step) + Math.min(to, span.step)) / 2 }));
  const buckets = place(items);
  const means = buckets.map(({ mean }) => mean);
  const heights = smoothed(means, smoothing);
  return {
    points: buckets.map((bucket, index) => ({ ...bucket, y: heights[index] ?? bucket.mean })),
    gaps: place(gaps),
    isSmoothed: smoothing > 0,
  };
}

/** Returns the line's coordinates in order. A null height breaks the line at a gap. */
export function coordinates({ points, gaps }: Line): [xs: number[], ys: (number | null)[]] {
  // A gap is moved by a quarter of a step, because a bucket may have finite values at the same place.
  const vertices = [...points, ...gaps.map(({ x }) => ({ x: x + 0.25, y: null }))].sort((a, b) => a.x - b.x);
  return [vertices.map(({ x }) => x), vertices.map(({ y }) => y)];
}

/** Splits a line's points at its gaps. */
export function unbrokenParts({ points, gaps }: Line): LinePoint[][] {
  const parts: LinePoint[][] = [];
  let passed = 0;
  for (const point of points) {
    while ((gaps[passed]?.x ?? Infinity) < point.x) passed++;
    (parts[passed] ??= []).push(point);
  }
  return parts.filter((part) => part.length > 0);
}

/** Returns the point or the gap that is nearest to a step, or the last one if `step` is null. */
export function readingAt({ points, gaps }: Line, step: number | null): LinePoint | LineGap | undefined {
  const target = step ?? Math.max(points.at(-1)?.step ?? 0, gaps.at(-1)?.step ?? 0);
  const distance = (span: StepSpan) => Math.max(0, span.first_step - target, target - span.step);
  let nearest: LinePoint | LineGap | undefined;
  for (const candidate of [...points, ...gaps]) {
    if (!nearest || distance(candidate) < distance(nearest)) nearest = candidate;
  }
  return nearest;
}

export const isPoint = (reading: LinePoint | LineGap): reading is LinePoint => "mean" in reading;

function describeSteps({ first_step, step }: StepSpan): string {
  if (first_step === step) return `step ${format.count(step)}`;
  return `steps ${format.count(first_step)}–${format.count(step)}`;
}

/** Says which steps a reading is from, and whether it is a mean. A worker may report many values in one step. */
export function describeSource(reading: LinePoint | LineGap): string {
  const isSingleStep = reading.first_step === reading.step;
  const isMean = isPoint(reading) && (!isSingleStep || reading.min !== reading.max);
  return `${isMean ? "mean of" : isSingleStep ? "at" : "within"} ${describeSteps(reading)}`;
}
