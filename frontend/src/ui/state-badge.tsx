// Shows the state of a run, a worker or a parameter server, in that state's colour.
import type { RunState, WorkerState } from "../api/types";

/** The `data-tone` of each state, which the theme maps to a colour. */
export const TONES: Record<RunState | WorkerState, "good" | "warn" | "bad" | "done" | "idle"> = {
  waiting: "warn",
  running: "good",
  paused: "warn",
  completed: "done",
  stopped: "idle",
  failed: "bad",
  pending: "warn",
  active: "good",
  leaving: "warn",
  removed: "idle",
};

export function StateBadge({ state }: { state: RunState | WorkerState }) {
  return (
    <span class="badge" data-tone={TONES[state]}>
      {state}
    </span>
  );
}
