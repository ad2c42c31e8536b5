// What has no stream: a value that is fetched until it arrives, and then again at an interval if it has one.
import { Observable } from "../observable";
import { type Connection, poll, stayConnected } from "./connection";

export class Polled<Value> extends Observable<{ connection: Connection; value?: Value }> {
  #asked = 0;

  constructor(
    private readonly load: (previous: Value | undefined) => Promise<Value>,
    private readonly everyMs?: number,
  ) {
    super({ connection: { status: "connecting" } });
  }

  connect(leave: AbortSignal): Promise<void> {
    return stayConnected(
      leave,
      (connection) => this.set({ ...this.value, connection }),
      async (signal, onLive) => {
        await this.refresh();
        if (this.everyMs === undefined) return;
        onLive();
        await poll(signal, this.everyMs, () => this.refresh());
      },
    );
  }

  async refresh(): Promise<void> {
    const turn = ++this.#asked;
    const value = await this.load(this.value.value);
    if (turn === this.#asked) this.set({ ...this.value, value });
  }
}
