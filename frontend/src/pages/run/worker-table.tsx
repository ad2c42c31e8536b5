// Shows a row for each worker, with the buttons that end it.
import { hasEnded } from "../../api/final-states";
import * as api from "../../api/routes";
import type { RunIdentity } from "../../api/run-identity";
import type { Snapshot, Worker } from "../../api/types";
import * as format from "../../format";
import type { Owned } from "../../permissions";
import { ActionButton } from "../../ui/action-button";
import { useCanChange } from "../../ui/use-permissions";
import { MainTag } from "./main-tag";
import { type MemberColumn, MemberTable } from "./member-table";
import { describeTransfer } from "./state-transfer";
import { WorkerLink } from "./worker-link";

const STATS_COLUMNS: MemberColumn<Worker>[] = [
  {
    label: "Version",
    title: "The version of the weights that it has cached",
    class: "number",
    cell: (worker) => format.count(worker.parameter_version),
  },
  {
    label: "Samples",
    class: "number",
    cell: ({ stats }) => (
      <>
        {format.count(stats.samples_processed)}
        <small>{format.compact(stats.gradient_computations)} passes</small>
      </>
    ),
  },
  {
    label: "Compute",
    class: "number",
    cell: ({ stats }) => (
      <>
        {format.duration(stats.compute_time_ms / 1000)}
        <small>{format.compact(stats.communication_rounds)} rounds</small>
      </>
    ),
  },
];

interface Props {
  run: RunIdentity & Owned;
  workers: readonly Worker[];
  snapshot: Snapshot | undefined;
}

export function WorkerTable({ run, workers, snapshot }: Props) {
  const canChange = useCanChange(run);
  // The shards come from the snapshot, because a worker's own record misses changes that other workers cause.
  const ranges = new Map(snapshot?.shard_assignment.map((range) => [range.worker_id, format.shardRange(range)]));
  const shards = (worker: Worker) => (hasEnded(worker) ? undefined : ranges.get(worker.id)) ?? "–";
  return (
    <MemberTable
      label="Workers"
      noun="worker"
      members={workers}
      name={({ id }) => <WorkerLink id={id} />}
      tag={(worker) => <MainTag worker={worker} />}
      note={describeTransfer}
      columns={[{ label: "Shards", cell: shards }, ...STATS_COLUMNS]}
      actions={({ id, state }) =>
        canChange && (
          <>
            {state !== "leaving" && (
              <ActionButton
                class="small"
                label={`Drain worker ${id}`}
                title={`Let worker ${id} finish its work, then end it`}
                action={() => api.removeWorker(run, id, { force: false })}
              >
                Drain
              </ActionButton>
            )}
            <ActionButton
              class="small quiet destructive"
              label={`Kill worker ${id}`}
              title={`End worker ${id} at once. Others recompute its shards`}
              action={() => api.removeWorker(run, id, { force: true })}
            >
              Kill
            </ActionButton>
          </>
        )
      }
    />
  );
}
