// Lists every membership snapshot, newest first, each with its cost and a thumbnail of its shard assignment.
import { useMemo, useState } from "preact/hooks";
import { CauseIcon, MarkerLegend } from "../../charts/markers";
import { describeChange } from "../../charts/membership";
import * as format from "../../format";
import type { RunHistory, TimedSnapshot } from "../../live/history";
import { Card } from "../../ui/card";
import { useCosts } from "./use-costs";
import { useSelection } from "./view-params";
import { workerHue } from "./worker-badge";

const PAGE_SIZE = 50;

interface Props {
  runId: string;
  history: RunHistory;
  /** Whether the snapshots' learning rates apply. A script sets its own. */
  showsLr: boolean;
}

export function SnapshotHistory({ runId, history, showsLr }: Props) {
  const { snapshots } = history;
  const [limit, setLimit] = useState(PAGE_SIZE);
  const costs = useCosts(runId, history, limit);
  // The page renders with every batch of steps, and these rows change far less often.
  const rows = useMemo(
    () =>
      snapshots
        .slice(-limit)
        .reverse()
        .map((snapshot) => (
          <SnapshotRow
            key={snapshot.version}
            snapshot={snapshot}
            cost={costs.get(snapshot.version)}
            showsLr={showsLr}
          />
        )),
    [snapshots, costs, limit, showsLr],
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

interface RowProps {
  snapshot: TimedSnapshot;
  /** What the change has cost, in words, if that is known. */
  cost: string | undefined;
  showsLr: boolean;
}

function SnapshotRow({ snapshot, cost, showsLr }: RowProps) {
  const { version, cause, step, time, world_size, shard_assignment, scaled_lr, averaging_factor } = snapshot;
  const [selected, select] = useSelection("snapshot");
  return (
    <li aria-current={selected === version}>
      <CauseIcon cause={cause} killed={snapshot.killed} />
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
      {cost && <small class="cost">{cost}</small>}
    </li>
  );
}
