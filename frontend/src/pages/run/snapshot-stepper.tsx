// Shows the shard map at any snapshot, with the controls that step through the snapshots.
import { describeChange } from "../../charts/membership";
import * as format from "../../format";
import type { TimedSnapshot } from "../../live/history";
import { ShardMap } from "./shard-map";
import { useSelection } from "./view-params";

export function SnapshotStepper({ snapshots, ended }: { snapshots: readonly TimedSnapshot[]; ended: boolean }) {
  const [selected, select] = useSelection("snapshot");
  // An ended run's last group may be empty, so the default is the last group that had workers.
  const defaultIndex = ended ? snapshots.findLastIndex(({ world_size }) => world_size > 0) : snapshots.length - 1;
  const found = snapshots.findIndex(({ version }) => version === selected);
  const index = found < 0 ? defaultIndex : found;
  const shown = snapshots[index];
  function goTo(to: number) {
    const snapshot = snapshots[to];
    if (snapshot) select(to === defaultIndex ? null : snapshot.version);
  }
  return (
    <>
      <ShardMap snapshot={shown} />
      {shown && snapshots.length > 1 && (
        <div class="stepper" role="group" aria-label="Step through the snapshots">
          <div class="control-group">
            <button class="small" aria-label="Previous snapshot" onClick={() => goTo(index - 1)}>
              ‹
            </button>
            <button class="small" aria-label="Next snapshot" onClick={() => goTo(index + 1)}>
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
            onInput={(event) => goTo(event.currentTarget.valueAsNumber)}
          />
          <p class="muted">
            v{shown.version} · {describeChange(shown)} at step {format.count(shown.step)}
          </p>
          {index !== defaultIndex && (
            <button class="small" onClick={() => select(null)}>
              Back to the latest
            </button>
          )}
        </div>
      )}
    </>
  );
}
