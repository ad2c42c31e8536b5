// Tests that membership changes are grouped into markers that do not hide each other.
import { expect, test } from "@playwright/test";
import type { Cause } from "../../src/api/types";
import { type ChartEvent, chartEvents, groupChanges } from "../../src/charts/membership";
import type { TimedSnapshot } from "../../src/live/history";

const change = (cause: Cause, step: number): ChartEvent => ({ cause, step, description: "" });

const snapshot = (cause: Cause, step: number, time: string) => ({ cause, step, time, worker_id: 1 }) as TimedSnapshot;

test("a kill soon after a drain has a marker of its own", () => {
  const events = chartEvents([snapshot("leave", 10, "1"), { ...snapshot("leave", 11, "2"), killed: true }], []);
  expect(groupChanges(events, 5).map(({ first, changes }) => [first.description, changes])).toEqual([
    ["Worker 1 left at step 10", 1],
    ["Worker 1 was killed at step 11", 1],
  ]);
});

test("a rewind is marked, and no earlier marker stays at a step that it voided", () => {
  const snapshots = [snapshot("join", 5, "1"), snapshot("failure", 90, "2"), snapshot("join", 70, "4")];
  const events = chartEvents(snapshots, [{ seq: 1, time: "3", step: 40, reason: "restored" }]);
  expect(events.map(({ step, description }) => [step, description])).toEqual([
    [5, "Worker 1 joined at step 5"],
    [40, "Worker 1 failed before the run went back to step 40"],
    [70, "Worker 1 joined at step 70"],
    [40, "The run went back to step 40: restored"],
  ]);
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
