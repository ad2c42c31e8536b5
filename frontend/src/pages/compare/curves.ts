// Loads one metric of a compared run from the server's `series`, and reads values off it.
import { runPath } from "../../api/run-identity";
import { type Query, requestJson } from "../../api/transport";
import type { Bucket, Run } from "../../api/types";
import * as format from "../../format";

/** A step's metric gets few points, so that each averages many steps and noisy curves do not hide one another. */
const STEP_POINTS = 100;
const VALIDATION_POINTS = 500;

export type XAxis = "step" | "time";

/** One stored value, or the mean of those from `firstStep` to `step`. It is null where the metric was not finite. */
export interface CurvePoint {
  firstStep: number;
  step: number;
  /** The time since the run's first step. */
  seconds: number;
  value: number | null;
}

export interface RunCurve {
  points: CurvePoint[];
  /** The last value, which the last of `points` may have averaged with others. */
  latest?: CurvePoint;
}

interface Series {
  items: Bucket[];
  gaps: { first_step: number; step: number }[];
}

export async function loadCurve(run: Run, metric: string): Promise<RunCurve> {
  const fetchSeries = (query: Query) => requestJson<Series>("GET", `${runPath(run.id)}/series`, { query });
  const [series, start, wait] = await Promise.all([
    fetchSeries({ metric, points: metric.startsWith("validation.") ? VALIDATION_POINTS : STEP_POINTS }),
    fetchSeries({ metric: "rows", to: 1, points: 1 }),
    loadForkWait(run),
  ]);
  const startedAt = Date.parse(start.items[0]?.time ?? run.created_at);
  const points = withoutWait(toPoints(series, startedAt), wait);
  const last = points.at(-1);
  if (last?.value == null || last.firstStep === last.step) return { points, latest: last };
  const lastStep = await fetchSeries({ metric, from: last.step, to: last.step, points: 1 });
  return { points, latest: withoutWait(toPoints(lastStep, startedAt), wait).at(-1) ?? last };
}

/** How long a fork's checkpoint lay unused. The steps up to it have the times at which the parent took them. */
interface ForkWait {
  step: number;
  seconds: number;
}

async function loadForkWait({ id, forked_from, created_at }: Run): Promise<ForkWait | null> {
  if (!forked_from) return null;
  const { step } = forked_from;
  const query = { metric: "rows", from: step, to: step, points: 1 };
  const { items } = await requestJson<Series>("GET", `${runPath(id)}/series`, { query });
  const waitedMs = Date.parse(created_at) - Date.parse(items[0]?.time ?? created_at);
  return { step, seconds: Math.max(0, waitedMs) / 1000 };
}

function withoutWait(points: CurvePoint[], wait: ForkWait | null): CurvePoint[] {
  if (!wait) return points;
  return points.map((point) =>
    point.step > wait.step ? { ...point, seconds: Math.max(0, point.seconds - wait.seconds) } : point,
  );
}

/** Merges a series' buckets and gaps, in the order of their steps. */
export function toPoints({ items, gaps }: Series, startedAt: number): CurvePoint[] {
  const values = items.map(({ first_step, step, time, mean }) => ({
    firstStep: first_step,
    step,
    seconds: Math.max(0, Date.parse(time) - startedAt) / 1000,
    value: mean,
  }));
  const missing = gaps.map(({ first_step, step }) => {
    // A gap has no time of its own, so it is placed between its neighbours.
    const before = values.findLast((point) => point.step < step);
    const after = values.find((point) => point.step > step);
    const from = before?.seconds ?? 0;
    const seconds = after ? (from + after.seconds) / 2 : (from * step) / (before?.step || step);
    return { firstStep: first_step, step, seconds, value: null };
  });
  return [...values, ...missing].sort((a, b) => a.step - b.step);
}

/** Returns the point that covers `x`, or else the last one before it. With no `x`, it returns the latest value. */
export function pointAt({ points, latest }: RunCurve, axis: XAxis, x: number | null): CurvePoint | undefined {
  if (x === null) return latest;
  if (axis === "time") return points.findLast(({ seconds }) => seconds <= x);
  const covering = points.filter(({ firstStep, step }) => firstStep <= x && x <= step);
  return covering.find(({ value }) => value === null) ?? covering[0] ?? points.findLast(({ step }) => step <= x);
}

/** Names the steps that a point's value is from. */
export function describeSteps({ firstStep, step, value }: CurvePoint): string {
  if (firstStep === step) return `step ${format.count(step)}`;
  return `${value === null ? "" : "mean of "}steps ${format.count(firstStep)}–${format.count(step)}`;
}
