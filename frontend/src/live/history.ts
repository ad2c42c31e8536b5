// Defines the state that a run's event log adds up to, and the reducer that applies one more event to it.
import type { Rewind } from "../api/run-routes";
import type { LogEntry, Snapshot, Validation, Worker } from "../api/types";
import { type LatestMetrics, truncateLatest, withStep, withValidation } from "./latest-metrics";

export type TimedSnapshot = Snapshot & { time: string; killed?: boolean };

/** Everything that a run's page shows from the run's event log. */
export interface RunHistory {
  /** The last step that is stored. */
  lastStep: number;
  /** The names of the figures that a script has logged in its validations, in the order of their first use. */
  validationNames: readonly string[];
  latest: LatestMetrics;
  /** The membership snapshots, oldest first. */
  snapshots: readonly TimedSnapshot[];
  /** Every worker, including those that have ended, sorted by id. */
  workers: readonly Worker[];
  /** The times that the run went back to an earlier step, oldest first. */
  rewinds: readonly Rewind[];
  /** The step of the last checkpoint that the stream has announced. */
  checkpointStep?: number;
  /** A counter that increases when stored steps may have been rewound. Any series fetched before that is stale. */
  revision: number;
}

export const EMPTY_HISTORY: RunHistory = {
  lastStep: 0,
  validationNames: [],
  rewinds: [],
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
  const names = validations.flatMap(({ loss, accuracy, metrics = {} }) => [
    ...(loss === null ? [] : ["loss"]),
    ...(accuracy == null ? [] : ["accuracy"]),
    ...Object.keys(metrics),
  ]);
  return {
    ...history,
    validationNames: [...new Set([...history.validationNames, ...names])],
    latest: validations.reduce(withValidation, history.latest),
  };
}

/**
 * Applies one log entry. The loaded history may be ahead of the stream's first entries, so replaying those must do no
 * lasting harm.
 */
export function applyEntry(history: RunHistory, entry: LogEntry): RunHistory {
  const { lastStep, latest, rewinds, snapshots, workers, revision } = history;
  switch (entry.type) {
    case "step":
      return entry.step < lastStep ? history : { ...history, lastStep: entry.step, latest: withStep(latest, entry) };
    case "validation":
      return withValidations(history, [entry]);
    case "rewound":
      return {
        ...history,
        lastStep: Math.min(lastStep, entry.step),
        rewinds: rewinds.some(({ seq }) => seq === entry.seq) ? rewinds : [...rewinds, entry],
        latest: truncateLatest(latest, entry.step),
        revision: revision + 1,
      };
    case "checkpoint":
      return { ...history, checkpointStep: entry.step };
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
      const withStats = (worker: Worker) => ({
        ...worker,
        parameter_version: entry.parameter_version,
        stats: entry,
        machine: entry.machine ?? worker.machine,
      });
      return {
        ...history,
        workers: workers.map((worker) => (worker.id === entry.worker_id ? withStats(worker) : worker)),
      };
    }
    case "state":
      // The speed is measured afresh, because a pause would otherwise count as slow training.
      return { ...history, latest: { ...latest, recent: undefined } };
    case "compacted":
    case "param_server":
    case "warning":
      return history;
  }
}
