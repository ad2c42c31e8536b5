// One run, kept up to date: its stored history first, then its stream.
import * as api from "../api/routes";
import { hasEnded } from "../api/states";
import type { LogEntry, ParamServer, Run } from "../api/types";
import { Observable } from "../observable";
import { type Connection, follow, poll, stayConnected } from "./connection";
import { Curve, MOST_POINTS } from "./curve";
import { applyEntry, type History, markKills } from "./history";
import { withValidation } from "./latest";

const MERGE_STEPS_SECONDS = 0.1;
const POLL_MS = 1_000;

export interface RunView {
  connection: Connection;
  run?: Run;
  servers?: readonly ParamServer[];
  history?: History;
}

export class RunFeed extends Observable<RunView> {
  #asked = 0;
  #answered = 0;

  constructor(readonly id: string) {
    super({ connection: { status: "connecting" } });
  }

  connect(leave: AbortSignal): Promise<void> {
    return stayConnected(
      leave,
      (connection) => this.set({ ...this.value, connection }),
      (signal, onLive) => this.#loadAndFollow(signal, onLive),
    );
  }

  /** Fetches the run and its parameter servers. No event carries most of its fields, or their traffic as it grows. */
  async refresh(): Promise<void> {
    const turn = ++this.#asked;
    const [run, servers] = await Promise.all([api.getRun(this.id), api.listParamServers(this.id)]);
    if (turn < this.#answered) return;
    this.#answered = turn;
    this.set({ ...this.value, run, servers });
  }

  /** A reconnection loads afresh too: that costs the same after a second and after a night, and a replay does not. */
  async #loadAndFollow(signal: AbortSignal, onOpen: () => void): Promise<void> {
    // The cursor is taken first, so the history can overlap the stream but never fall short of it.
    const after = await api.latestSeq(this.id);
    const [history] = await Promise.all([loadHistory(this.id), this.refresh()]);
    signal.throwIfAborted();
    this.set({ ...this.value, history });

    const socket = api.openRunStream(this.id, after, MERGE_STEPS_SECONDS);
    await Promise.race([
      follow(socket, signal, { onOpen, onEntry: (entry) => this.#take(entry) }),
      poll(signal, POLL_MS, () => this.refresh()),
    ]);
    await this.refresh();
    if (this.value.run && !hasEnded(this.value.run)) throw new Error("the stream ended before the run did");
  }

  #take(entry: LogEntry): void {
    const { history } = this.value;
    // A type that this build does not know falls through `applyEntry`.
    const changed = history && (applyEntry(history, entry) as History | undefined);
    if (changed) this.set({ ...this.value, history: changed });
    // Hundreds of servers may start at once, so their events add no request to one under way. The poll brings the rest.
    const serverChanged = entry.type === "param_server" && this.#asked === this.#answered;
    // If this fails, so will the poll, which reconnects.
    if (entry.type === "state" || entry.type === "rewound" || serverChanged) this.refresh().catch(() => undefined);
  }
}

async function loadHistory(id: string): Promise<History> {
  const [loss, throughput, validations, snapshots, workers] = await Promise.all([
    api.getSeries(id, "loss", MOST_POINTS),
    api.getSeries(id, "samples_per_second", MOST_POINTS),
    api.listValidations(id),
    api.listSnapshots(id),
    api.listWorkers(id),
  ]);
  const last = loss.at(-1);
  return {
    loss: Curve.EMPTY.with(loss.map(({ step, mean }) => [step, mean])),
    throughput: Curve.EMPTY.with(throughput.map(({ step, mean }) => [step, mean])),
    validationLoss: Curve.EMPTY.with(validations.map(({ step, loss }) => [step, loss])),
    accuracy: Curve.EMPTY.with(validations.map(({ step, accuracy }) => [step, accuracy])),
    latest: validations.reduce(withValidation, { step: last && { step: last.step, loss: last.mean } }),
    snapshots: markKills(snapshots, workers),
    workers,
  };
}
