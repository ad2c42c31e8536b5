// Shows which worker owns which shards.
import type { Snapshot } from "../../api/types";
import * as format from "../../format";
import { WorkerBadge, workerHue } from "./worker-badge";

/** With more shards than this, their numbers no longer fit. */
const MAX_LABELLED_CELLS = 32;

export function ShardMap({ snapshot }: { snapshot: Snapshot | undefined }) {
  const assignments = snapshot?.shard_assignment ?? [];
  const owners = assignments.filter(({ start, end }) => end > start);
  const spares = assignments.filter(({ start, end }) => end <= start);
  const shards = owners.at(-1)?.end;
  if (shards === undefined) return <p class="shard-map empty">No worker holds any shards</p>;
  // Only load balancing keeps a member idle while another holds several shards.
  const spareReason =
    owners.length < shards ? "with no shard until that would shorten the step" : "with no shard to own";
  return (
    <div class="shard-map">
      <ol aria-label="Shards by worker">
        {owners.map(({ worker_id, start, end }) => {
          const description = `Worker ${worker_id}: ${end - start === 1 ? "shard" : "shards"} ${format.shardRange({ start, end })}`;
          const position = { left: `${(start / shards) * 100}%`, width: `${((end - start) / shards) * 100}%` };
          const cells =
            shards <= MAX_LABELLED_CELLS
              ? Array.from({ length: end - start }, (_, index) => `${start + index}`)
              : [format.shardRange({ start, end })];
          return (
            <li
              key={worker_id}
              class="worker-hue"
              style={{ ...position, ...workerHue(worker_id) }}
              aria-label={description}
              title={description}
            >
              <div class="cells">
                {cells.map((cell) => (
                  <span key={cell}>{cell}</span>
                ))}
              </div>
              <WorkerBadge id={worker_id} />
            </li>
          );
        })}
      </ol>
      {spares.length > 0 && (
        <p class="spares">
          {format.plural(spares.length, "spare")}, {spareReason}:
          {spares.map(({ worker_id }) => (
            <WorkerBadge key={worker_id} id={worker_id} />
          ))}
        </p>
      )}
    </div>
  );
}
