// Shows a run's pace and the step at which it will pause, with the controls that change them.
import { useEffect, useMemo } from "preact/hooks";
import * as api from "../../api/routes";
import { runKey } from "../../api/run-identity";
import { resumeUntil } from "../../api/run-routes";
import type { Run } from "../../api/types";
import * as format from "../../format";
import { StoredText } from "../../storage";
import { ActionButton } from "../../ui/action-button";
import { useCanChange } from "../../ui/use-permissions";
import { NumberControl } from "./number-control";

interface Props {
  run: Run;
  refresh: () => Promise<void>;
}

const describePace = (pace: number) => `${format.compact(pace)} ${pace === 1 ? "step" : "steps"} a second`;

export function PaceControls({ run, refresh }: Props) {
  const pace = run.max_steps_per_second;
  const previous = usePreviousPace(run);
  const canChange = useCanChange(run);
  const setPace = (next: number | null) => api.setPace(run, next).then(refresh);
  return (
    <div class="pace">
      <span>{pace === null ? "Full speed" : `Paced at ${describePace(pace)}`}</span>
      {canChange && pace !== null && (
        <ActionButton class="small" icon="fast" action={() => setPace(null)}>
          Lift the pace
        </ActionButton>
      )}
      {canChange && pace === null && previous !== null && (
        <ActionButton class="small" title={`Go back to ${describePace(previous)}`} action={() => setPace(previous)}>
          Restore the pace
        </ActionButton>
      )}
      {canChange && (
        <NumberControl label="Steps a second" placeholder="steps/s" min={0} step="any" onSend={setPace}>
          Set the pace
        </NumberControl>
      )}
    </div>
  );
}

/** Returns the last pace that this tab has seen the run have, or else the spec's. The server does not keep it. */
function usePreviousPace(run: Run): number | null {
  const key = runKey(run);
  const stored = useMemo(() => new StoredText("sessionStorage", `shoal.pace ${key}`), [key]);
  const pace = run.max_steps_per_second;
  useEffect(() => {
    if (pace !== null) stored.set(String(pace));
  }, [stored, pace]);
  return Number(stored.get()) || (run.spec.max_steps_per_second ?? null);
}

export function PauseAheadControls({ run, refresh }: Props) {
  const canChange = useCanChange(run);
  const runUntil = (step: number | null) => resumeUntil(run, step).then(refresh);
  const isAhead = run.pause_at_step !== null && run.pause_at_step > run.step;
  // The route also resumes, which would make a waiting run go on without its lost workers.
  const canSet = canChange && (run.state === "running" || run.state === "paused");
  return (
    <div class="pace">
      {isAhead && <span class="tag">Pauses at step {format.count(run.pause_at_step)}</span>}
      {isAhead && canChange && run.state === "running" && (
        <ActionButton class="small" action={() => runUntil(null)}>
          Do not pause
        </ActionButton>
      )}
      {canSet && (
        <NumberControl label="Step to pause at" placeholder="step" min={run.step + 1} onSend={runUntil}>
          Run to this step
        </NumberControl>
      )}
    </div>
  );
}
