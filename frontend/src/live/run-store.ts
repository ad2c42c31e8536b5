// Keeps one run up to date, by loading its stored history and then following its stream.
import type { ConnectionState } from "../api/connection-state";
import { hasEnded } from "../api/final-states";
import { followSocket, poll, stayConnected } from "../api/reconnect";
import * as api from "../api/routes";
import { isSameRun, RunReplacedError } from "../api/run-identity";
import type { LogEntry, ParamServer, Run } from "../api/types";
import { Observable } from "../observable";
import { applyEntry, type RunHistory } from "./history";
import { loadHistory } from "./stored-history";

const MERGE_STEPS_SECONDS = 0.1;
/**
 * Events are applied in batches, because the statistics of 64 workers would otherwise render the page at every frame.
 */
const BATCH_MS = 200;
const POLL_MS = 1_000;
const ENDED_POLL_MS = 2_000;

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
    await this.#fetchRun();
  }

  async #fetchRun(): Promise<Run> {
    const requestId = ++this.#lastRequestId;
    const [run, servers] = await Promise.all([api.getRun(this.id), api.listParamServers(this.id)]);
    this.#checkIdentity(run);
    if (requestId < this.#lastAppliedId) return run;
    this.#lastAppliedId = requestId;
    this.set({ ...this.value, run, servers });
    return run;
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
    const history = await loadHistory(await this.#fetchRun());
    signal.throwIfAborted();
    // The revision advances, because the run may have been rewound while the page was disconnected.
    const revision = (this.value.history?.revision ?? -1) + 1;
    this.#batch = [];
    this.set({ ...this.value, history: { ...history, revision } });

    const socket = api.openRunStream(this.id, after, MERGE_STEPS_SECONDS);
    await Promise.race([
      followSocket(socket, signal, { onOpen, onEntry: (entry) => this.#enqueue(entry) }),
      poll(signal, POLL_MS, () => this.refresh()),
    ]);
    this.#flush();
    await this.refresh();
    if (this.value.run && !hasEnded(this.value.run)) throw new Error("the stream ended before the run did");
    this.set({ ...this.value, connection: { status: "finished" } });
    // Polling continues, because an ended run can still be renamed or deleted, its share link revoked, or a failed
    // script resumed.
    const finishedAt = this.value.run?.finished_at;
    // A signal of its own keeps a slow answer from making the page look live again.
    await poll(AbortSignal.any([signal]), ENDED_POLL_MS, async () => {
      const run = await this.#fetchRun();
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
}
