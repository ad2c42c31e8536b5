// Keeps a chart's series in step with what the chart asks for, with at most one request in flight.
import type { Series, StepRange } from "../api/run-routes";
import { Observable } from "../observable";

const RETRY_MS = 2_000;

export interface SeriesRequest {
  range: StepRange;
  /** The history's revision. A series of another revision may hold steps that a rewind has voided. */
  revision: number;
  /** A value that changes when more has been stored within the range. */
  version: string;
}

export interface SeriesState {
  /** The series that were loaded last. They stay while another range loads, because each bucket names its steps. */
  data?: readonly Series[];
  revision?: number;
  failed: boolean;
}

export class SeriesLoader extends Observable<SeriesState> {
  #wanted: SeriesRequest | null = null;
  #loadedKey = "";
  #isLoading = false;

  constructor(private readonly load: (range: StepRange) => Promise<readonly Series[]>) {
    super({ failed: false });
  }

  /** Sets what is to be loaded, in place of any request that has not been sent. Null stops the loading. */
  want(request: SeriesRequest | null): void {
    this.#wanted = request;
    if (request && request.revision !== this.value.revision && this.value.data) {
      this.#loadedKey = "";
      this.set({ failed: false });
    }
    void this.#catchUp();
  }

  async #catchUp(): Promise<void> {
    const request = this.#wanted;
    const key = JSON.stringify(request);
    if (!request || this.#isLoading || key === this.#loadedKey) return;
    this.#isLoading = true;
    const data = await this.load(request.range).catch(() => undefined);
    this.#isLoading = false;
    if (!data) {
      this.set({ ...this.value, failed: true });
      setTimeout(() => void this.#catchUp(), RETRY_MS);
      return;
    }
    if (request.revision === (this.#wanted ?? request).revision) {
      this.#loadedKey = key;
      this.set({ data, revision: request.revision, failed: false });
    }
    await this.#catchUp();
  }
}
