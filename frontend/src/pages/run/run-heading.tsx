// Shows a run's name, its owner, its state and the reason for it, its warnings, and the buttons that control it.
import { useState } from "preact/hooks";
import { isExternal, isResumableFailure } from "../../api/external-runs";
import { hasEnded } from "../../api/final-states";
import * as api from "../../api/routes";
import { changeRun, expectRun } from "../../api/run-identity";
import { makeCheckpoint } from "../../api/run-routes";
import { RunStarter } from "../../api/run-starter";
import type { Run } from "../../api/types";
import * as format from "../../format";
import { allowedPriority } from "../../permissions";
import { cloneLink, compareLink, QUEUE_LINK, runLink } from "../../route";
import { ActionButton } from "../../ui/action-button";
import { type ConfirmRequest, useConfirm } from "../../ui/confirm";
import { PriorityControl } from "../../ui/priority-control";
import { runConfirmItem } from "../../ui/run-confirm-item";
import { ServerText } from "../../ui/server-text";
import { StateBadge, TONES } from "../../ui/state-badge";
import { Tags } from "../../ui/tags";
import { useCanChange, useCanCreate, useIsShared, usePermissions } from "../../ui/use-permissions";
import { useUnmountSignal } from "../../ui/use-unmount-signal";
import { ShareButton } from "./share-dialog";

function stopConfirmation(run: Run): ConfirmRequest {
  return {
    title: `Stop ${run.name || run.id}?`,
    subjects: [runConfirmItem(run)],
    message: "A stopped run cannot be resumed. Its history and its model are kept.",
    action: "Stop the run",
  };
}

export function RunHeading({ run, refresh }: { run: Run; refresh: () => Promise<void> }) {
  const confirm = useConfirm();
  const unmounted = useUnmountSignal();
  const permissions = usePermissions();
  const [starter] = useState(() => new RunStarter());
  const [checkpointStep, setCheckpointStep] = useState<number>();
  const control = (action: "pause" | "resume" | "stop") => api.controlRun(run, action).then(refresh);
  async function stop() {
    if (await confirm(stopConfirmation(run))) await control("stop");
  }
  const checkpoint = async () => setCheckpointStep((await makeCheckpoint(run)).step);
  const setPriority = (priority: number) => changeRun(run, () => api.setPriority(run.id, priority)).then(refresh);
  async function runAgain() {
    const { spec } = expectRun(run, await api.getExactRun(run.id));
    const again = { ...spec, id: undefined, priority: allowedPriority(permissions, spec.priority ?? 0) };
    const started = await starter.start(again);
    if (!unmounted.aborted) location.hash = runLink(started.id);
  }
  const isShared = useIsShared();
  const canCreate = useCanCreate();
  const canChange = useCanChange(run);
  const [summary, ...traceback] = (run.reason ?? "").split("\n");
  const paused = run.state === "paused";
  return (
    <>
      <div class="run-heading">
        <div>
          <div class="run-title">
            <h1>{run.name || run.id}</h1>
            <span role="status" aria-label="State">
              <StateBadge state={run.state} />
            </span>
          </div>
          <div class="labels">
            {run.name && <code>{run.id}</code>}
            <span>Started {format.dateTime(run.created_at)}</span>
            <span>Owned by {run.owner}</span>
            {run.stopped_by !== null && <span>Stopped by {run.stopped_by}</span>}
            {run.priority !== 0 && <span>Priority {run.priority}</span>}
            <Tags tags={run.tags} />
            {!isShared && <a href={compareLink([run.id])}>Compare</a>}
            {canCreate && !isExternal(run) && (
              <a href={cloneLink(run.id)} title="Start a new run from this spec, with changes">
                Clone
              </a>
            )}
            <span role="status">
              {checkpointStep !== undefined && `Checkpoint saved at step ${format.count(checkpointStep)}`}
            </span>
          </div>
        </div>
        <div class="buttons">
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
          {canChange && isResumableFailure(run) && (
            <ActionButton
              class="primary"
              icon="play"
              action={() => control("resume")}
              title="Go on from the newest checkpoint, once a script joins"
            >
              Resume
            </ActionButton>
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
        </div>
      </div>
      {run.stalled && (
        <p class="notice" data-tone="bad" role="alert">
          <strong>stalled</strong> This run has waited for a long time, or has given up starting its workers.{" "}
          {!isShared && <a href={QUEUE_LINK}>See the queue</a>}
        </p>
      )}
      {run.reason && (
        <p class="notice" data-tone={TONES[run.state]}>
          <strong>{run.state}</strong> <ServerText text={summary} />
          {traceback.length > 0 && <samp>{traceback.join("\n")}</samp>}
        </p>
      )}
      {run.warnings.map((warning, index) => (
        <p key={index} class="notice" data-tone="warn">
          <strong>warning</strong> <ServerText text={warning} />
        </p>
      ))}
    </>
  );
}
