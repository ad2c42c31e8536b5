// Defines the store for data that has no stream. It fetches a value until that succeeds, and then again at an interval
// if it has one.
import type { ConnectionState } from "../api/connection-state";
import { poll, stayConnected } from "../api/reconnect";
import { Observable } from "../observable";

/** A store whose value comes from calling `load`. If requests overlap, only the newest one's result is kept. */
export class PolledStore<Value> extends Observable<{ connection: ConnectionState; value?: Value }> {
  #lastRequestId = 0;

  constructor(
    private readonly load: (previous: Value | undefined) => Promise<Value>,
    private readonly intervalMs?: number,
  ) {
    super({ connection: { status: "connecting" } });
  }

  connect(disconnect: AbortSignal): Promise<void> {
    return stayConnected(
      disconnect,
      (connection) => this.set({ ...this.value, connection }),
      async (signal, onLive) => {
        await this.refresh();
        if (this.intervalMs === undefined) return;
        onLive();
        await poll(signal, this.intervalMs, () => this.refresh());
      },
    );
  }

  async refresh(): Promise<void> {
    const requestId = ++this.#lastRequestId;
    const value = await this.load(this.value.value);
    if (requestId === this.#lastRequestId) this.set({ ...this.value, value });
  }
}
