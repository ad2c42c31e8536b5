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
