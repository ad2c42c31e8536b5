// The page that shows which run has each of the server's slots, and which runs wait.
import { useMemo } from "preact/hooks";
import { getQueue } from "../../api/team-routes";
import type { Queue } from "../../api/types";
import { PolledStore } from "../../live/polled-store";
import { Card } from "../../ui/card";
import { PageLayout } from "../../ui/page-layout";
import { Placeholder } from "../../ui/placeholder";
import { useStore } from "../../ui/use-store";
import { workerHue } from "../run/worker-badge";
import { LentCard } from "./lent-card";
import { PoolView } from "./pool-view";
import { QueueTable } from "./queue-table";
import type { RunLooks } from "./run-label";
import { assignColours } from "./slots";

const POLL_MS = 1_000;

interface ColouredQueue extends Queue {
  colours: ReadonlyMap<string, number>;
}

async function loadQueue(previous: ColouredQueue | undefined): Promise<ColouredQueue> {
  const queue = await getQueue();
  const ids = queue.runs.map(({ run }) => run);
  return { ...queue, colours: assignColours(ids, previous?.colours) };
}

export function QueuePage() {
  const store = useMemo(() => new PolledStore(loadQueue, POLL_MS), []);
  const { connection, value: queue } = useStore(store);
  return (
    <PageLayout title="Queue" connection={connection}>
      <div class="page-heading">
        <h1>Queue</h1>
      </div>
      {queue ? <Sections queue={queue} refresh={() => store.refresh()} /> : <Placeholder connection={connection} />}
    </PageLayout>
  );
}

function Sections({ queue, refresh }: { queue: ColouredQueue; refresh: () => Promise<void> }) {
  const { pools, runs, lent, colours } = queue;
  const names = new Map(runs.map(({ run, name }) => [run, name]));
  const lookOf: RunLooks = (id) => ({ id, name: names.get(id) || id, hue: workerHue(colours.get(id) ?? 0) });
  return (
    <>
      <Card title="Slots">
        {pools.length === 0 && <p class="muted">The server sets no limits, and no machine is lent to it.</p>}
        <div class="pools">
          {pools.map((pool) => (
            <PoolView key={`${pool.unit} ${pool.name} ${pool.device ?? ""}`} pool={pool} lookOf={lookOf} />
          ))}
        </div>
      </Card>
      <Card title="Runs" aside={<span class="muted">By priority and then by age, with paused runs last</span>}>
        <QueueTable runs={runs} lookOf={lookOf} refresh={refresh} />
      </Card>
      <LentCard lent={lent} lookOf={lookOf} />
    </>
  );
}
