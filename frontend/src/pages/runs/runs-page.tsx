// The page that lists the runs.
import { useMemo } from "preact/hooks";
import { RunsFeed } from "../../live/runs-feed";
import { ActionButton } from "../../ui/action-button";
import { Frame } from "../../ui/frame";
import { useFeed } from "../../ui/use-feed";
import { FirstRun } from "./first-run";
import { RunsTable } from "./runs-table";

export function RunsPage() {
  const feed = useMemo(() => new RunsFeed(), []);
  const { connection, runs, older } = useFeed(feed);
  return (
    <Frame title="Runs" connection={connection}>
      {connection.status === "refused" && (
        <p class="notice" data-tone="bad" role="alert">
          {connection.detail}
        </p>
      )}
      {runs?.length === 0 ? (
        <FirstRun />
      ) : (
        <>
          <h1>Runs</h1>
          {runs ? <RunsTable runs={runs} /> : <div class="card placeholder" />}
        </>
      )}
      {older !== null && (
        <ActionButton class="centred" action={() => feed.loadOlder()}>
          Show more
        </ActionButton>
      )}
    </Frame>
  );
}
