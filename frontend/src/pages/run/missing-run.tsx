// Shows why a run's page has no run: it does not exist, or it was deleted.
import * as format from "../../format";
import type { RunStoreState } from "../../live/run-store";
import { RUNS_LINK } from "../../route";
import { useIsShared } from "../../ui/use-permissions";

export function MissingRun({ state, onShowReplacement }: { state: RunStoreState; onShowReplacement: () => void }) {
  const { connection, run, replacement } = state;
  const isShared = useIsShared();
  const rejection = connection.status === "refused" ? connection : undefined;
  const wasDeleted = run !== undefined && (replacement !== undefined || rejection?.httpStatus === 404);
  return (
    <section class="card prompt">
      <h1>{wasDeleted ? "This run was deleted" : "This run cannot be shown"}</h1>
      {replacement ? (
        <>
          <p role="alert">
            Another run has the id <code>{replacement.id}</code> now: {replacement.name && `${replacement.name}, `}
            started {format.dateTime(replacement.created_at)}.
          </p>
          <button class="primary" onClick={onShowReplacement}>
            Show the new run
          </button>
        </>
      ) : (
        <p role="alert">{rejection?.detail}</p>
      )}
      {!isShared && <a href={RUNS_LINK}>See all runs</a>}
    </section>
  );
}
