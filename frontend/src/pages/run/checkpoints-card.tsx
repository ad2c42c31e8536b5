// Lists the checkpoints that a run has kept, each with the buttons that download it and continue from it.
import { useCallback, useState } from "preact/hooks";
import { downloadCheckpoint, listCheckpoints } from "../../api/run-routes";
import type { Run } from "../../api/types";
import * as format from "../../format";
import { ActionButton } from "../../ui/action-button";
import { Card } from "../../ui/card";
import { Icon } from "../../ui/icon";
import { useCanCreate } from "../../ui/use-permissions";
import { usePolled } from "../../ui/use-polled";
import { ForkDialog } from "./fork-dialog";

export function CheckpointsCard({ run, version }: { run: Run; version: string }) {
  const { id, bytes, state } = run;
  const canCreate = useCanCreate();
  // The dialog belongs to the card, so that it stays open if a live run prunes its checkpoint.
  const [forkStep, setForkStep] = useState<number>();
  const load = useCallback(
    () => listCheckpoints(id),
    // eslint-disable-next-line hooks/exhaustive-deps -- Checkpoints come and go when one of these changes.
    [id, bytes, state, version],
  );
  const { value: checkpoints, failed } = usePolled(load, null);
  return (
    <Card title="Checkpoints">
      {checkpoints?.length ? (
        <ul class="checkpoints">
          {checkpoints.toReversed().map(({ step, bytes: size }) => (
            <li key={step}>
              <span>
                Step {format.count(step)} <small class="muted">{format.bytes(size)}</small>
              </span>
              <div class="buttons">
                <ActionButton
                  class="small"
                  icon="download"
                  label={`Download the checkpoint of step ${format.count(step)}`}
                  action={() => downloadCheckpoint(run, step)}
                >
                  Download
                </ActionButton>
                {canCreate && step > 0 && (
                  <button
                    class="small"
                    aria-haspopup="dialog"
                    aria-label={`Continue from step ${format.count(step)}`}
                    onClick={() => setForkStep(step)}
                  >
                    <Icon name="play" />
                    Continue
                  </button>
                )}
              </div>
            </li>
          ))}
        </ul>
      ) : (
        <p class="muted">{checkpoints ? "None is kept." : failed ? "They could not be loaded." : "Loading…"}</p>
      )}
      {forkStep !== undefined && <ForkDialog run={run} step={forkStep} onClose={() => setForkStep(undefined)} />}
    </Card>
  );
}
