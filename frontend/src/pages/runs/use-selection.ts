// Keeps the selected runs, through searches, Reload and Back, until they are deleted.
import { useEffect, useLayoutEffect, useMemo, useState } from "preact/hooks";
import { getRun } from "../../api/routes";
import { isSameRun, runKey } from "../../api/run-identity";
import { nullIfNotFound } from "../../api/transport";
import type { Run } from "../../api/types";
import { Observable } from "../../observable";
import { entryStorage } from "../../ui/history-entry";

const RECHECK_MS = 10_000;

export type SelectedRun = Pick<Run, "id" | "created_at" | "name">;

class Selection extends Observable<readonly SelectedRun[]> {
  constructor(entry: string) {
    const stored = entryStorage(entry, "selection");
    super(JSON.parse(stored.get() ?? "[]") as SelectedRun[]);
    this.subscribe(() => stored.set(this.value.length > 0 ? JSON.stringify(this.value) : null));
  }

  change(runs: readonly SelectedRun[], isSelected: boolean): void {
    const keys = new Set(runs.map(runKey));
    const others = this.value.filter((run) => !keys.has(runKey(run)));
    const added = isSelected ? runs.map(({ id, created_at, name }) => ({ id, created_at, name })) : [];
    this.set([...others, ...added]);
  }
}

/** Returns the selection of a history entry, split into the runs that are among `shown` and those that are not. */
export function useSelection(entry: string, shown: readonly Run[] | undefined) {
  const selection = useMemo(() => new Selection(entry), [entry]);
  // A checkbox must show its click at once, so this does not wait for a frame as `useObservable` does.
  const [, setChanges] = useState(0);
  useLayoutEffect(() => selection.subscribe(() => setChanges((changes) => changes + 1)), [selection]);
  const selected = selection.value;
  const selectedKeys = new Set(selected.map(runKey));
  const shownKeys = new Set(shown?.map(runKey));
  const hidden = shown ? selected.filter((run) => !shownKeys.has(runKey(run))) : [];

  // The list says nothing of a run that it does not show, so the server is asked whether that run still exists.
  const hiddenJson = JSON.stringify(hidden);
  useEffect(() => {
    const ended = new AbortController();
    let timer = 0;
    async function dropDeleted() {
      for (const run of JSON.parse(hiddenJson) as SelectedRun[]) {
        if (ended.signal.aborted || document.hidden) return;
        const found = await nullIfNotFound(getRun(run.id));
        if (!found || !isSameRun(found, run)) selection.change([run], false);
      }
    }
    async function check() {
      // The list itself reports a lost connection.
      await dropDeleted().catch(() => undefined);
      if (!ended.signal.aborted) timer = window.setTimeout(() => void check(), RECHECK_MS);
    }
    void check();
    return () => {
      ended.abort();
      clearTimeout(timer);
    };
  }, [selection, hiddenJson]);

  return { selection, selectedKeys, visible: shown?.filter((run) => selectedKeys.has(runKey(run))) ?? [], hidden };
}
