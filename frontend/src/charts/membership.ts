// Describes membership changes in words, and groups them into markers for a chart.
import type { Cause, Snapshot } from "../api/types";

export function describeChange({ cause, worker_id, killed }: Snapshot & { killed?: boolean }): string {
  const worker = `Worker ${worker_id ?? "?"}`;
  const descriptions: Record<Cause, string> = {
    join: `${worker} joined`,
    leave: `${worker} ${killed ? "was killed" : "left"}`,
    failure: `${worker} failed`,
    restart: "Server restarted",
    rebalance: "Shards rebalanced",
  };
  return descriptions[cause];
}

export interface Marker {
  /** The first of the changes that this marker represents. */
  first: Snapshot;
  changes: number;
  /** How many markers of other causes are already stacked at this position. */
  level: number;
}

/**
 * Merges changes of one cause that lie within `maxDistance` steps into one marker, which bounds the number of markers.
 */
export function groupChanges(snapshots: readonly Snapshot[], maxDistance: number): Marker[] {
  const markers: Marker[] = [];
  let stack: Marker[] = [];
  // A rewind can put a later snapshot at an earlier step.
  for (const snapshot of snapshots.toSorted((a, b) => a.step - b.step)) {
    if (snapshot.step - (stack[0]?.first.step ?? -Infinity) > maxDistance) stack = [];
    const sameCause = stack.find(({ first }) => first.cause === snapshot.cause);
    if (sameCause) {
      sameCause.changes++;
    } else {
      const marker = { first: snapshot, changes: 1, level: stack.length };
      stack.push(marker);
      markers.push(marker);
    }
  }
  return markers;
}
