// Membership changes, put into words and grouped for a chart.
import type { Cause, Snapshot } from "../api/types";

export function describeChange({ cause, worker_id, killed }: Snapshot & { killed?: boolean }): string {
  const worker = `Worker ${worker_id ?? "?"}`;
  const words: Record<Cause, string> = {
    join: `${worker} joined`,
    leave: `${worker} ${killed ? "was killed" : "left"}`,
    failure: `${worker} failed`,
    restart: "Server restarted",
    rebalance: "Shards rebalanced",
  };
  return words[cause];
}

export interface Marker {
  /** The first of the changes that it stands for. */
  first: Snapshot;
  changes: number;
  /** How many markers of other causes are at its place already. */
  level: number;
}

/** Changes of one cause that lie within `reach` steps share a marker, which bounds the number of markers. */
export function groupChanges(snapshots: readonly Snapshot[], reach: number): Marker[] {
  const markers: Marker[] = [];
  let place: Marker[] = [];
  // A rewind can put a later snapshot at an earlier step.
  for (const snapshot of snapshots.toSorted((a, b) => a.step - b.step)) {
    if (snapshot.step - (place[0]?.first.step ?? -Infinity) > reach) place = [];
    const alike = place.find(({ first }) => first.cause === snapshot.cause);
    if (alike) {
      alike.changes++;
    } else {
      const marker = { first: snapshot, changes: 1, level: place.length };
      place.push(marker);
      markers.push(marker);
    }
  }
  return markers;
}
