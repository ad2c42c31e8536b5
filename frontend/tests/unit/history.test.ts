// Events change a run's history, and replayed ones do not.
import { expect, test } from "@playwright/test";
import type { LogEntry } from "../../src/api/types";
import { Curve } from "../../src/live/curve";
import { applyEntry, type History } from "../../src/live/history";

const none = Curve.EMPTY;
const EMPTY: History = {
  loss: none,
  throughput: none,
  validationLoss: none,
  accuracy: none,
  snapshots: [],
  workers: [],
};
const place = { seq: 1, time: "2025-01-01T00:00:00.000000Z" };

const step = (step: number, loss: number): LogEntry => ({
  ...place,
  type: "step",
  step,
  loss,
  lr: 0.1,
  rows: 8,
  world_size: 1,
  samples_per_second: 80,
});
const validation = (step: number): LogEntry => ({
  ...place,
  type: "validation",
  step,
  epoch: step,
  rows: 8,
  loss: 1,
  accuracy: 0.5,
});
const snapshot = (version: number): LogEntry => ({
  ...place,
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
  const rewound: LogEntry = { ...place, type: "rewound", step: 1, reason: "restored" };
  const log = [step(1, 9), validation(1), step(2, 8), validation(2), snapshot(1), rewound, step(2, 7)];
  const history = log.reduce(applyEntry, EMPTY);
  expect(history.loss.values).toEqual([9, 7]);
  expect(history.accuracy.steps).toEqual([1]);
  expect(history.snapshots).toHaveLength(1);
});

test("events that the loaded history already holds change nothing", () => {
  const log = [snapshot(1), step(1, 9), validation(1), snapshot(2), step(2, 8)];
  const loaded = log.reduce(applyEntry, EMPTY);
  expect(log.reduce(applyEntry, loaded)).toEqual(loaded);
});
