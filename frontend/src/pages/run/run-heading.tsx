// Shows a run's name, its owner, its state and the reason for it, its warnings, and the buttons that control it.
import { useState } from "preact/hooks";
import { isExternal } from "../../api/external-runs";
import type { Run } from "../../api/types";
import * as format from "../../format";
import { cloneLink, compareLink, QUEUE_LINK } from "../../route";
import { ServerText } from "../../ui/server-text";
import { StateBadge, TONES } from "../../ui/state-badge";
import { Tags } from "../../ui/tags";
import { useCanChange, useCanCreate, useIsShared } from "../../ui/use-permissions";
import { ForkOrigin } from "./fork-origin";
import { RenameButton } from "./rename-dialog";
import { RunButtons } from "./run-buttons";

export function RunHeading({ run, refresh }: { run: Run; refresh: () => Promise<void> }) {
  const [checkpointStep, setCheckpointStep] = useState<number>();
  const isShared = useIsShared();
  const canCreate = useCanCreate();
  const canChange = useCanChange(run);
  const [summary, ...traceback] = (run.reason ?? "").split("\n");
  return (
    <>
      <div class="run-heading">
        <div>
          <div class="run-title">
            <h1>{run.name || run.id}</h1>
            <span role="status" aria-label="State">
              <StateBadge state={run.state} />
            </span>
            {canChange && <RenameButton run={run} refresh={refresh} />}
          </div>
          <div class="labels">
            {run.name && <code>{run.id}</code>}
            <span>Started {format.dateTime(run.created_at)}</span>
            <span>Owned by {run.owner}</span>
            {run.forked_from && <ForkOrigin run={run} point={run.forked_from} />}
            {run.stopped_by !== null && <span>Stopped by {run.stopped_by}</span>}
            {run.priority !== 0 && <span>Priority {run.priority}</span>}
            <Tags tags={run.tags} />
            {!isShared && <a href={compareLink([run.id])}>Compare</a>}
            {canCreate && !isExternal(run) && (
              <a href={cloneLink(run.id)} title="Start a new run at step 0 from this spec, with changes">
                Clone
              </a>
            )}
            <span role="status">
              {checkpointStep !== undefined && `Checkpoint saved at step ${format.count(checkpointStep)}`}
            </span>
          </div>
        </div>
        <RunButtons run={run} refresh={refresh} onCheckpoint={setCheckpointStep} />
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
      {run.notices.map(({ kind, message }, index) => (
        <p key={index} class="notice" data-tone="warn" data-kind={kind}>
          <strong>warning</strong> <ServerText text={message} />
        </p>
      ))}
    </>
  );
}
