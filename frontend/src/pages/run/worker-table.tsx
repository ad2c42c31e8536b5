// A row for each worker, with the buttons that end it.
import { useState } from "preact/hooks";
import * as api from "../../api/routes";
import { hasEnded } from "../../api/states";
import type { Snapshot, Worker } from "../../api/types";
import * as format from "../../format";
import { ActionButton } from "../../ui/action-button";
import { StateBadge } from "../../ui/state-badge";
import { WorkerMark } from "./worker-mark";

/** How many ended workers are shown unasked. */
const RECENTLY_ENDED = 4;

interface Props {
  runId: string;
  workers: readonly Worker[];
  snapshot: Snapshot | undefined;
}

export function WorkerTable({ runId, workers, snapshot }: Props) {
  const [showAll, setShowAll] = useState(false);
  if (workers.length === 0) return null;
  const ended = workers.filter(hasEnded).sort((a, b) => Date.parse(b.ended_at ?? "") - Date.parse(a.ended_at ?? ""));
  const folded = ended.length - RECENTLY_ENDED;
  const shown = [
    ...workers.filter((worker) => !hasEnded(worker)),
    ...(showAll ? ended : ended.slice(0, RECENTLY_ENDED)),
  ];
  // The snapshot, unlike a worker's own record, follows every change that another worker causes.
  const shards = new Map(snapshot?.shard_assignment.map((range) => [range.worker_id, format.shardRange(range)]));
  return (
    <>
      <table class="workers" aria-label="Workers">
        <thead>
          <tr>
            <th>Worker</th>
            <th>State</th>
            <th>Runs as</th>
            <th>Shards</th>
            <th class="number" title="The version of the weights that it has cached">
              Version
            </th>
            <th class="number">Samples</th>
            <th class="number">Compute</th>
            <th class="number">Traffic</th>
            <th>
              <span class="unseen">Actions</span>
            </th>
          </tr>
        </thead>
        <tbody>
          {shown.map((worker) => (
            <Row
              key={worker.id}
              runId={runId}
              worker={worker}
              shards={hasEnded(worker) ? undefined : shards.get(worker.id)}
            />
          ))}
        </tbody>
      </table>
      {folded > 0 && (
        <button class="quiet centred" onClick={() => setShowAll(!showAll)}>
          {showAll ? "Show fewer" : `Show ${format.plural(folded, "more ended worker")}`}
        </button>
      )}
    </>
  );
}

function Row({ runId, worker, shards = "–" }: { runId: string; worker: Worker; shards?: string }) {
  const { id, state, reason, stats } = worker;
  return (
    <>
      {" "}
      <tr data-ended={hasEnded(worker)}>
        <th scope="row">
          <WorkerMark id={id} />
        </th>
        <td>
          <StateBadge state={state} />
        </td>
        <td class="place" data-label="Runs as">
          {worker.provider} {worker.pid !== null && <span class="soft">pid {worker.pid}</span>}
          {worker.host && <small title={worker.host}>{worker.host}</small>}
        </td>
        <td data-label="Shards">{shards}</td>
        <td class="number" data-label="Version">
          {format.count(worker.parameter_version)}
        </td>
        <td class="number" data-label="Samples">
          {format.count(stats.samples_processed)}
          <small>{format.compact(stats.gradient_computations)} passes</small>
        </td>
        <td class="number" data-label="Compute">
          {format.duration(stats.compute_time_ms / 1000)}
          <small>{format.compact(stats.communication_rounds)} rounds</small>
        </td>
        <td class="number" data-label="Traffic">
          {format.bytes(stats.bytes_sent)} out
          <small>{format.bytes(stats.bytes_received)} in</small>
        </td>
        <td class="actions">
          {!hasEnded(worker) && state !== "leaving" && (
            <ActionButton
              class="small"
              label={`Remove worker ${id}`}
              title="Let it finish its work, then end it"
              action={() => api.removeWorker(runId, id, { force: false })}
            >
              Remove
            </ActionButton>
          )}
          {!hasEnded(worker) && (
            <ActionButton
              class="small quiet risky"
              label={`Kill worker ${id}`}
              title="End it at once. Others recompute its shards"
              action={() => api.removeWorker(runId, id, { force: true })}
            >
              Kill
            </ActionButton>
          )}
        </td>
      </tr>
      {reason && (
        <tr class="reason">
          <td />
          <td colSpan={8}>
            <small>{reason}</small>
          </td>
        </tr>
      )}
    </>
  );
}
