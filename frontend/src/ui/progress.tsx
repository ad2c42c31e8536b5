// How far a run has come, as a bar.
import type { Run } from "../api/types";
import { TONES } from "./state-badge";

export function shareDone({ step, total_steps }: Run): number {
  return total_steps ? Math.min(1, step / total_steps) : 0;
}

export function Progress({ run }: { run: Run }) {
  return (
    <div
      class="progress"
      data-tone={TONES[run.state]}
      role="progressbar"
      aria-label="Steps done"
      aria-valuenow={run.step}
      aria-valuemax={run.total_steps}
    >
      <div style={{ width: `${shareDone(run) * 100}%` }} />
    </div>
  );
}
