// Tests the ranking of validations.
import { expect, test } from "@playwright/test";
import type { Validation } from "../../src/api/types";
import { withValidation } from "../../src/live/latest-metrics";
import { compareScores, primaryMetric } from "../../src/scores";

const validation = (metrics: Partial<Validation>): Validation => ({ step: 1, epoch: 1, rows: 9, loss: 1, ...metrics });

test("the best validation follows the figure that ranks the run", () => {
  const bestStep = (ranked_by: Validation["ranked_by"]) =>
    [
      validation({ ranked_by, step: 1, accuracy: 0.9, balanced_accuracy: 0.5, loss: 0.3 }),
      validation({ ranked_by, step: 2, accuracy: 0.8, balanced_accuracy: 0.7, loss: 0.2 }),
      validation({ ranked_by, step: 3, accuracy: 0.7, balanced_accuracy: 0.6, loss: 0.1 }),
    ].reduce(withValidation, {}).best?.step;
  expect(([undefined, "accuracy", "balanced_accuracy", "loss"] as const).map(bestStep)).toEqual([1, 1, 2, 3]);
});

test("runs sort by the figure that they show, and not by an accuracy that does not rank them", () => {
  const bests = [
    null,
    validation({ ranked_by: "loss", accuracy: 0.99, loss: 0.2 }),
    validation({ loss: 0.1 }),
    validation({ ranked_by: "balanced_accuracy", accuracy: 0.98, balanced_accuracy: 0.6 }),
    validation({ accuracy: 0.7 }),
  ];
  const shown = bests.toSorted(compareScores).map((best) => best && Object.values(primaryMetric(best)).join(" "));
  expect(shown).toEqual(["accuracy 70.0%", "balanced accuracy 60.0%", "loss 0.1000", "loss 0.2000", null]);
});

const monitored = (metric: string, higher_is_better: boolean, value: number | null, step = 1) =>
  validation({
    step,
    loss: null,
    ranked_by: "monitor",
    monitor: { metric, higher_is_better },
    metrics: { [metric]: value },
  });

test("a monitored metric ranks in its own direction, and a validation with nothing to rank by is never the best", () => {
  const bestStep = (higher: boolean, values: (number | null)[]) =>
    values.map((value, index) => monitored("m", higher, value, index + 1)).reduce(withValidation, {}).best?.step;
  expect(bestStep(true, [null, -3, -1, null, -1])).toBe(3);
  expect(bestStep(false, [2, null, 0, 1])).toBe(3);
  expect(bestStep(true, [null])).toBeUndefined();
  expect(withValidation({}, { ...monitored("constructor", true, 1), metrics: {} }).best).toBeUndefined();
  expect(withValidation({}, validation({ loss: null, metrics: { f1: 1 } })).best).toBeUndefined();
});

test("scripts' own scores sort after the accuracies, and only against the same metric", () => {
  const bests = [
    validation({ loss: 0.1 }),
    monitored("wer", false, 0.4),
    monitored("bleu", true, 20),
    monitored("wer", false, 0.2),
    validation({ loss: null, accuracy: 0.7 }),
    monitored("bleu", true, 30),
    monitored("accuracy", true, 0.8),
  ];
  expect(bests.toSorted(compareScores).map((best) => Object.values(primaryMetric(best)).join(" "))).toEqual([
    "accuracy 80.0%",
    "accuracy 70.0%",
    "bleu 30.00",
    "bleu 20.00",
    "wer 0.2000",
    "wer 0.4000",
    "loss 0.1000",
  ]);
});

test("an accuracy that a script gives in percent is not multiplied", () => {
  expect([0.93, 92.97].map((accuracy) => primaryMetric(validation({ accuracy })).value)).toEqual(["93.0%", "92.97"]);
});
