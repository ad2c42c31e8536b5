// A run's group: its shards, its workers, and the control that adds one.
import { useEffect, useState } from "preact/hooks";
import * as api from "../../api/routes";
import { hasEnded } from "../../api/states";
import type { Run } from "../../api/types";
import type { History } from "../../live/history";
import { ActionButton } from "../../ui/action-button";
import { Card } from "../../ui/card";
import { ShardMap } from "./shard-map";
import { WorkerTable } from "./worker-table";

export function WorkersCard({ run, history }: { run: Run; history: History }) {
  const snapshot = history.snapshots.at(-1);
  const ended = hasEnded(run);
  return (
    <Card title="Workers and shards" class="group" aside={!ended && <AddWorker run={run} />}>
      {!ended && <ShardMap snapshot={snapshot} />}
      <WorkerTable runId={run.id} workers={history.workers} snapshot={snapshot} />
    </Card>
  );
}

function AddWorker({ run }: { run: Run }) {
  // Every server has these two, so the control works before the list arrives, and if it never does.
  const [providers, setProviders] = useState(["thread", "process"]);
  const [wanted, setWanted] = useState(run.spec.workers?.provider);
  useEffect(() => void api.listProviders().then(setProviders, () => undefined), []);
  const provider = providers.find((name) => name === wanted) ?? providers[0];
  if (provider === undefined) return null;
  return (
    <div class="buttons">
      <select aria-label="Provider" value={provider} onChange={(event) => setWanted(event.currentTarget.value)}>
        {providers.map((name) => (
          <option key={name}>{name}</option>
        ))}
      </select>
      <ActionButton class="primary" icon="plus" action={() => api.addWorker(run.id, provider)}>
        Add worker
      </ActionButton>
    </div>
  );
}
