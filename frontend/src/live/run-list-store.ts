// Keeps the shown part of the list of runs up to date. Each refresh reads all of it, so deleted runs leave it.
import type { ConnectionState } from "../api/connection-state";
import { followSocket, poll, stayConnected } from "../api/reconnect";
import * as api from "../api/routes";
import { isSameRun, RunReplacedError } from "../api/run-identity";
import { nullIfNotFound } from "../api/transport";
import type { Run } from "../api/types";
import { Observable } from "../observable";

const POLL_MS = 1_500;
/** After a refresh, the store rests for as long as that took, and this much longer for each run that it shows. */
const REST_MS_PER_RUN = 3;

export interface RunList {
  runs: readonly Run[];
  /** The number of runs that match, including those that are not shown. */
  total: number;
}

/** The store behind one view of the list. `connect` keeps it up to date until its signal is aborted. */
export class RunListStore extends Observable<{ connection: ConnectionState; list?: RunList }> {
  #refreshing: Promise<void> | undefined;
  #restUntil = 0;

  constructor(private readonly load: () => Promise<RunList>) {
    super({ connection: { status: "connecting" } });
  }

  connect(disconnect: AbortSignal): Promise<void> {
    return stayConnected(
      disconnect,
      (connection) => this.set({ ...this.value, connection }),
      async (signal, onOpen) => {
        await this.#refresh();
        signal.throwIfAborted();
        // The stream reports a change of state at once. It has no event for progress or deletion, so those are polled.
        const onEntry = () => void this.#refreshIfRested().catch(() => undefined);
        await Promise.race([
          followSocket(api.openStateStream(), signal, { onOpen, onEntry }),
          poll(signal, POLL_MS, () => this.#refreshIfRested()),
        ]);
        throw new Error("the server is shutting down");
      },
    );
  }

  /** Deletes a run. One that is already gone counts as deleted, and a new run that has reused its id is left alone. */
  async delete(shown: Run): Promise<void> {
    try {
      await nullIfNotFound(api.deleteRun(shown));
    } catch (error) {
      if (!(error instanceof RunReplacedError)) throw error;
    }
    // A refresh that is in flight may still list the run.
    await this.#refreshing?.catch(() => undefined);
    const { list } = this.value;
    if (!list) return;
    const runs = list.runs.filter((run) => !isSameRun(run, shown));
    this.set({ ...this.value, list: { runs, total: list.total - (list.runs.length - runs.length) } });
  }

  async #refreshIfRested(): Promise<void> {
    if (performance.now() >= this.#restUntil) await this.#refresh();
  }

  /** Refreshes the list. Calls that overlap share one request. */
  #refresh(): Promise<void> {
    this.#refreshing ??= this.#fetchList().finally(() => {
      this.#refreshing = undefined;
    });
    return this.#refreshing;
  }

  async #fetchList(): Promise<void> {
    const startedAt = performance.now();
    const list = await this.load();
    const endedAt = performance.now();
    this.#restUntil = endedAt + (endedAt - startedAt) + list.runs.length * REST_MS_PER_RUN;
    this.set({ ...this.value, list });
  }
}
