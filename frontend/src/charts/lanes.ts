// Sorts a timeline's tasks into a lane for each worker, and adds up where each one's time went.
import type { TaskTiming, Timeline } from "../api/run-routes";

export interface Lane {
  workerId: number;
  /** Oldest first. */
  tasks: TaskTiming[];
  /** From its first task's start to its last one's end. Nothing is known of the time outside. */
  startMs: number;
  endMs: number;
  /** The means over its tasks. */
  computeMs: number;
  transferMs: number;
  /** The share of its time between tasks. */
  waiting: number;
}

export function lanesOf({ tasks }: Pick<Timeline, "tasks">): Lane[] {
  const byWorker = new Map<number, TaskTiming[]>();
  for (const task of tasks.toSorted((a, b) => a.start_ms - b.start_ms)) {
    const own = byWorker.get(task.worker_id);
    if (own) own.push(task);
    else byWorker.set(task.worker_id, [task]);
  }
  return [...byWorker].sort(([a], [b]) => a - b).map(([workerId, own]) => summarise(workerId, own));
}

function summarise(workerId: number, tasks: TaskTiming[]): Lane {
  const startMs = tasks[0]?.start_ms ?? 0;
  let [endMs, idleMs, computeMs, transferMs] = [startMs, 0, 0, 0];
  // Tasks may overlap, so the waiting is the gaps, and not what their sum leaves over.
  for (const { start_ms, compute_ms, transfer_ms } of tasks) {
    idleMs += Math.max(0, start_ms - endMs);
    endMs = Math.max(endMs, start_ms + compute_ms + transfer_ms);
    computeMs += compute_ms / tasks.length;
    transferMs += transfer_ms / tasks.length;
  }
  return { workerId, tasks, startMs, endMs, computeMs, transferMs, waiting: idleMs / (endMs - startMs || 1) };
}
