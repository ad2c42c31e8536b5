// Which worker owns which shards.
import type { Snapshot } from "../../api/types";
import * as format from "../../format";
import { workerHue, WorkerMark } from "./worker-mark";

/** With more shards than this, their numbers no longer fit. */
const MOST_NUMBERED = 32;

export function ShardMap({ snapshot }: { snapshot: Snapshot | undefined }) {
  const assignments = snapshot?.shard_assignment ?? [];
  const owners = assignments.filter(({ start, end }) => end > start);
  const spares = assignments.filter(({ start, end }) => end <= start);
  const shards = owners.at(-1)?.end;
  if (shards === undefined) return <p class="shard-map vacant">No worker holds any shards</p>;
  // Only load balancing keeps a member idle while another holds several shards.
  const why = owners.length < shards ? "with no shard until that would shorten the step" : "with no shard to own";
  return (
    <div class="shard-map">
      <ol aria-label="Shards by worker">
        {owners.map(({ worker_id, start, end }) => {
          const description = `Worker ${worker_id}: ${end - start === 1 ? "shard" : "shards"} ${format.shardRange({ start, end })}`;
          const place = { left: `${(start / shards) * 100}%`, width: `${((end - start) / shards) * 100}%` };
          const cells =
            shards <= MOST_NUMBERED
              ? Array.from({ length: end - start }, (_, index) => `${start + index}`)
              : [format.shardRange({ start, end })];
          return (
            <li
              key={worker_id}
              class="worker-hue"
              style={{ ...place, ...workerHue(worker_id) }}
              aria-label={description}
              title={description}
            >
              <div class="cells">
                {cells.map((cell) => (
                  <span key={cell}>{cell}</span>
                ))}
              </div>
              <WorkerMark id={worker_id} />
            </li>
          );
        })}
      </ol>
      {spares.length > 0 && (
        <p class="spares">
          {format.plural(spares.length, "spare")}, {why}:
          {spares.map(({ worker_id }) => (
            <WorkerMark key={worker_id} id={worker_id} />
          ))}
        </p>
      )}
    </div>
  );
}
