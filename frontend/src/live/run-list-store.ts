// Keeps the list of runs up to date, newest first.
import type { ConnectionState } from "../api/connection-state";
import { isResumableFailure } from "../api/external-runs";
import { hasEnded } from "../api/final-states";
import { followSocket, poll, stayConnected } from "../api/reconnect";
import * as api from "../api/routes";
import { isSameRun, RunReplacedError } from "../api/run-identity";
import { nullIfNotFound } from "../api/transport";
import type { Run } from "../api/types";
import { Observable } from "../observable";

const PAGE_SIZE = 25;
const POLL_MS = 1_500;

export interface RunListState {
  connection: ConnectionState;
  runs?: readonly Run[];
  /** The cursor for the next page of older runs, or null if all are loaded. */
  older: number | null;
}

/** The store behind the list of runs. `connect` keeps it up to date until its signal is aborted. */
export class RunListStore extends Observable<RunListState> {
  #refreshing: Promise<void> | undefined;

  constructor() {
    super({ connection: { status: "connecting" }, older: null });
  }

  connect(disconnect: AbortSignal): Promise<void> {
    return stayConnected(
      disconnect,
      (connection) => this.set({ ...this.value, connection }),
      async (signal, onOpen) => {
        await this.#refresh();
        signal.throwIfAborted();
        // The stream reports a change of state at once. It has no event for progress, so that is polled.
        const onEntry = () => void this.#refresh().catch(() => undefined);
        await Promise.race([
          followSocket(api.openStateStream(), signal, { onOpen, onEntry }),
          poll(signal, POLL_MS, () => this.#refresh()),
        ]);
        throw new Error("the server is shutting down");
      },
    );
  }

  async loadOlder(limit = PAGE_SIZE): Promise<void> {
    const { older } = this.value;
    if (older === null) return;
    const page = await api.listRuns(limit, older);
    if (older !== this.value.older) return;
    this.set({ ...this.value, runs: [...(this.value.runs ?? []), ...page.items], older: page.next });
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
    this.set({ ...this.value, runs: this.value.runs?.filter((run) => !isSameRun(run, shown)) });
  }

  /** Refreshes the list. Calls that overlap share one request. */
  #refresh(): Promise<void> {
    this.#refreshing ??= this.#fetchChanges().finally(() => {
      this.#refreshing = undefined;
    });
    return this.#refreshing;
  }

  /** Fetches the newest page, and each older run in the list that can still change. */
  async #fetchChanges(): Promise<void> {
    const newest = await api.listRuns(PAGE_SIZE);
    const shown = this.value.runs ?? [];
    const last = newest.items.at(-1);
    const overlapIndex = last ? shown.findIndex((run) => isSameRun(run, last)) : -1;
    if (overlapIndex < 0 || newest.next === null) {
      this.set({ ...this.value, runs: newest.items, older: newest.next });
      return;
    }
    // If one of the newest runs has an older run's id, the older run has been deleted.
    const older = shown.slice(overlapIndex + 1).filter(({ id }) => !newest.items.some((run) => run.id === id));
    this.set({ ...this.value, runs: [...newest.items, ...older] });
    const unfinished = older.filter((run) => !hasEnded(run) || isResumableFailure(run));
    const latest = new Map(
      await Promise.all(unfinished.map(async ({ id }) => [id, await nullIfNotFound(api.getRun(id))] as const)),
    );
    const runs = this.value.runs?.flatMap((run) => {
      const found = latest.get(run.id);
      if (found === undefined) return run;
      return found && isSameRun(found, run) ? found : [];
    });
    this.set({ ...this.value, runs });
  }
}
