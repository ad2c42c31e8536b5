// Defines which states of runs, workers and parameter servers are final. Only a script's failed run can go on.
import type { RunState, WorkerState } from "./types";

export function hasEnded({ state }: { state: RunState | WorkerState }): boolean {
  return state === "completed" || state === "stopped" || state === "failed" || state === "removed";
}
