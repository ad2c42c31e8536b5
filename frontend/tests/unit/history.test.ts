// Tests that events change a run's history, and that replayed ones do not.
import { expect, test } from "@playwright/test";
import type { LogEntry, Run } from "../../src/api/types";
import { applyEntry, EMPTY_HISTORY } from "../../src/live/history";
import { stepsPerSecond, withLatestMetrics } from "../../src/live/latest-metrics";

const logPosition = { seq: 1, time: "2025-01-01T00:00:00.000000Z" };

const step = (step: number, loss: number): LogEntry => ({
  ...logPosition,
  type: "step",
  step,
  loss,
  lr: 0.1,
  rows: 8,
  world_size: 1,
  staleness: 0,
  samples_per_second: 80,
});
const validation = (step: number, accuracy = 0.5): LogEntry => ({
  ...logPosition,
  type: "validation",
  step,
  epoch: step,
  rows: 8,
  loss: 1,
  accuracy,
});
const snapshot = (version: number): LogEntry => ({
  ...logPosition,
  type: "snapshot",
  version,
  world_size: 0,
  members: [],
  shard_assignment: [],
  scaled_lr: 0,
  averaging_factor: 0,
  step: 0,
  cause: "restart",
  worker_id: null,
});

test("a rewind voids later steps and validations, and keeps the snapshots", () => {
  const rewound: LogEntry = { ...logPosition, type: "rewound", step: 1, reason: "restored" };
  const log = [step(1, 9), validation(1), step(2, 8), validation(2), snapshot(1), rewound, step(2, 7)];
  const history = log.reduce(applyEntry, EMPTY_HISTORY);
  expect(history).toMatchObject({ lastStep: 2, revision: 1, rewinds: [{ step: 1 }] });
  expect(history.latest).toMatchObject({ step: { step: 2, loss: 7 }, validation: undefined });
  expect(history.snapshots).toHaveLength(1);
});

test("events that the loaded history already holds change nothing", () => {
  const log = [snapshot(1), step(1, 9), validation(1), snapshot(2), step(2, 8)];
  const loaded = log.reduce(applyEntry, EMPTY_HISTORY);
  expect(log.reduce(applyEntry, loaded)).toEqual(loaded);
});

test("the figures are the stream's where it is ahead of the record, until a rewind", () => {
  const run = { step: 1, epoch: 0, loss: null, validation: null, best_validation: null } as Run;
  const history = [step(1, 9), validation(1, 0.52), validation(2, 0.54), step(3, 7), validation(3, 0.53)].reduce(
    applyEntry,
    EMPTY_HISTORY,
  );
  expect(withLatestMetrics(run, history.latest)).toMatchObject({
    step: 3,
    loss: 7,
    validation: { step: 3 },
    best_validation: { accuracy: 0.54 },
  });
  expect(withLatestMetrics({ ...run, step: 4, loss: 6 }, history.latest)).toMatchObject({ step: 4, loss: 6 });
  expect(withLatestMetrics({ ...run, step: 3 }, history.latest).loss).toBe(7);
  const rewound = applyEntry(history, { ...logPosition, type: "rewound", step: 1, reason: "restored" });
  expect(withLatestMetrics(run, rewound.latest)).toEqual(run);
});

test("the speed follows the latest steps, and starts afresh after a pause", () => {
  const at = (seconds: number, stepNumber: number) => ({
    ...step(stepNumber, 1),
    time: new Date(seconds * 1000).toISOString(),
  });
  const history = [at(0, 1), at(100, 100), at(110, 600)].reduce(applyEntry, EMPTY_HISTORY);
  expect(stepsPerSecond(history.latest)).toBe(50);
  const paused = applyEntry(history, {
    ...logPosition,
    type: "state",
    run_id: "r",
    state: "paused",
    step: 600,
    reason: null,
  });
  expect(stepsPerSecond(applyEntry(paused, at(900, 601)).latest)).toBeUndefined();
});
