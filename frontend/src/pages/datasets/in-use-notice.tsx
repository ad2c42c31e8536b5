// Says why a data set was not deleted, for as long as that stays true.
import { useCallback, useEffect } from "preact/hooks";
import { listUnfinishedRuns } from "../../api/routes";
import type { Dataset, Run } from "../../api/types";
import { runLink } from "../../route";
import { ServerText } from "../../ui/server-text";
import { usePolled } from "../../ui/use-polled";

const POLL_MS = 2_000;

export interface Refusal {
  dataset: Dataset;
  reason: string;
  /** The runs that were using the data set when the server refused. */
  runs: Run[];
}

export const listUnfinishedRunsUsing = async ({ id }: Dataset) =>
  (await listUnfinishedRuns()).filter(({ spec }) => spec.dataset === id || spec.validation?.dataset === id);

export function InUseNotice({ refusal, onEnd }: { refusal: Refusal; onEnd: () => void }) {
  const load = useCallback(() => listUnfinishedRunsUsing(refusal.dataset), [refusal]);
  const { value: runs = refusal.runs } = usePolled(load, POLL_MS);
  const isFree = refusal.runs.length > 0 && runs.length === 0;
  useEffect(() => {
    if (isFree) onEnd();
  }, [isFree, onEnd]);
  if (isFree) return null;
  return (
    <p class="notice" data-tone="warn" role="alert">
      {runs.length === 0 ? (
        <>
          Not deleted: <ServerText text={refusal.reason} />{" "}
          <button class="small" onClick={onEnd}>
            Dismiss
          </button>
        </>
      ) : (
        "Not deleted, because it is in use. Stop these runs, or wait until they end: "
      )}
      {runs.map((run, index) => (
        <span key={run.id}>
          {index > 0 && ", "}
          <a href={runLink(run.id)}>{run.name || run.id}</a> ({run.state})
        </span>
      ))}
    </p>
  );
}
