// Tests zooming, smoothing, log ticks and lanes.
import { expect, test } from "@playwright/test";
import { blamedWorkers, buildLanes } from "../../src/charts/lanes";
import { ACCURACY_SCALE, LINEAR_SCALE, logTicks } from "../../src/charts/scales";
import { smoothed } from "../../src/charts/smoothing";
import { clampRange, panRange, zoomRange } from "../../src/charts/zoom";

test("a zoom stays within the run, keeps a few steps, and ends where it would cover them all", () => {
  expect(panRange({ from: 80, to: 100 }, 0.5, 100)).toEqual({ from: 80, to: 100 });
  expect(panRange({ from: 5, to: 25 }, -0.5, 100)).toEqual({ from: 0, to: 20 });
  expect(clampRange(50.1, 50.2, 100)).toEqual({ from: 48, to: 52 });
  expect(zoomRange({ from: 20, to: 80 }, 2, 100)).toBeNull();
});

test("smoothing starts at the first value", () => {
  expect(smoothed([3, 9], 0.5)).toEqual([3, 7]);
});

test("every slow worker is blamed, the slowest first", () => {
  expect(blamedWorkers({ kind: "slow_worker", sentence: "", worker_id: 3, slow_workers: [2, 3] })).toEqual([3, 2]);
  expect(blamedWorkers({ kind: "pace", sentence: "", worker_id: null, slow_workers: [] })).toEqual([]);
});

test("a log axis has a few ticks, however many decades it spans", () => {
  for (const high of [1.5, 9, 12, 900, 1e4, 1e30]) {
    expect(logTicks(1, high).length).toBeGreaterThanOrEqual(3);
    expect(logTicks(1, high).length).toBeLessThanOrEqual(7);
  }
});

test("a lane's waiting is the gaps between its tasks, even where others overlap", () => {
  const task = (start_ms: number) => ({
    worker_id: 1,
    step: 1,
    validation: false,
    rows: 1,
    start_ms,
    compute_ms: 3,
    transfer_ms: 1,
  });
  expect(buildLanes({ tasks: [task(16), task(0), task(2)] })).toMatchObject([{ endMs: 20, idleFraction: 0.5 }]);
});

test("an axis holds a negative loss, and an accuracy that a script gives in percent", () => {
  const cases = [
    [LINEAR_SCALE, [2, 0.5]],
    [LINEAR_SCALE, [0.4, -1.66]],
    [LINEAR_SCALE, [-3, -2]],
    [ACCURACY_SCALE, [0.4, 1]],
    [ACCURACY_SCALE, [61, 92.97]],
  ] as const;
  for (const [scale, values] of cases) {
    const [low, high] = scale.range([...values], []);
    expect(low).toBeLessThanOrEqual(Math.min(...values));
    expect(high).toBeGreaterThanOrEqual(Math.max(...values));
  }
  expect([...ACCURACY_SCALE.labels([0.5, 1]), ...ACCURACY_SCALE.labels([60, 90])]).toEqual(["50%", "100%", "60", "90"]);
});
