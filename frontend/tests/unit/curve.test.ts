// Tests that a curve stays bounded, and keeps the means and extremes of its steps.
import { expect, test } from "@playwright/test";
import { Curve, MAX_POINTS } from "../../src/live/curve";

function* ramp(from: number, to: number): Generator<[number, number]> {
  for (let step = from; step <= to; step++) yield [step, step];
}

test("a million steps fit in a bounded number of points, each the mean of its steps", () => {
  const { steps, values } = Curve.EMPTY.with(ramp(1, 1_000_000));
  expect(steps.length).toBeLessThanOrEqual(MAX_POINTS);
  expect(steps.length).toBeGreaterThanOrEqual(MAX_POINTS / 2);
  expect(steps.at(-1)).toBe(1_000_000);
  steps.forEach((step, index) => expect(values[index]).toBeCloseTo(((steps[index - 1] ?? 0) + 1 + step) / 2, 3));
});

test("a point that stands for many steps weighs as much as they do", () => {
  const coarse = Curve.EMPTY.with(ramp(1, 1024));
  const { values } = coarse.with([
    [1027, 0],
    [1028, 8],
  ]);
  expect(values.at(-1)).toBe(2);
});

test("steps that it has already are skipped", () => {
  expect(Curve.EMPTY.with(ramp(1, 3)).with(ramp(2, 4)).steps).toEqual([1, 2, 3, 4]);
});

test("after a rewind, new steps replace the void ones", () => {
  const before = Curve.EMPTY.with(ramp(1, 5));
  expect(before.upTo(2).with([[3, 30]]).values).toEqual([1, 2, 30]);
  expect(before.values).toEqual([1, 2, 3, 4, 5]);
});

test("a spike of one step among a million stays in the extremes", () => {
  const { highs, lows } = Curve.EMPTY.with(ramp(1, 499_999))
    .with([[500_000, 1e9]])
    .with(ramp(500_001, 1_000_000));
  expect([Math.min(...lows), Math.max(...highs)]).toEqual([1, 1e9]);
});
