// Lists every membership snapshot, newest first, each with a thumbnail of its shard assignment.
import { useMemo, useState } from "preact/hooks";
import { CauseIcon, MarkerLegend } from "../../charts/markers";
import { describeChange } from "../../charts/membership";
import * as format from "../../format";
import type { TimedSnapshot } from "../../live/history";
import { Card } from "../../ui/card";
import { useSelection } from "./view-params";
import { workerHue } from "./worker-badge";

const PAGE_SIZE = 50;

interface Props {
  snapshots: readonly TimedSnapshot[];
  /** Whether the snapshots' learning rates apply. A script sets its own. */
  showsLr: boolean;
}

export function SnapshotHistory({ snapshots, showsLr }: Props) {
  const [limit, setLimit] = useState(PAGE_SIZE);
  // The page renders with every batch of steps, and these rows change far less often.
  const rows = useMemo(
    () =>
      snapshots
        .slice(-limit)
        .reverse()
        .map((snapshot) => <SnapshotRow key={snapshot.version} snapshot={snapshot} showsLr={showsLr} />),
    [snapshots, limit, showsLr],
  );
  return (
    <Card title="Snapshots" class="snapshots" aside={<MarkerLegend />}>
      <div class="scroller" tabIndex={0} role="group" aria-label="Snapshot history">
        {rows.length === 0 ? (
          <p class="muted">Each join, leave, failure or rebalance will add one.</p>
        ) : (
          <ol>{rows}</ol>
        )}
        {snapshots.length > limit && (
          <button class="quiet centred" onClick={() => setLimit(limit + PAGE_SIZE)}>
            Show older
          </button>
        )}
      </div>
    </Card>
  );
}

function SnapshotRow({ snapshot, showsLr }: { snapshot: TimedSnapshot; showsLr: boolean }) {
  const { version, cause, step, time, world_size, shard_assignment, scaled_lr, averaging_factor } = snapshot;
  const [selected, select] = useSelection("snapshot");
  return (
    <li aria-current={selected === version}>
      <CauseIcon cause={cause} />
      <div>
        <button title="Show its shards" onClick={() => select(selected === version ? null : version)}>
          {describeChange(snapshot)}
        </button>
        <small>
          v{version} · step {format.count(step)} ·{" "}
          <time dateTime={time} title={format.dateTime(time)}>
            {format.clock(time)}
          </time>
        </small>
      </div>
      <div class="outcome" title={showsLr ? `Averaging factor ${format.decimal(averaging_factor)}` : undefined}>
        <div class="shard-thumbnail">
          {shard_assignment
            .filter(({ start, end }) => end > start)
            .map(({ worker_id, start, end }) => (
              <span
                key={worker_id}
                class="worker-hue"
                style={{ ...workerHue(worker_id), flexGrow: end - start }}
                title={`Worker ${worker_id}: ${format.shardRange({ start, end })}`}
              />
            ))}
        </div>
        <small>
          {format.plural(world_size, "worker")}
          {showsLr && ` · lr ${Number(scaled_lr.toPrecision(3))}`}
        </small>
      </div>
    </li>
  );
}
