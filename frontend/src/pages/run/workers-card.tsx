// Shows a run's shards, its workers, and the controls that resize the group.
import { useMemo, useState } from "preact/hooks";
import { hasEnded } from "../../api/final-states";
import type { Run } from "../../api/types";
import type { RunHistory } from "../../live/history";
import { Card } from "../../ui/card";
import { useCanChange } from "../../ui/use-permissions";
import { AddWorker, DeviceWarning } from "./add-worker";
import { SnapshotStepper } from "./snapshot-stepper";
import { WorkerCount } from "./worker-count";
import { WorkerTable } from "./worker-table";

export function WorkersCard({ run, history: { snapshots, workers } }: { run: Run; history: RunHistory }) {
  const { id, created_at, owner } = run;
  const [device, setDevice] = useState(run.spec.workers?.device ?? "cpu");
  const ended = hasEnded(run);
  const canResize = useCanChange(run) && !ended;
  const targetCount = workers.filter(({ state }) => state === "pending" || state === "active").length;
  const controls = canResize && (
    <div class="buttons">
      <WorkerCount run={run} current={targetCount} />
      <AddWorker run={run} workers={workers} device={device} onDevice={setDevice} />
    </div>
  );
  // The page renders with every batch of steps, and up to 64 workers' rows change less often.
  const stepper = useMemo(() => <SnapshotStepper snapshots={snapshots} ended={ended} />, [snapshots, ended]);
  const table = useMemo(
    () => <WorkerTable run={{ id, created_at, owner }} workers={workers} snapshot={snapshots.at(-1)} />,
    [id, created_at, owner, workers, snapshots],
  );
  return (
    <Card title="Workers and shards" class="group" aside={controls}>
      {canResize && <DeviceWarning run={run} workers={workers} device={device} />}
      {stepper}
      {table}
    </Card>
  );
}
