// Tests the readings of Compare's curves, and the axes of its sweep.
import { expect, test } from "@playwright/test";
import type { ComparedRun } from "../../src/pages/compare/compared-runs";
import { describeSteps, pointAt, toPoints } from "../../src/pages/compare/curves";
import { scoreAxis, settingAxis } from "../../src/pages/compare/sweep-axis";
import { numberTick } from "../../src/pages/compare/ticks";
import { findWinners } from "../../src/pages/compare/winner";

test("a reading is never from a later step, and a value that was not finite is read as such", () => {
  const bucket = (first_step: number, step: number) => {
    return { first_step, step, time: new Date(step * 1000).toISOString(), min: step, mean: step, max: step };
  };
  const points = toPoints({ items: [bucket(10, 10), bucket(21, 30)], gaps: [{ first_step: 15, step: 16 }] }, 0);
  const read = (axis: "step" | "time", x: number) => {
    const point = pointAt({ points }, axis, x);
    return point && [point.value, describeSteps(point)];
  };
  expect(read("step", 9)).toBeUndefined();
  expect(read("step", 14)).toEqual([10, "step 10"]);
  expect(read("step", 15)).toEqual([null, "steps 15–16"]);
  expect(read("step", 22)).toEqual([30, "mean of steps 21–30"]);
  expect(read("time", 19)).toEqual([10, "step 10"]);
  expect(read("time", 20)).toEqual([null, "steps 15–16"]);
});

test("a setting's axis is logarithmic for a wide range, and a row of categories for text", () => {
  expect(settingAxis([0.001, 0.01, 0.1]).position(0.01)).toBeCloseTo(0.5);
  expect(settingAxis([0, 10, 100]).position(10)).toBeCloseTo(0.1);
  expect(settingAxis(["sgd", [64], "adam", "sgd"]).ticks.map(({ label }) => label)).toEqual(["[64]", "adam", "sgd"]);
  expect(settingAxis([3, 3]).position(3)).toBe(0.5);
});

test("a score's axis holds every value, even if they are equal or negative", () => {
  for (const values of [
    [0, 0],
    [0.91, 0.9104],
    [-3, 250],
    [1e-6, 1],
  ]) {
    for (const log of [false, true]) {
      const { position, ticks } = scoreAxis(values, log, numberTick);
      for (const value of values) expect(Math.abs(position(value) - 0.5)).toBeLessThan(0.5001);
      expect(new Set(ticks.map(({ label }) => label)).size).toBe(ticks.length);
    }
  }
});

test("a run whose score is not finite leaves the others of its sweep a winner", () => {
  const monitor = { metric: "corr", higher_is_better: true };
  const runs = [0.5, 0.7, null].map((corr) => {
    const best_validation = { step: 1, epoch: 1, rows: 9, loss: 1, ranked_by: "monitor", monitor, metrics: { corr } };
    return { run: { spec: {}, best_validation } } as unknown as ComparedRun;
  });
  expect(findWinners(runs)).toEqual([runs[1]]);
});
