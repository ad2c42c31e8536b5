// Loads a run's stored history, in a number of requests that does not grow with the run's length.
import * as api from "../api/routes";
import { getBuckets, getValidations, type StepRange } from "../api/run-routes";
import type { Validation } from "../api/types";
import { Curve, MAX_POINTS } from "./curve";
import {
  buildCurves,
  EMPTY_HISTORY,
  markKilledWorkers,
  type MetricCurves,
  METRICS,
  type RunHistory,
  withValidations,
} from "./history";

const FIRST_VALIDATIONS = 500;
const LAST_VALIDATIONS = 200;
const PROBES = 24;
const VALIDATIONS_PER_PROBE = 10;

export async function loadHistory(id: string): Promise<RunHistory> {
  const [curves, validations, snapshots, workers] = await Promise.all([
    loadCurves(id),
    loadValidations(id),
    api.listSnapshots(id),
    api.listWorkers(id),
  ]);
  const loss = curves.loss.values.at(-1);
  const latest = { step: loss === undefined ? undefined : { step: curves.loss.lastStep, loss } };
  const history = { ...EMPTY_HISTORY, curves, latest, snapshots: markKilledWorkers(snapshots, workers), workers };
  return withValidations(history, validations);
}

/** Loads the stored series of every metric, for a range of steps or for the whole run. */
export async function loadCurves(id: string, range?: StepRange): Promise<MetricCurves> {
  const curves = await Promise.all(METRICS.map((metric) => loadCurve(id, metric, range)));
  return buildCurves((metric) => curves[METRICS.indexOf(metric)] ?? Curve.EMPTY);
}

/** Loads one stored series, which may be one that a script has logged. */
export async function loadCurve(id: string, metric: string, range?: StepRange): Promise<Curve> {
  const buckets = await getBuckets(id, metric, MAX_POINTS, range);
  // The spare capacity lets the stream add to a curve without halving its resolution at once.
  return Curve.withCapacity(MAX_POINTS * 1.5).with(buckets.map(({ step, mean, min, max }) => [step, mean, min, max]));
}

/**
 * Loads all the validations if there are few. Otherwise it loads the first, the last, and samples from evenly spaced
 * places in the log.
 */
async function loadValidations(id: string): Promise<Validation[]> {
  const { items: first, next } = await getValidations(id, { limit: FIRST_VALIDATIONS });
  if (next === null) return first;
  const last = (await getValidations(id, { limit: LAST_VALIDATIONS, order: "newest" })).items;
  const gap = (last.at(-1)?.seq ?? next) - next;
  const probes = await Promise.all(
    Array.from({ length: gap > 0 ? PROBES : 0 }, (_, probe) =>
      getValidations(id, { limit: VALIDATIONS_PER_PROBE, after: next + Math.floor((gap * probe) / PROBES) }),
    ),
  );
  return [...first, ...probes.flatMap(({ items }) => items), ...last].sort((a, b) => a.step - b.step);
}
