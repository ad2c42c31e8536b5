// What a run's log adds up to, and how one more event changes that.
import type { LogEntry, Snapshot, Worker } from "../api/types";
import type { Curve } from "./curve";
import { type Latest, upTo, withValidation } from "./latest";

/** A kill and a graceful leave share a cause. Only the worker's reason tells them apart. */
const KILLED = "it was killed on request";

export type TimedSnapshot = Snapshot & { time: string; killed?: boolean };

export interface History {
  loss: Curve;
  throughput: Curve;
  validationLoss: Curve;
  accuracy: Curve;
  latest: Latest;
  /** Oldest first. */
  snapshots: readonly TimedSnapshot[];
  /** By id, ended ones included. */
  workers: readonly Worker[];
}

export function markKills(snapshots: readonly TimedSnapshot[], workers: readonly Worker[]): readonly TimedSnapshot[] {
  const killed = new Set<number | null>(workers.filter(({ reason }) => reason === KILLED).map(({ id }) => id));
  if (killed.size === 0) return snapshots;
  return snapshots.map((own) => (own.cause === "leave" && killed.has(own.worker_id) ? { ...own, killed: true } : own));
}

/** The loaded history may be ahead of the stream's first events, so replaying those must do no lasting harm. */
export function applyEntry(history: History, entry: LogEntry): History {
  const { loss, throughput, validationLoss, accuracy, latest, snapshots, workers } = history;
  switch (entry.type) {
    case "step":
      return {
        ...history,
        loss: loss.with([[entry.step, entry.loss]]),
        throughput: throughput.with([[entry.step, entry.samples_per_second]]),
        latest: entry.step >= loss.lastStep ? { ...latest, step: entry } : latest,
      };
    case "validation":
      return {
        ...history,
        validationLoss: validationLoss.with([[entry.step, entry.loss]]),
        accuracy: accuracy.with([[entry.step, entry.accuracy]]),
        latest: withValidation(latest, entry),
      };
    case "rewound":
      return {
        ...history,
        loss: loss.upTo(entry.step),
        throughput: throughput.upTo(entry.step),
        validationLoss: validationLoss.upTo(entry.step),
        accuracy: accuracy.upTo(entry.step),
        latest: upTo(latest, entry.step),
      };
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
    case "checkpoint":
    case "param_server":
    case "state":
    case "warning":
      return history;
  }
}
