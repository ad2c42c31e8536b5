// Tests that membership changes are grouped into markers that do not hide each other.
import { expect, test } from "@playwright/test";
import type { Cause, Snapshot } from "../../src/api/types";
import { groupChanges } from "../../src/charts/membership";

const change = (cause: Cause, step: number): Snapshot => ({
  version: 1,
  world_size: 0,
  members: [],
  shard_assignment: [],
  scaled_lr: 0,
  averaging_factor: 0,
  step,
  cause,
  worker_id: 1,
});

test("close changes of one cause share a marker, and other causes are stacked", () => {
  const markers = groupChanges([change("join", 0), change("join", 0), change("failure", 50), change("join", 52)], 5);
  expect(markers.map(({ first, changes, level }) => [first.cause, changes, level])).toEqual([
    ["join", 2, 0],
    ["failure", 1, 0],
    ["join", 1, 1],
  ]);
});

test("ten thousand changes need few markers, and all are counted", () => {
  const markers = groupChanges(
    Array.from({ length: 10_000 }, (_, step) => change(step % 2 ? "join" : "leave", step)),
    200,
  );
  expect(markers.length).toBeLessThanOrEqual(100);
  expect(markers.reduce((sum, { changes }) => sum + changes, 0)).toBe(10_000);
});
