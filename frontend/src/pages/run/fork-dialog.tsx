// Offers the ways to continue a run from a checkpoint: a form, or the line that makes a script do it.
import { useLayoutEffect, useRef } from "preact/hooks";
import { isExternal, isScriptStartedByServer } from "../../api/external-runs";
import type { Run } from "../../api/types";
import * as format from "../../format";
import { CopyableText } from "../../ui/copyable-text";
import { ForkForm } from "./fork-form";

interface Props {
  run: Run;
  step: number;
  onClose: () => void;
}

export function ForkDialog({ run, step, onClose }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const close = () => dialog.current?.close();
  const hasForm = !isExternal(run) || isScriptStartedByServer(run);
  return (
    <dialog ref={dialog} class="card fork" aria-label="Continue from a checkpoint" onClose={onClose}>
      <h2>
        Continue {run.name || run.id} from step {format.count(step)}
      </h2>
      <p>A new run goes on with this checkpoint’s weights, optimizer state and history. This run does not change.</p>
      {isExternal(run) && <ScriptLine runId={run.id} step={step} />}
      {isExternal(run) && hasForm && <p>Or have the server start the script, as it did for this run:</p>}
      {hasForm ? (
        <ForkForm run={run} step={step} onCancel={close} />
      ) : (
        <div class="buttons">
          <button onClick={close}>Close</button>
        </div>
      )}
    </dialog>
  );
}

function ScriptLine({ runId, step }: { runId: string; step: number }) {
  return (
    <div>
      <CopyableText text={`fork=(${JSON.stringify(runId)}, ${step})`} label="Copy the argument" />
      <p>
        Add this to the script’s <code>shoal.join</code>, <code>shoal.fit</code> or trainer, with a new name for the run
        and enough epochs. Then start it with <code>SHOAL_URL</code> set to this server.
      </p>
    </div>
  );
}
