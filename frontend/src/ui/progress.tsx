// Shows a run's progress as a bar.
import type { Run } from "../api/types";
import { TONES } from "./state-badge";

/** Returns how much of a run is done, from 0 to 1. */
export function fractionDone({ step, total_steps, epoch, spec }: Run): number {
  const fraction = (done: number, total?: number | null) => (total ? Math.min(1, done / total) : 0);
  // Under linear scaling the total of steps is not known in advance, and whichever limit comes first ends the run.
  if (total_steps === null) return Math.max(fraction(epoch, spec.epochs), fraction(step, spec.max_steps));
  return fraction(step, total_steps);
}

export function Progress({ run }: { run: Run }) {
  return (
    <div
      class="progress"
      data-tone={TONES[run.state]}
      role="progressbar"
      aria-label="Progress"
      aria-valuenow={Math.floor(fractionDone(run) * 100)}
    >
      <div style={{ width: `${fractionDone(run) * 100}%` }} />
    </div>
  );
}
