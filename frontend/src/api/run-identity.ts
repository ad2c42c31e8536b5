// Distinguishes a run from a later one with the same id. An id can be reused once its run has been deleted.
import { ApiError, requestJson } from "./transport";
import type { Run } from "./types";

/** The fields that identify a run even when its id is reused. */
export type RunIdentity = Pick<Run, "id" | "created_at">;

export const runPath = (id: string) => `/runs/${encodeURIComponent(id)}`;

export const runKey = ({ id, created_at }: RunIdentity) => `${id} ${created_at}`;

export const isSameRun = (first: RunIdentity, second: RunIdentity) => runKey(first) === runKey(second);

/** Thrown when the run that the page showed was deleted, and another run now has its id. */
export class RunReplacedError extends ApiError {
  constructor(readonly replacement: Run) {
    super(410, `the run ${replacement.id} was deleted, and another run has its id now`);
  }
}

/** Returns `found` if it is the run that the page showed, and throws `RunReplacedError` otherwise. */
export function expectRun(shown: RunIdentity, found: Run): Run {
  if (!isSameRun(shown, found)) throw new RunReplacedError(found);
  return found;
}

async function checkRun(shown: RunIdentity): Promise<void> {
  expectRun(shown, await requestJson<Run>("GET", runPath(shown.id)));
}

/** Sends a change only if the id still names the run that the page showed. `send` receives the run's path. */
export async function changeRun<Result>(shown: RunIdentity, send: (path: string) => Promise<Result>): Promise<Result> {
  await checkRun(shown);
  return send(runPath(shown.id));
}

/**
 * Calls `read`, then checks that the id still names the run that the page showed, which proves that the result came
 * from that run.
 */
export async function readRun<Result>(shown: RunIdentity, read: (path: string) => Promise<Result>): Promise<Result> {
  const result = await read(runPath(shown.id));
  await checkRun(shown);
  return result;
}
