// The page of one run.
import { useMemo } from "preact/hooks";
import { hasEnded } from "../../api/states";
import { RunFeed } from "../../live/run-feed";
import { RUNS_LINK } from "../../route";
import { Card } from "../../ui/card";
import { Frame } from "../../ui/frame";
import { useFeed } from "../../ui/use-feed";
import { ChoicesCard } from "./choices-card";
import { Figures } from "./figures";
import { Heading } from "./heading";
import { JoinCommand } from "./join-command";
import { ModelCard } from "./model-card";
import { ParamServersCard } from "./param-servers-card";
import { RunCharts } from "./run-charts";
import { SnapshotHistory } from "./snapshot-history";
import { WorkersCard } from "./workers-card";

export function RunPage({ id }: { id: string }) {
  const feed = useMemo(() => new RunFeed(id), [id]);
  const { connection, run, servers = [], history } = useFeed(feed);

  if (connection.status === "refused") {
    return (
      <Frame title={id} connection={connection}>
        <section class="card prompt">
          <h1>This run cannot be shown</h1>
          <p role="alert">{connection.detail}</p>
          <a href={RUNS_LINK}>See all runs</a>
        </section>
      </Frame>
    );
  }
  const refresh = () => feed.refresh();
  return (
    <Frame title={run?.name || id} connection={connection}>
      {run && <Heading run={run} refresh={refresh} />}
      {run && history ? (
        <>
          <Figures run={run} history={history} refresh={refresh} />
          <RunCharts run={run} history={history} />
          <div class="columns">
            <WorkersCard run={run} history={history} />
            <SnapshotHistory snapshots={history.snapshots} />
          </div>
          <ParamServersCard run={run} servers={servers} />
          <div class="halves">
            <ModelCard run={run} />
            {!hasEnded(run) && (
              <Card title="Join by hand">
                <JoinCommand id={id} as="worker" />
              </Card>
            )}
          </div>
          <ChoicesCard choices={run.choices} />
        </>
      ) : (
        <div class="card placeholder" />
      )}
    </Frame>
  );
}
