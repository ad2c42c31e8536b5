// Uploads a file and corrects how it is read, one conversion at a time. Each correction creates a new data set.
import { type ConversionObserver, type ConversionStage, rereadDataset, uploadDataset } from "../../api/dataset-routes";
import { ApiError } from "../../api/transport";
import type { Dataset, ReadingOptions } from "../../api/types";
import { type FormError, toFormError } from "../../forms/field-grid";

/** One change that the user makes to how a file is read. */
export interface Correction {
  /** What the correction is about. It replaces a rejected correction that has the same subject. */
  subject: string;
  /** What the correction does, phrased to follow "Could not". */
  description: string;
  /**
   * Returns the options to change. They depend on the current options, because a column's kind is an entry in a list.
   */
  changes: (reading: ReadingOptions) => ReadingOptions;
}

export interface RejectedCorrection {
  correction: Correction;
  formError: FormError;
}

export interface ConverterState {
  stage: ConversionStage | null;
  uploadError: FormError | null;
  /**
   * The corrections that are being applied. A new one is merged with them, so the user need not wait between clicks.
   */
  pending: readonly Correction[];
  rejected: readonly RejectedCorrection[];
}

export const IDLE: ConverterState = { stage: null, uploadError: null, pending: [], rejected: [] };

interface Listener {
  onState: (state: ConverterState) => void;
  /** Receives each new data set. `source` is the data set that was corrected, and is undefined for an upload. */
  onDataset: (dataset: Dataset, source: Dataset | undefined, applied: readonly Correction[]) => void;
}

/** Returns the options that the corrections change when they are applied in order. */
export function combinedChanges(reading: ReadingOptions, corrections: readonly Correction[]): ReadingOptions {
  return corrections.reduce((all, { changes }) => ({ ...all, ...changes({ ...reading, ...all }) }), {});
}

/** Runs uploads and corrections, and reports their state to a listener. Starting one cancels the one in flight. */
export class DatasetConverter {
  #state = IDLE;
  #inFlight: AbortController | undefined;

  constructor(private readonly listener: Listener) {}

  /** Cancels the conversion in flight, and the corrections that are waiting for it. */
  cancel(): void {
    this.#inFlight?.abort();
    this.#update({ stage: null, pending: [] });
  }

  /** Cancels any conversion, and clears all state about the current file. */
  reset(): void {
    this.#inFlight?.abort();
    this.#update(IDLE);
  }

  dismiss(subject: string): void {
    this.#update({ rejected: this.#state.rejected.filter(({ correction }) => correction.subject !== subject) });
  }

  async upload(form: FormData): Promise<void> {
    this.reset();
    const observer = this.#begin();
    try {
      const dataset = await uploadDataset(form, observer);
      this.#update(IDLE);
      this.listener.onDataset(dataset, undefined, []);
    } catch (error) {
      if (!observer.signal.aborted) this.#update({ stage: null, uploadError: toFormError(error) });
    }
  }

  /**
   * Applies all pending corrections in one conversion. If the server rejects that, each is tried alone, so that only a
   * bad one is lost.
   */
  async correct(source: Dataset, correction: Correction): Promise<void> {
    this.dismiss(correction.subject);
    const all = [...this.#state.pending, correction];
    this.#update({ pending: all });
    const observer = this.#begin();
    const attempts = [all];
    let current = source;
    for (let corrections = attempts.shift(); corrections; corrections = attempts.shift()) {
      try {
        const dataset = await rereadDataset(current.id, combinedChanges(current.reading, corrections), observer);
        this.listener.onDataset(dataset, current, corrections);
        current = dataset;
      } catch (error) {
        if (observer.signal.aborted) return;
        if (error instanceof ApiError && corrections.length > 1)
          attempts.push(...corrections.map((single) => [single]));
        else this.#reject(corrections, toFormError(error));
      }
      this.#update({ pending: attempts.flat() });
    }
    this.#update({ stage: null });
  }

  #reject(corrections: readonly Correction[], formError: FormError): void {
    for (const correction of corrections) {
      this.dismiss(correction.subject);
      this.#update({ rejected: [...this.#state.rejected, { correction, formError }] });
    }
  }

  #begin(): ConversionObserver {
    this.#inFlight?.abort();
    this.#inFlight = new AbortController();
    const { signal } = this.#inFlight;
    return {
      signal,
      onStage: (stage) => {
        if (!signal.aborted) this.#update({ stage });
      },
    };
  }

  #update(changes: Partial<ConverterState>): void {
    this.#state = { ...this.#state, ...changes };
    this.listener.onState(this.#state);
  }
}
