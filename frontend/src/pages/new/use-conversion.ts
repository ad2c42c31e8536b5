// Uploads and rereads for the new-run page: one at a time, leaving no superseded data set behind.
import { useEffect, useRef, useState } from "preact/hooks";
import { deleteDataset, rereadDataset, type Stage, uploadDataset, type Watcher } from "../../api/dataset-routes";
import { explain, Refusal } from "../../api/transport";
import type { Dataset, ReadingOptions } from "../../api/types";
import type { Fault } from "./field-grid";

export type Converter = ReturnType<typeof useConversion>;

/** `onReady` also gets the id of the data set that goes, if one does. */
export function useConversion(onReady: (dataset: Dataset, superseded?: string) => void) {
  const [stage, setStage] = useState<Stage | null>(null);
  const [fault, setFault] = useState<Fault | null>(null);
  /** The changes that are being applied. A further one joins them, so nobody has to wait between two clicks. */
  const [pending, setPending] = useState<ReadingOptions>({});
  const current = useRef<AbortController | null>(null);
  /** Only what this page made is its own to delete. A stored data set may be someone else's. */
  const drafts = useRef(new Set<string>());
  useEffect(() => () => current.current?.abort(), []);

  function reset() {
    current.current?.abort();
    setStage(null);
    setFault(null);
    setPending({});
  }

  async function convert(begin: (watcher: Watcher) => Promise<Dataset>, changes: ReadingOptions, source?: string) {
    reset();
    setPending(changes);
    const { signal } = (current.current = new AbortController());
    try {
      const dataset = await begin({ signal, onStage: (next) => signal.aborted || setStage(next) });
      current.current = null;
      reset();
      drafts.current.add(dataset.id);
      const superseded = source && drafts.current.delete(source) ? source : undefined;
      onReady(dataset, superseded);
      // If a run has started on it meanwhile, the server refuses, and it rightly stays.
      if (superseded) await deleteDataset(superseded).catch(() => undefined);
    } catch (error) {
      if (signal.aborted) return;
      reset();
      setFault({ key: (error instanceof Refusal && error.field) || undefined, message: explain(error) });
    }
  }

  return {
    stage,
    fault,
    pending,
    reset,
    upload: (form: FormData) => void convert((watcher) => uploadDataset(form, watcher), {}),
    reread(id: string, changes: ReadingOptions) {
      const all = { ...pending, ...changes };
      void convert((watcher) => rereadDataset(id, all, watcher), all, id);
    },
  };
}
