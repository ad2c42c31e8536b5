// Loads what the server has stored of a run, in a number of requests that does not grow with its length.
import * as api from "../api/routes";
import { getBuckets, getValidations, type StepRange } from "../api/run-routes";
import type { Validation } from "../api/types";
import { Curve, MOST_POINTS } from "./curve";
import { type Curves, eachMetric, type History, markKills, METRICS, NO_HISTORY, withValidations } from "./history";

const FIRST_VALIDATIONS = 500;
const LAST_VALIDATIONS = 200;
const PROBES = 24;
const VALIDATIONS_A_PROBE = 10;

export async function loadHistory(id: string): Promise<History> {
  const [curves, validations, snapshots, workers] = await Promise.all([
    loadCurves(id),
    loadValidations(id),
    api.listSnapshots(id),
    api.listWorkers(id),
  ]);
  const loss = curves.loss.values.at(-1);
  const latest = { step: loss === undefined ? undefined : { step: curves.loss.lastStep, loss } };
  const history = { ...NO_HISTORY, curves, latest, snapshots: markKills(snapshots, workers), workers };
  return withValidations(history, validations);
}

export async function loadCurves(id: string, range?: StepRange): Promise<Curves> {
  const series = await Promise.all(METRICS.map((metric) => getBuckets(id, metric, MOST_POINTS, range)));
  // The room to spare lets the stream add to a curve without halving its detail at once.
  const empty = Curve.holding(MOST_POINTS * 1.5);
  return eachMetric((metric) =>
    empty.with((series[METRICS.indexOf(metric)] ?? []).map(({ step, mean, min, max }) => [step, mean, min, max])),
  );
}

/** All of them if they are few. Otherwise the first, the last, and some from evenly spaced places in the log. */
async function loadValidations(id: string): Promise<Validation[]> {
  const { items: first, next } = await getValidations(id, { limit: FIRST_VALIDATIONS });
  if (next === null) return first;
  const last = (await getValidations(id, { limit: LAST_VALIDATIONS, order: "newest" })).items;
  const gap = (last.at(-1)?.seq ?? next) - next;
  const probes = await Promise.all(
    Array.from({ length: gap > 0 ? PROBES : 0 }, (_, probe) =>
      getValidations(id, { limit: VALIDATIONS_A_PROBE, after: next + Math.floor((gap * probe) / PROBES) }),
    ),
  );
  return [...first, ...probes.flatMap(({ items }) => items), ...last].sort((a, b) => a.step - b.step);
}
