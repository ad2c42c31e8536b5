// Shows the buttons that control a run.
import { useState } from "preact/hooks";
import { isExternal, isResumableFailure } from "../../api/external-runs";
import { hasEnded } from "../../api/final-states";
import * as api from "../../api/routes";
import { changeRun, expectRun } from "../../api/run-identity";
import { listRunsStartedFrom } from "../../api/routes";
import { makeCheckpoint } from "../../api/run-routes";
import { RunStarter } from "../../api/run-starter";
import type { Run } from "../../api/types";
import { allowedPriority } from "../../permissions";
import { runLink, RUNS_LINK } from "../../route";
import { ActionButton } from "../../ui/action-button";
import { useConfirm } from "../../ui/confirm";
import { PriorityControl } from "../../ui/priority-control";
import { useCanChange, useCanCreate, usePermissions } from "../../ui/use-permissions";
import { useUnmountSignal } from "../../ui/use-unmount-signal";
import {
  deleteConfirmation,
  forkRestartConfirmation,
  freshStartConfirmation,
  stopConfirmation,
} from "./run-confirmations";
import { ShareButton } from "./share-dialog";

interface Props {
  run: Run;
  refresh: () => Promise<void>;
  onCheckpoint: (step: number) => void;
}

export function RunButtons({ run, refresh, onCheckpoint }: Props) {
  const confirm = useConfirm();
  const unmounted = useUnmountSignal();
  const permissions = usePermissions();
  const canCreate = useCanCreate();
  const canChange = useCanChange(run);
  const [starter] = useState(() => new RunStarter());
  const control = (action: "pause" | "resume" | "stop") => api.controlRun(run, action).then(refresh);
  const checkpoint = async () => onCheckpoint((await makeCheckpoint(run)).step);
  const setPriority = (priority: number) => changeRun(run, () => api.setPriority(run.id, priority)).then(refresh);
  async function stop() {
    if (await confirm(stopConfirmation(run))) await control("stop");
  }
  async function remove() {
    if (!(await confirm(deleteConfirmation(run, await listRunsStartedFrom(run.id))))) return;
    const page = location.hash;
    await api.deleteRun(run);
    if (location.hash === page) location.hash = RUNS_LINK;
  }
  async function runAgain() {
    const { spec } = expectRun(run, await api.getExactRun(run.id));
    const again = { ...spec, id: undefined, priority: allowedPriority(permissions, spec.priority ?? 0) };
    if (run.forked_from && !(await confirm(forkRestartConfirmation(run, run.forked_from)))) return;
    if (spec.init && !(await api.findParent(spec.init.run, run))) {
      if (!(await confirm(freshStartConfirmation(run, spec.init.run)))) return;
      again.init = undefined;
    }
    const started = await starter.start(again);
    if (!unmounted.aborted) location.hash = runLink(started.id);
  }
  const paused = run.state === "paused";
  const resumeHint = describeResume(run);
  return (
    <div class="buttons">
      {canChange && resumeHint && (
        <ActionButton class="primary" icon="play" action={() => control("resume")} title={resumeHint}>
          Resume
        </ActionButton>
      )}
      {canChange && !hasEnded(run) && (
        <>
          <PriorityControl label="Priority" current={run.priority} onSet={setPriority} />
          <ActionButton
            class={paused ? "primary" : ""}
            icon={paused ? "play" : "pause"}
            action={() => control(paused ? "resume" : "pause")}
          >
            {paused ? "Resume" : "Pause"}
          </ActionButton>
          <ActionButton icon="check" action={checkpoint} title="Save the run’s state now">
            Checkpoint
          </ActionButton>
          <ActionButton icon="stop" action={stop}>
            Stop
          </ActionButton>
        </>
      )}
      {canCreate && !isExternal(run) && (
        <ActionButton
          class={hasEnded(run) ? "primary" : ""}
          icon="again"
          action={runAgain}
          title="Start a new run with the same spec"
        >
          Run again
        </ActionButton>
      )}
      {canChange && <ShareButton run={run} />}
      {canChange && hasEnded(run) && (
        <ActionButton class="destructive" icon="trash" action={remove}>
          Delete
        </ActionButton>
      )}
    </div>
  );
}

/** Says what resuming would do for a run that is not paused, or returns null if it would do nothing. */
function describeResume(run: Run): string | null {
  if (isResumableFailure(run)) return "Go on from the newest checkpoint, once a script joins";
  if (hasEnded(run) || run.state === "paused") return null;
  if (run.notices.some(({ kind }) => kind === "launches_failed")) return "Try again to start its workers";
  const waitsForLostWorkers = run.state === "waiting" && run.spec.parallel?.fault_tolerance?.on_worker_loss === "wait";
  return waitsForLostWorkers ? "Go on without the workers that were lost" : null;
}
