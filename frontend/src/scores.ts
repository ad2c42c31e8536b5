// Ranks validations as the server does, and formats the metrics that rank them.
import type { Criterion, Validation } from "./api/types";
import * as format from "./format";

const NAMES: Record<Criterion, string> = {
  accuracy: "accuracy",
  balanced_accuracy: "balanced accuracy",
  loss: "loss",
};

/**
 * Returns the metric that ranks a validation. That is the loss if the metric that `ranked_by` names is absent, as in a
 * regression.
 */
function criterionOf(validation: Validation): Criterion {
  const named = validation.ranked_by ?? "accuracy";
  return validation[named] == null ? "loss" : named;
}

/** Returns the display name of the metric by which the best weights are picked. */
export const rankingMetricName = (validation: Validation) => NAMES[criterionOf(validation)];

/** Whether `next` is better than `best` in the server's own order: the higher metric wins, and then the lower loss. */
export function isBetter(next: Validation, best: Validation): boolean {
  const criterion = criterionOf(next);
  const gain = criterion === "loss" ? 0 : (next[criterion] ?? 0) - (best[criterion] ?? 0);
  return (gain || best.loss - next.loss) > 0;
}

/**
 * Formats the metric that ranks a validation. For a regression that is the RMSE, which ranks alike and is in the
 * target's units.
 */
export function primaryMetric(validation: Validation): { name: string; value: string } {
  if (validation.rmse != null) return { name: "RMSE", value: format.decimal(validation.rmse) };
  const criterion = criterionOf(validation);
  const formatValue = criterion === "loss" ? format.decimal : format.percent;
  return { name: NAMES[criterion], value: formatValue(validation[criterion]) };
}

/**
 * Formats the metrics that put a classifier's primary metric in context, such as "majority 97.0%". A line never breaks
 * within one.
 */
export function secondaryMetrics(validation: Validation): string {
  const { accuracy, majority_accuracy: majority, auc } = validation;
  return [
    accuracy != null && criterionOf(validation) !== "accuracy" && `accuracy ${format.percent(accuracy)}`,
    majority != null && `majority ${format.percent(majority)}`,
    auc != null && `AUC ${format.decimal(auc)}`,
  ]
    .filter((text) => text !== false)
    .map((text) => text.replace(" ", "\u00a0"))
    .join(", ");
}

/**
 * Sorts the better of two runs' validations first. The accuracies and R² all rise to 1, so they share one order.
 * Validations that are ranked by loss alone follow, and runs with no validation come last.
 */
export function compareScores(a: Validation | null, b: Validation | null): number {
  if (!a || !b) return Number(!a) - Number(!b);
  return higherIsBetterScore(b) - higherIsBetterScore(a) || a.loss - b.loss;
}

function higherIsBetterScore(validation: Validation): number {
  const criterion = criterionOf(validation);
  return (criterion === "loss" ? validation.r2 : validation[criterion]) ?? -Number.MAX_VALUE;
}
