// Groups a timeline's tasks into one lane for each worker, and adds up how each worker spent its time.
import type { TaskTiming, Timeline } from "../api/run-routes";

/** One worker's row in the timeline. */
export interface Lane {
  workerId: number;
  /** The worker's tasks, oldest first. */
  tasks: TaskTiming[];
  /** The lane spans from its first task's start to its last task's end. Nothing is known about the time outside. */
  startMs: number;
  endMs: number;
  /** The mean compute and transfer times of the lane's tasks. */
  computeMs: number;
  transferMs: number;
  /** The fraction of the lane's span that lies between tasks. */
  idleFraction: number;
}

/** Returns a lane for each worker that has tasks, sorted by worker id. */
export function buildLanes({ tasks }: Pick<Timeline, "tasks">): Lane[] {
  const byWorker = new Map<number, TaskTiming[]>();
  for (const task of tasks.toSorted((a, b) => a.start_ms - b.start_ms)) {
    const workerTasks = byWorker.get(task.worker_id);
    if (workerTasks) workerTasks.push(task);
    else byWorker.set(task.worker_id, [task]);
  }
  return [...byWorker].sort(([a], [b]) => a - b).map(([workerId, workerTasks]) => summarise(workerId, workerTasks));
}

/** Returns every worker that a bottleneck blames, the slowest first. */
export function blamedWorkers(bottleneck: Timeline["bottleneck"] | undefined): number[] {
  if (!bottleneck) return [];
  return [...new Set([bottleneck.worker_id, ...bottleneck.slow_workers])].filter((id) => id !== null);
}

function summarise(workerId: number, tasks: TaskTiming[]): Lane {
  const startMs = tasks[0]?.start_ms ?? 0;
  let endMs = startMs;
  let idleMs = 0;
  let computeMs = 0;
  let transferMs = 0;
  // Tasks may overlap, so idle time is the sum of the gaps, and not the span minus the tasks' durations.
  for (const { start_ms, compute_ms, transfer_ms } of tasks) {
    idleMs += Math.max(0, start_ms - endMs);
    endMs = Math.max(endMs, start_ms + compute_ms + transfer_ms);
    computeMs += compute_ms / tasks.length;
    transferMs += transfer_ms / tasks.length;
  }
  return { workerId, tasks, startMs, endMs, computeMs, transferMs, idleFraction: idleMs / (endMs - startMs || 1) };
}
