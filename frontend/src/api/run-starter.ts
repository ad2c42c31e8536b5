// Makes starting a run idempotent. The client picks the run's id, and the server returns the existing run when it
// receives the same spec and id again.
import { getRun } from "./routes";
import { changeRun, type RunIdentity } from "./run-identity";
import { ApiError, nullIfNotFound, requestJson } from "./transport";
import type { Run } from "./types";

/** Thrown when an earlier request, whose response was lost, has already created a run from a different spec. */
export class AlreadyStartedError extends ApiError {
  constructor(readonly run: Run) {
    super(409, `an earlier request has already started the run ${run.id}`);
  }
}

/** Starts runs. Keep one instance across retries, so that they all send the same id. */
export class RunStarter {
  /** The id for the next run. It stays the same across retries, until a run is known to have it. */
  #id = randomId();

  /** Starts a run. If the spec has its own `id`, that one is used in place of the generated one. */
  start(spec: { id?: unknown }): Promise<Run> {
    return this.#post("/runs", spec);
  }

  /** Starts a run that goes on from one of `parent`'s checkpoints. `request` has its step, and the keys to change. */
  fork(parent: RunIdentity, request: Record<string, unknown>): Promise<Run> {
    return changeRun(parent, (path) => this.#post(`${path}/fork`, request));
  }

  async #post(path: string, body: { id?: unknown }): Promise<Run> {
    const id = body.id ?? this.#id;
    try {
      const run = await requestJson<Run>("POST", path, { body: { ...body, id } });
      this.#id = randomId();
      return run;
    } catch (error) {
      const mayExist = error instanceof ApiError && error.status === 409 && id === this.#id;
      const earlier = mayExist ? await nullIfNotFound(getRun(this.#id)) : null;
      if (!earlier) throw error;
      this.#id = randomId();
      throw new AlreadyStartedError(earlier);
    }
  }
}

/** Returns twelve hexadecimal digits, like the ids that the server generates. */
function randomId(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(6)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
