// Defines the state that a run's event log adds up to, and the reducer that applies one more event to it.
import type { LogEntry, Snapshot, Validation, Worker } from "../api/types";
import { Curve, type CurvePoint, toPointList } from "./curve";
import { type LatestMetrics, truncateLatest, withStep, withValidation } from "./latest-metrics";

/**
 * The capacity of the validation curves. A zoom cannot fetch validations by step, so more are kept than one view needs.
 */
const MAX_VALIDATIONS = 2_000;

export const METRICS = ["loss", "samples_per_second", "lr", "staleness"] as const;
export type Metric = (typeof METRICS)[number];
export type MetricCurves = Record<Metric, Curve>;

export type TimedSnapshot = Snapshot & { time: string; killed?: boolean };

/** Everything that a run's page shows from the run's event log. */
export interface RunHistory {
  curves: MetricCurves;
  validationLoss: Curve;
  /** A classifier's accuracy, or a regression's RMSE. */
  score: Curve;
  /** The names of the metrics that a script has logged in its validations, in the order of their first use. */
  validationMetrics: readonly string[];
  latest: LatestMetrics;
  /** The membership snapshots, oldest first. */
  snapshots: readonly TimedSnapshot[];
  /** Every worker, including those that have ended, sorted by id. */
  workers: readonly Worker[];
  /** A counter that increases when stored steps are rewound or compacted. Any series fetched before that is stale. */
  revision: number;
}

/** Builds a curve for each metric. */
export function buildCurves(curve: (metric: Metric) => Curve): MetricCurves {
  return Object.fromEntries(METRICS.map((metric) => [metric, curve(metric)])) as MetricCurves;
}

export const EMPTY_HISTORY: RunHistory = {
  curves: buildCurves(() => Curve.EMPTY),
  validationLoss: Curve.withCapacity(MAX_VALIDATIONS),
  score: Curve.withCapacity(MAX_VALIDATIONS),
  validationMetrics: [],
  latest: {},
  snapshots: [],
  workers: [],
  revision: 0,
};

/** Sets `killed` on each snapshot in which a killed worker left. */
export function markKilledWorkers(
  snapshots: readonly TimedSnapshot[],
  workers: readonly Worker[],
): readonly TimedSnapshot[] {
  const killed = new Set<number | null>(workers.filter(({ departure }) => departure === "killed").map(({ id }) => id));
  if (killed.size === 0) return snapshots;
  return snapshots.map((snapshot) =>
    snapshot.cause === "leave" && killed.has(snapshot.worker_id) ? { ...snapshot, killed: true } : snapshot,
  );
}

export function withValidations(history: RunHistory, validations: readonly Validation[]): RunHistory {
  const scores = validations.flatMap(({ step, accuracy, rmse }): CurvePoint[] => {
    const score = accuracy ?? rmse;
    return score == null ? [] : [[step, score]];
  });
  const losses = validations.flatMap(({ step, loss }): CurvePoint[] => (loss === null ? [] : [[step, loss]]));
  const names = validations.flatMap(({ metrics = {} }) => Object.keys(metrics));
  return {
    ...history,
    validationLoss: history.validationLoss.with(losses),
    score: history.score.with(scores),
    validationMetrics: [...new Set([...history.validationMetrics, ...names])],
    latest: validations.reduce(withValidation, history.latest),
  };
}

/**
 * Replaces the part of each curve that the stored series covers. The stream merges steps into their mean, so only the
 * stored series has their extremes.
 */
export function withStoredCurves(history: RunHistory, stored: MetricCurves): RunHistory {
  return { ...history, curves: buildCurves((metric) => stored[metric].with(toPointList(history.curves[metric]))) };
}

/**
 * Applies one log entry. The loaded history may be ahead of the stream's first entries, so replaying those must do no
 * lasting harm.
 */
export function applyEntry(history: RunHistory, entry: LogEntry): RunHistory {
  const { curves, validationLoss, score, latest, snapshots, workers, revision } = history;
  switch (entry.type) {
    case "step":
      return {
        ...history,
        curves: buildCurves((metric) => curves[metric].with([[entry.step, entry[metric]]])),
        latest: entry.step >= curves.loss.lastStep ? withStep(latest, entry) : latest,
      };
    case "validation":
      return withValidations(history, [entry]);
    case "rewound":
      return {
        ...history,
        curves: buildCurves((metric) => curves[metric].upTo(entry.step)),
        validationLoss: validationLoss.upTo(entry.step),
        score: score.upTo(entry.step),
        latest: truncateLatest(latest, entry.step),
        revision: revision + 1,
      };
    case "compacted":
      return { ...history, revision: revision + 1 };
    case "snapshot":
      return entry.version > (snapshots.at(-1)?.version ?? 0)
        ? { ...history, snapshots: [...snapshots, ...markKilledWorkers([entry], workers)] }
        : history;
    case "worker":
      return {
        ...history,
        snapshots: markKilledWorkers(snapshots, [entry]),
        workers: [...workers.filter(({ id }) => id !== entry.id), entry].sort((a, b) => a.id - b.id),
      };
    case "worker_stats": {
      const withStats = (worker: Worker) => ({ ...worker, parameter_version: entry.parameter_version, stats: entry });
      return {
        ...history,
        workers: workers.map((worker) => (worker.id === entry.worker_id ? withStats(worker) : worker)),
      };
    }
    case "state":
      // The speed is measured afresh, because a pause would otherwise count as slow training.
      return { ...history, latest: { ...latest, recent: undefined } };
    case "checkpoint":
    case "param_server":
    case "warning":
      return history;
  }
}
