// A run's newest figures. Its own record is polled, so the stream is usually ahead of it.
import type { Run, Validation } from "../api/types";

export interface Latest {
  step?: { step: number; loss: number };
  validation?: Validation;
  best?: Validation;
}

export function withValidation(latest: Latest, next: Validation): Latest {
  const { validation, best } = latest;
  // The server's own order: accuracy first, and then the lower loss.
  const beats = !best || (next.accuracy - best.accuracy || best.loss - next.loss) > 0;
  return {
    ...latest,
    validation: validation && validation.step >= next.step ? validation : next,
    best: beats ? next : best,
  };
}

/** Forgets what came after `limit`. The run's record supplies what held before. */
export function upTo({ step, validation, best }: Latest, limit: number): Latest {
  const kept = <Item extends { step: number }>(item?: Item) => (item && item.step <= limit ? item : undefined);
  return { step: kept(step), validation: kept(validation), best: kept(best) };
}

export function caughtUp(run: Run, latest: Latest): Run {
  const { validation, best } = [run.validation, run.best_validation]
    .filter((own) => own !== null)
    .reduce(withValidation, latest);
  // A record can have steps and no loss.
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
