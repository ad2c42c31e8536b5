// How far a run has come, as a bar.
import type { Run } from "../api/types";
import { TONES } from "./state-badge";

export function shareDone({ step, total_steps, epoch, spec }: Run): number {
  const share = (done: number, all?: number | null) => (all ? Math.min(1, done / all) : 0);
  // Under linear scaling the steps are not known ahead, and whichever limit comes first ends the run.
  return total_steps === null
    ? Math.max(share(epoch, spec.epochs), share(step, spec.max_steps))
    : share(step, total_steps);
}

export function Progress({ run }: { run: Run }) {
  return (
    <div
      class="progress"
      data-tone={TONES[run.state]}
      role="progressbar"
      aria-label="Progress"
      aria-valuenow={Math.floor(shareDone(run) * 100)}
    >
      <div style={{ width: `${shareDone(run) * 100}%` }} />
    </div>
  );
}
