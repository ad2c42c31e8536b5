// The map of shards at any snapshot, with the controls that step through them.
import { describeChange } from "../../charts/membership";
import * as format from "../../format";
import type { TimedSnapshot } from "../../live/history";
import { ShardMap } from "./shard-map";
import { usePicked } from "./view";

export function SnapshotStepper({ snapshots, ended }: { snapshots: readonly TimedSnapshot[]; ended: boolean }) {
  const [picked, pick] = usePicked("snapshot");
  // An ended run's last group may be empty, which says less than the one that finished it.
  const usual = ended ? snapshots.findLastIndex(({ world_size }) => world_size > 0) : snapshots.length - 1;
  const found = snapshots.findIndex(({ version }) => version === picked);
  const index = found < 0 ? usual : found;
  const shown = snapshots[index];
  const go = (to: number) => snapshots[to] && pick(to === usual ? null : snapshots[to].version);
  return (
    <>
      <ShardMap snapshot={shown} />
      {shown && snapshots.length > 1 && (
        <div class="stepper" role="group" aria-label="Step through the snapshots">
          <div class="joined">
            <button class="small" aria-label="Previous snapshot" onClick={() => go(index - 1)}>
              ‹
            </button>
            <button class="small" aria-label="Next snapshot" onClick={() => go(index + 1)}>
              ›
            </button>
          </div>
          <input
            type="range"
            aria-label="Snapshot"
            aria-valuetext={`Version ${shown.version}: ${describeChange(shown)}`}
            min={0}
            max={snapshots.length - 1}
            value={index}
            onInput={(event) => go(event.currentTarget.valueAsNumber)}
          />
          <p class="soft">
            v{shown.version} · {describeChange(shown)} at step {format.count(shown.step)}
          </p>
          {index !== usual && (
            <button class="small" onClick={() => pick(null)}>
              Back to the latest
            </button>
          )}
        </div>
      )}
    </>
  );
}
