// Keeps one run up to date, by loading its stored history and then following its stream.
import type { ConnectionState } from "../api/connection-state";
import { hasEnded } from "../api/final-states";
import { followSocket, poll, stayConnected } from "../api/reconnect";
import * as api from "../api/routes";
import { isSameRun, RunReplacedError } from "../api/run-identity";
import type { LogEntry, ParamServer, Run } from "../api/types";
import { Observable } from "../observable";
import { applyEntry, type RunHistory, withStoredCurves } from "./history";
import { loadCurves, loadHistory } from "./stored-history";

const MERGE_STEPS_SECONDS = 0.1;
/**
 * Events are applied in batches, because the statistics of 64 workers would otherwise render the page at every frame.
 */
const BATCH_MS = 200;
const POLL_MS = 1_000;
const ENDED_POLL_MS = 2_000;
const CURVE_SYNC_MS = 4_000;

export interface RunStoreState {
  connection: ConnectionState;
  run?: Run;
  servers?: readonly ParamServer[];
  history?: RunHistory;
  /** The run that reused the id after `run` was deleted. The store never follows it. */
  replacement?: Run;
}

/** The store behind a run's page. `connect` keeps it up to date until its signal is aborted. */
export class RunStore extends Observable<RunStoreState> {
  #lastRequestId = 0;
  #lastAppliedId = 0;
  #batch: LogEntry[] = [];
  /** The last step and the revision for which the curves hold the stored series. */
  #synced = { step: 0, revision: 0 };

  constructor(readonly id: string) {
    super({ connection: { status: "connecting" } });
  }

  connect(disconnect: AbortSignal): Promise<void> {
    return stayConnected(
      disconnect,
      (connection) => this.set({ ...this.value, connection }),
      (signal, onLive) => this.#loadAndFollow(signal, onLive),
    );
  }

  /**
   * Fetches the run and its parameter servers. No event carries most of the run's fields, or the servers' growing
   * traffic.
   */
  async refresh(): Promise<void> {
    const requestId = ++this.#lastRequestId;
    const [run, servers] = await Promise.all([api.getRun(this.id), api.listParamServers(this.id)]);
    this.#checkIdentity(run);
    if (requestId < this.#lastAppliedId) return;
    this.#lastAppliedId = requestId;
    this.set({ ...this.value, run, servers });
  }

  #checkIdentity(found: Run): void {
    if (!this.value.run || isSameRun(this.value.run, found)) return;
    this.set({ ...this.value, replacement: found });
    throw new RunReplacedError(found);
  }

  /**
   * Loads the history, then follows the stream. A reconnection also loads afresh, because that costs the same however
   * long the page was away, unlike a replay.
   */
  async #loadAndFollow(signal: AbortSignal, onOpen: () => void): Promise<void> {
    // The cursor is read first, so the history may overlap the stream but cannot leave a gap before it.
    const after = await api.latestSeq(this.id);
    const [history] = await Promise.all([loadHistory(this.id), this.refresh()]);
    signal.throwIfAborted();
    // The revision advances, because the run may have been rewound while the page was disconnected.
    const revision = (this.value.history?.revision ?? -1) + 1;
    this.#batch = [];
    this.#synced = { step: history.curves.loss.lastStep, revision };
    this.set({ ...this.value, history: { ...history, revision } });

    const socket = api.openRunStream(this.id, after, MERGE_STEPS_SECONDS);
    await Promise.race([
      followSocket(socket, signal, { onOpen, onEntry: (entry) => this.#enqueue(entry) }),
      poll(signal, POLL_MS, () => this.refresh()),
      poll(signal, CURVE_SYNC_MS, () => this.#syncCurves()),
    ]);
    this.#flush();
    await Promise.all([this.refresh(), this.#syncCurves()]);
    if (this.value.run && !hasEnded(this.value.run)) throw new Error("the stream ended before the run did");
    this.set({ ...this.value, connection: { status: "finished" } });
    // Polling continues, because an ended run can still be deleted, its share link revoked, or a failed script resumed.
    const finishedAt = this.value.run?.finished_at;
    await poll(signal, ENDED_POLL_MS, async () => {
      const run = await api.getRun(this.id);
      this.#checkIdentity(run);
      if (!hasEnded(run) || run.finished_at !== finishedAt) throw new Error("the run has been resumed");
    });
  }

  #enqueue(entry: LogEntry): void {
    this.#batch.push(entry);
    if (this.#batch.length === 1) setTimeout(() => this.#flush(), BATCH_MS);
    // Hundreds of parameter servers may start at once, so their events start no request while one is in flight. The
    // poll fetches the rest.
    const serverChanged = entry.type === "param_server" && this.#lastRequestId === this.#lastAppliedId;
    // If this refresh fails, the poll will fail too, and that reconnects.
    if (entry.type === "state" || entry.type === "rewound" || serverChanged) this.refresh().catch(() => undefined);
  }

  #flush(): void {
    const { history } = this.value;
    if (!history) return;
    // `applyEntry` returns undefined for a type of entry that this build does not know.
    const apply: (before: RunHistory, entry: LogEntry) => RunHistory | undefined = applyEntry;
    const changed = this.#batch.splice(0).reduce((before, entry) => apply(before, entry) ?? before, history);
    this.set({ ...this.value, history: changed });
  }

  /** Replaces what the stream added to the curves with the stored series, which has every spike. */
  async #syncCurves(): Promise<void> {
    const before = this.value.history;
    if (!before) return;
    const { revision } = before;
    if (before.curves.loss.lastStep === this.#synced.step && revision === this.#synced.revision) return;
    const stored = await loadCurves(this.id);
    const { history } = this.value;
    if (history?.revision !== revision) return;
    this.#synced = { step: stored.loss.lastStep, revision };
    this.set({ ...this.value, history: withStoredCurves(history, stored) });
  }
}
