// Lists the checkpoints that a run has kept.
import { useCallback } from "preact/hooks";
import { listCheckpoints } from "../../api/run-routes";
import type { Run } from "../../api/types";
import * as format from "../../format";
import { Card } from "../../ui/card";
import { usePolled } from "../../ui/use-polled";

export function CheckpointsCard({ run: { id, bytes, state }, version }: { run: Run; version: string }) {
  const load = useCallback(
    () => listCheckpoints(id),
    // eslint-disable-next-line hooks/exhaustive-deps -- Checkpoints come and go when one of these changes.
    [id, bytes, state, version],
  );
  const { value: checkpoints, failed } = usePolled(load, null);
  return (
    <Card title="Checkpoints">
      {checkpoints?.length ? (
        <dl class="detail-list">
          {checkpoints.toReversed().map((checkpoint, index) => (
            <div key={index}>
              <dt>Step {format.count(checkpoint.step)}</dt>
              <dd>{format.bytes(checkpoint.bytes)}</dd>
            </div>
          ))}
        </dl>
      ) : (
        <p class="muted">{checkpoints ? "None is kept." : failed ? "They could not be loaded." : "Loading…"}</p>
      )}
    </Card>
  );
}
