// Decides whether a data set is deleted once a correction has replaced it.
import { deleteDataset, listRunsUsing } from "../../api/dataset-routes";
import type { Dataset } from "../../api/types";

/** The data sets that this page created, and whose ids have not been used elsewhere as far as it knows. */
export class DraftDatasets {
  readonly #ids = new Set<string>();

  add(id: string): void {
    this.#ids.add(id);
  }

  /** Marks a data set as no longer a draft, so that it is never discarded. */
  keep(id: string): void {
    this.#ids.delete(id);
  }

  /**
   * Deletes a draft that no run has used, and resolves to whether it did. If any request fails, the data set is kept.
   */
  async discard(dataset: Dataset): Promise<boolean> {
    if (!this.#ids.has(dataset.id)) return false;
    try {
      // The server protects only the data of unfinished runs, but an ended run also needs its data in order to be run
      // again.
      const runs = await listRunsUsing(dataset);
      if (runs.length > 0 || !this.#ids.delete(dataset.id)) return false;
      await deleteDataset(dataset.id);
      return true;
    } catch {
      return false;
    }
  }
}
