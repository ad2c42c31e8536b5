// Ranks validations as the server does, and formats the metrics that rank them.
import type { Criterion, Validation } from "./api/types";
import * as format from "./format";

const NAMES: Record<Exclude<Criterion, "monitor">, string> = {
  accuracy: "accuracy",
  balanced_accuracy: "balanced accuracy",
  loss: "loss",
};

/** Returns one of a script's metrics. A name such as `constructor` must not find what every object inherits. */
export function scriptMetric({ metrics = {} }: Validation, name: string): number | null {
  return Object.hasOwn(metrics, name) ? (metrics[name] ?? null) : null;
}

/** Returns the metric that `ranked_by` names, or null if that is the loss or the validation lacks it. */
function scoreOf(validation: Validation): { name: string; value: number; higherIsBetter: boolean } | null {
  const { ranked_by: criterion = "accuracy", monitor } = validation;
  if (criterion === "loss") return null;
  if (criterion !== "monitor") {
    const value = validation[criterion];
    return value == null ? null : { name: NAMES[criterion], value, higherIsBetter: true };
  }
  if (!monitor) return null;
  const value = scriptMetric(validation, monitor.metric);
  return value === null ? null : { name: monitor.metric, value, higherIsBetter: monitor.higher_is_better };
}

/** Whether the metric that a script ranks by is absent or not finite. */
export const lacksMonitoredMetric = (validation: Validation) =>
  validation.ranked_by === "monitor" && scoreOf(validation) === null;

/** Whether a validation has a metric to be ranked by. One that has none is never the best. */
export const canBeRanked = (validation: Validation) => scoreOf(validation) !== null || validation.loss !== null;

/**
 * Returns the display name of the metric by which the best weights are picked. That is the loss if the metric that
 * `ranked_by` names is absent, as in a regression.
 */
export function rankingMetricName(validation: Validation): string {
  const { monitor } = validation;
  if (monitor) return `the ${monitor.higher_is_better ? "highest" : "lowest"} ${monitor.metric}`;
  return scoreOf(validation)?.name ?? NAMES.loss;
}

/** Whether `next` is better than `best` in the server's own order: the better metric wins, and then the lower loss. */
export function isBetter(next: Validation, best: Validation): boolean {
  return (highestFirst(signedScore(next), signedScore(best)) || lowestLossFirst(next, best)) < 0;
}

/** Returns the score with the sign that makes more of it better. */
function signedScore(validation: Validation): number | null {
  const score = scoreOf(validation);
  return score && (score.higherIsBetter ? score.value : -score.value);
}

/** Orders two numbers. A missing one comes last. */
function highestFirst(a: number | null | undefined, b: number | null | undefined): number {
  return a == null || b == null ? Number(a == null) - Number(b == null) : b - a;
}

const lowestLossFirst = (a: Validation, b: Validation) => highestFirst(a.loss && -a.loss, b.loss && -b.loss);

/**
 * Formats the metric that ranks a validation. For a regression that is the RMSE, which ranks alike and is in the
 * target's units.
 */
export function primaryMetric(validation: Validation): { name: string; value: string } {
  if (validation.rmse != null) return { name: "RMSE", value: format.decimal(validation.rmse) };
  const score = scoreOf(validation);
  if (!score) return { name: NAMES.loss, value: format.decimal(validation.loss) };
  const formatValue = customScoreKey(validation) === "" ? format.accuracy : format.decimal;
  return { name: score.name, value: formatValue(score.value) };
}

/** Returns the name of the figure or the script's metric that `primaryMetric` shows. */
export function primaryMetricKey(validation: Validation): string {
  if (validation.rmse != null) return "rmse";
  if (!scoreOf(validation)) return "loss";
  return validation.monitor?.metric ?? validation.ranked_by ?? "accuracy";
}

/** Whether two validations are ranked by the same metric, in the same direction. */
export const haveSameRanking = (a: Validation, b: Validation) =>
  primaryMetricKey(a) === primaryMetricKey(b) && customScoreKey(a) === customScoreKey(b);

/** Identifies a score that a script has defined, and its direction. The key is empty for any other score. */
function customScoreKey(validation: Validation): string {
  const score = validation.monitor && scoreOf(validation);
  if (!score || (score.name === NAMES.accuracy && score.higherIsBetter)) return "";
  return `${score.name} ${String(score.higherIsBetter)}`;
}

/**
 * Formats the metrics that put a classifier's primary metric in context, such as "majority 97.0%". A line never breaks
 * within one.
 */
export function secondaryMetrics(validation: Validation): string {
  const { accuracy, majority_accuracy: majority, auc } = validation;
  return [
    accuracy != null && scoreOf(validation)?.name !== NAMES.accuracy && `accuracy ${format.accuracy(accuracy)}`,
    majority != null && `majority ${format.percent(majority)}`,
    auc != null && `AUC ${format.decimal(auc)}`,
  ]
    .filter((text) => text !== false)
    .map((text) => text.replace(" ", "\u00a0"))
    .join(", ");
}

/**
 * Sorts the better of two runs' validations first. The accuracies and R² all rise to 1, so they share one order.
 * Scripts' own scores follow, grouped by name. Then come validations that are ranked by loss alone, and runs with no
 * validation are last.
 */
export function compareScores(a: Validation | null, b: Validation | null): number {
  if (!a || !b) return Number(!a) - Number(!b);
  const [scoreA, scoreB] = [signedScore(a) ?? a.r2, signedScore(b) ?? b.r2];
  const byName = scoreA != null && scoreB != null ? customScoreKey(a).localeCompare(customScoreKey(b)) : 0;
  return byName || highestFirst(scoreA, scoreB) || lowestLossFirst(a, b);
}
