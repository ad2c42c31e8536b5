// The page of one run.
import { useCallback, useState } from "preact/hooks";
import { isExternal } from "../../api/external-runs";
import { hasEnded } from "../../api/final-states";
import { getTimeline } from "../../api/run-routes";
import type { ParamServer, Run } from "../../api/types";
import type { RunHistory } from "../../live/history";
import { withLatestMetrics } from "../../live/latest-metrics";
import { RunStore } from "../../live/run-store";
import { PageLayout } from "../../ui/page-layout";
import { Placeholder } from "../../ui/placeholder";
import { useCanChange } from "../../ui/use-permissions";
import { usePolled } from "../../ui/use-polled";
import { useStore } from "../../ui/use-store";
import { BottleneckBanner } from "./bottleneck-banner";
import { CheckpointsCard } from "./checkpoints-card";
import { ChoicesCard } from "./choices-card";
import { ExportCard } from "./export-card";
import { JoinCard } from "./join-command";
import { KeyMetrics } from "./key-metrics";
import { MissingRun } from "./missing-run";
import { ModelCard } from "./model-card";
import { ParamServersCard } from "./param-servers-card";
import { ParamsCard } from "./params-card";
import { PeerLinksCard } from "./peer-links-card";
import { ReportCard } from "./report-card";
import { ResultsCard } from "./results-card";
import { RunCharts } from "./run-charts";
import { RunHeading } from "./run-heading";
import { SnapshotHistory } from "./snapshot-history";
import { TimelineCard } from "./timeline-card";
import { WorkerDialog } from "./worker-dialog";
import { WorkersCard } from "./workers-card";

const TIMELINE_POLL_MS = 1_000;
/** A script sets these keys of its run's spec, so they are not shown as the server's choices. */
const SCRIPT_ARGUMENTS = ["batch_size", "shards", "epochs", "seed", "max_steps"];

export function RunPage({ id }: { id: string }) {
  const [store, setStore] = useState(() => new RunStore(id));
  const state = useStore(store);
  const { connection, run, servers = [], history } = state;

  if (state.replacement || connection.status === "refused") {
    return (
      <PageLayout title={id} connection={connection}>
        <MissingRun state={state} onShowReplacement={() => setStore(new RunStore(id))} />
      </PageLayout>
    );
  }
  const refresh = () => store.refresh();
  return (
    <PageLayout title={run?.name || id} connection={connection}>
      {run && <RunHeading run={run} refresh={refresh} />}
      {run && history ? (
        <Sections run={withLatestMetrics(run, history.latest)} servers={servers} history={history} refresh={refresh} />
      ) : (
        <Placeholder connection={connection} />
      )}
    </PageLayout>
  );
}

interface Props {
  run: Run;
  servers: readonly ParamServer[];
  history: RunHistory;
  refresh: () => Promise<void>;
}

function Sections({ run, servers, history, refresh }: Props) {
  const ended = hasEnded(run);
  const running = run.state === "running";
  const joinable = useCanChange(run) && !ended;
  const loadTimeline = useCallback(() => getTimeline(run.id), [run.id]);
  const timeline = usePolled(loadTimeline, ended ? null : TIMELINE_POLL_MS);
  const monitoringCards = [
    <TimelineCard key="lanes" timeline={timeline} live={running} />,
    <PeerLinksCard key="peers" peers={timeline.value?.peers ?? []} />,
    <div key="group" class="columns">
      <WorkersCard run={run} history={history} />
      <SnapshotHistory runId={run.id} history={history} showsLr={!isExternal(run)} />
    </div>,
    joinable && <JoinCard key="join" run={run} />,
  ];
  const resultCards = [
    <div key="results" class="columns">
      <ResultsCard run={run} />
      <ExportCard run={run} />
    </div>,
    ended && <ReportCard key="report" runId={run.id} />,
  ];
  return (
    <>
      <BottleneckBanner run={run} bottleneck={timeline.value?.bottleneck} />
      <KeyMetrics run={run} history={history} refresh={refresh} />
      <RunCharts run={run} history={history} />
      {/* Once a run has ended, its results matter more than its workers. */}
      {ended ? [...resultCards, ...monitoringCards] : [...monitoringCards, ...resultCards]}
      <ParamServersCard run={run} servers={servers} />
      {Object.keys(run.params).length > 0 && <ParamsCard run={run} />}
      <ModelCard run={run} />
      <CheckpointsCard run={run} version={`${history.revision} ${String(history.checkpointStep)}`} />
      <ChoicesCard choices={run.choices.filter(({ key }) => !isExternal(run) || !SCRIPT_ARGUMENTS.includes(key))} />
      <WorkerDialog runId={run.id} history={history} />
    </>
  );
}
