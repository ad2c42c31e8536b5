// Tracks a run's newest metrics from its stream, which is usually ahead of the polled run record.
import type { Run, Validation } from "../api/types";
import { canBeRanked, isBetter } from "../scores";

/** The speed is measured over this window, which is short so that the speed soon reflects a resize. */
const SPEED_WINDOW_MS = 15_000;
const MIN_SPEED_WINDOW_MS = 1_000;

export interface LatestMetrics {
  step?: { step: number; loss: number };
  validation?: Validation;
  best?: Validation;
  /** The times of the latest steps, by the server's clock. */
  recent?: readonly { step: number; ms: number }[];
}

export function withStep(
  latest: LatestMetrics,
  { step, loss, time }: { step: number; loss: number; time: string },
): LatestMetrics {
  const ms = Date.parse(time);
  // The last step is kept whatever its age, because one step may take longer than the window.
  const kept = latest.recent?.filter(
    (entry, index, all) => entry.step < step && (ms - entry.ms <= SPEED_WINDOW_MS || index === all.length - 1),
  );
  return { ...latest, step: { step, loss }, recent: [...(kept ?? []), { step, ms }] };
}

/** Returns the recent speed, or undefined until the recorded steps span enough time. */
export function stepsPerSecond({ recent = [] }: LatestMetrics): number | undefined {
  const first = recent[0];
  const last = recent.at(-1);
  if (!first || !last || last.ms - first.ms < MIN_SPEED_WINDOW_MS) return undefined;
  return ((last.step - first.step) * 1000) / (last.ms - first.ms);
}

/** Updates the latest and the best validation with one more. */
export function withValidation(latest: LatestMetrics, next: Validation): LatestMetrics {
  const { validation, best } = latest;
  return {
    ...latest,
    validation: validation && validation.step >= next.step ? validation : next,
    best: canBeRanked(next) && (!best || isBetter(next, best)) ? next : best,
  };
}

/** Drops the metrics from after step `limit`. The run record supplies the earlier ones. */
export function truncateLatest({ step, validation, best }: LatestMetrics, limit: number): LatestMetrics {
  const kept = <Item extends { step: number }>(item?: Item) => (item && item.step <= limit ? item : undefined);
  return { step: kept(step), validation: kept(validation), best: kept(best) };
}

/** Returns the run record with any newer metrics from the stream merged in. */
export function withLatestMetrics(run: Run, latest: LatestMetrics): Run {
  const { validation, best } = [run.validation, run.best_validation]
    .filter((entry) => entry !== null)
    .reduce(withValidation, latest);
  // A run record can have steps but no loss.
  const { step, loss } = latest.step && (latest.step.step > run.step || run.loss === null) ? latest.step : run;
  return {
    ...run,
    step: Math.max(step, run.step),
    loss,
    epoch: Math.max(run.epoch, validation?.epoch ?? 0),
    validation: validation ?? null,
    best_validation: best ?? null,
  };
}
