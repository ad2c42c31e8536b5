// What a run's log adds up to, and how one more event changes that.
import type { LogEntry, Snapshot, Validation, Worker } from "../api/types";
import { Curve, type Point, pointsOf } from "./curve";
import { type Latest, upTo, withStep, withValidation } from "./latest";

/** A kill and a graceful leave share a cause. Only the worker's reason tells them apart. */
const KILLED = "it was killed on request";

/** A zoom cannot fetch validations by step, so more of them are kept than one view needs. */
const MOST_VALIDATIONS = 2_000;

export const METRICS = ["loss", "samples_per_second", "lr", "staleness"] as const;
export type Metric = (typeof METRICS)[number];
export type Curves = Record<Metric, Curve>;

export type TimedSnapshot = Snapshot & { time: string; killed?: boolean };

export interface History {
  curves: Curves;
  validationLoss: Curve;
  /** A classifier's accuracy, or a regression's RMSE. */
  score: Curve;
  latest: Latest;
  /** Oldest first. */
  snapshots: readonly TimedSnapshot[];
  /** By id, ended ones included. */
  workers: readonly Worker[];
  /** Grows when stored steps are voided or folded, which makes any series fetched before then stale. */
  revision: number;
}

export function eachMetric(curve: (metric: Metric) => Curve): Curves {
  return Object.fromEntries(METRICS.map((metric) => [metric, curve(metric)])) as Curves;
}

export const NO_HISTORY: History = {
  curves: eachMetric(() => Curve.EMPTY),
  validationLoss: Curve.holding(MOST_VALIDATIONS),
  score: Curve.holding(MOST_VALIDATIONS),
  latest: {},
  snapshots: [],
  workers: [],
  revision: 0,
};

export function markKills(snapshots: readonly TimedSnapshot[], workers: readonly Worker[]): readonly TimedSnapshot[] {
  const killed = new Set<number | null>(workers.filter(({ reason }) => reason === KILLED).map(({ id }) => id));
  if (killed.size === 0) return snapshots;
  return snapshots.map((own) => (own.cause === "leave" && killed.has(own.worker_id) ? { ...own, killed: true } : own));
}

export function withValidations(history: History, validations: readonly Validation[]): History {
  const scores = validations.flatMap(({ step, accuracy, rmse }): Point[] => {
    const score = accuracy ?? rmse;
    return score == null ? [] : [[step, score]];
  });
  return {
    ...history,
    validationLoss: history.validationLoss.with(validations.map(({ step, loss }) => [step, loss])),
    score: history.score.with(scores),
    latest: validations.reduce(withValidation, history.latest),
  };
}

/** The stream merges steps into their mean, so only the stored series has their extremes. It replaces what it covers. */
export function withStored(history: History, stored: Curves): History {
  return { ...history, curves: eachMetric((metric) => stored[metric].with(pointsOf(history.curves[metric]))) };
}

/** The loaded history may be ahead of the stream's first events, so replaying those must do no lasting harm. */
export function applyEntry(history: History, entry: LogEntry): History {
  const { curves, validationLoss, score, latest, snapshots, workers, revision } = history;
  switch (entry.type) {
    case "step":
      return {
        ...history,
        curves: eachMetric((metric) => curves[metric].with([[entry.step, entry[metric]]])),
        latest: entry.step >= curves.loss.lastStep ? withStep(latest, entry) : latest,
      };
    case "validation":
      return withValidations(history, [entry]);
    case "rewound":
      return {
        ...history,
        curves: eachMetric((metric) => curves[metric].upTo(entry.step)),
        validationLoss: validationLoss.upTo(entry.step),
        score: score.upTo(entry.step),
        latest: upTo(latest, entry.step),
        revision: revision + 1,
      };
    case "compacted":
      return { ...history, revision: revision + 1 };
    case "snapshot":
      return entry.version > (snapshots.at(-1)?.version ?? 0)
        ? { ...history, snapshots: [...snapshots, ...markKills([entry], workers)] }
        : history;
    case "worker":
      return {
        ...history,
        snapshots: markKills(snapshots, [entry]),
        workers: [...workers.filter(({ id }) => id !== entry.id), entry].sort((a, b) => a.id - b.id),
      };
    case "worker_stats": {
      const sampled = (worker: Worker) => ({ ...worker, parameter_version: entry.parameter_version, stats: entry });
      return {
        ...history,
        workers: workers.map((worker) => (worker.id === entry.worker_id ? sampled(worker) : worker)),
      };
    }
    case "state":
      // A pause would count as slow training.
      return { ...history, latest: { ...latest, recent: undefined } };
    case "checkpoint":
    case "param_server":
    case "warning":
      return history;
  }
}
