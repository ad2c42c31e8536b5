// Describes membership changes in words, and groups them, the rewinds and a fork's start into markers for a chart.
import type { Rewind } from "../api/run-routes";
import type { Cause, ForkPoint, Snapshot } from "../api/types";
import * as format from "../format";
import type { TimedSnapshot } from "../live/history";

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

/** Something that happened to a run, at its place on the axis of steps. */
export interface ChartEvent {
  cause: Cause | "rewind" | "fork";
  /** Whether a worker that left was killed, and not drained. */
  killed?: boolean;
  step: number;
  description: string;
}

/** Lists the changes and the rewinds. A change at a step that was voided moves to the step that the run went back to. */
export function chartEvents(snapshots: readonly TimedSnapshot[], rewinds: readonly Rewind[]): ChartEvent[] {
  const changes = snapshots.map((snapshot): ChartEvent => {
    const later = rewinds.filter(({ time }) => time >= snapshot.time);
    const step = Math.min(snapshot.step, ...later.map((rewind) => rewind.step));
    const place = step < snapshot.step ? "before the run went back to" : "at";
    const description = `${describeChange(snapshot)} ${place} step ${format.count(step)}`;
    return { cause: snapshot.cause, killed: snapshot.killed, step, description };
  });
  const returns = rewinds.map(({ step, reason }, index): ChartEvent => {
    const description = `The run went back to step ${format.count(step)}: ${reason}`;
    return { cause: "rewind", step: Math.min(...rewinds.slice(index).map((later) => later.step)), description };
  });
  return [...changes, ...returns];
}

export function forkEvent({ run, step }: Pick<ForkPoint, "run" | "step">): ChartEvent {
  return { cause: "fork", step, description: `Continued from ${run} at step ${format.count(step)}` };
}

export interface Marker {
  /** The first of the events that this marker represents. */
  first: ChartEvent;
  changes: number;
  /** How many markers of other kinds are already stacked at this position. */
  level: number;
}

/** Merges events of one kind that lie within `maxDistance` steps into one marker, which bounds the number of markers. */
export function groupChanges(events: readonly ChartEvent[], maxDistance: number): Marker[] {
  const markers: Marker[] = [];
  let stack: Marker[] = [];
  for (const event of events.toSorted((a, b) => a.step - b.step)) {
    if (event.step - (stack[0]?.first.step ?? -Infinity) > maxDistance) stack = [];
    const sameKind = stack.find(({ first }) => first.cause === event.cause && first.killed === event.killed);
    if (sameKind) {
      sameKind.changes++;
    } else {
      const marker = { first: event, changes: 1, level: stack.length };
      stack.push(marker);
      markers.push(marker);
    }
  }
  return markers;
}
