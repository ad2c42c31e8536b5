// Finds the compared runs with the best score.
import type { Validation } from "../../api/types";
import { compareScores, haveSameRanking, lacksMonitoredMetric } from "../../scores";
import type { ComparedRun } from "./compared-runs";
import { validatesOnTrainingRows } from "./differences";

/** Returns a run's best validation, unless that was scored on rows that the run trained on, or lacks its own score. */
function fairScore(item: ComparedRun): Validation | null {
  const best = item.run.best_validation;
  return !best || lacksMonitoredMetric(best) || validatesOnTrainingRows(item) ? null : best;
}

/** Sorts the runs from the best to the worst. Those with no fair score come last. */
export const rankRuns = (comparedRuns: readonly ComparedRun[]) =>
  comparedRuns.toSorted((a, b) => compareScores(fairScore(a), fairScore(b)));

/** Whether the runs' scores are of different metrics, so that none of them can be called the best. */
export function haveMixedScores(comparedRuns: readonly ComparedRun[]): boolean {
  const [first, ...others] = comparedRuns.map(fairScore).filter((score) => score !== null);
  return first !== undefined && others.some((score) => !haveSameRanking(first, score));
}

/** Returns the best run, or all that tie for the best. It takes at least two scores of one metric to have a winner. */
export function findWinners(comparedRuns: readonly ComparedRun[]): ComparedRun[] {
  const scored = rankRuns(comparedRuns).filter((item) => fairScore(item) !== null);
  const [best] = scored;
  if (!best || scored.length < 2 || haveMixedScores(scored)) return [];
  return scored.filter((item) => compareScores(fairScore(item), fairScore(best)) === 0);
}
