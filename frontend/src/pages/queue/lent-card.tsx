// Lists the machines that are lent to the server, or says how to lend one.
import type { LentWorker } from "../../api/types";
import * as format from "../../format";
import { TEAM_LINK } from "../../route";
import { lendCommand } from "../../shell";
import { Card } from "../../ui/card";
import { CopyableText } from "../../ui/copyable-text";
import { LoopbackNote, usePublicUrl } from "../../ui/public-url";
import { useIsAdmin } from "../../ui/use-permissions";
import { RunLabel, type RunLooks } from "./run-label";

export function LentCard({ lent, lookOf }: { lent: readonly LentWorker[]; lookOf: RunLooks }) {
  const usage = (
    <span class="muted">
      For runs whose <code>workers.provider</code> is <code>shared</code>
    </span>
  );
  return (
    <Card title="Lent machines" aside={usage}>
      {lent.length === 0 ? (
        <HowToLend />
      ) : (
        <table class="runs inset" aria-label="Lent workers">
          <thead>
            <tr>
              <th>Machine</th>
              <th>Works for</th>
              <th>Lent by</th>
              <th>Device</th>
              <th class="number">Joined</th>
            </tr>
          </thead>
          <tbody>
            {lent.map((worker) => (
              <LentRow key={worker.id} worker={worker} lookOf={lookOf} />
            ))}
          </tbody>
        </table>
      )}
    </Card>
  );
}

function LentRow({ worker, lookOf }: { worker: LentWorker; lookOf: RunLooks }) {
  const { host, pid, run, owner, device, created_at } = worker;
  return (
    <tr>
      <th scope="row">
        <strong>{host}</strong>
        <small>pid {pid}</small>
      </th>
      <td class="wraps" data-label="Works for">
        {run === null ? <span class="muted">idle</span> : <RunLabel {...lookOf(run)} />}
        {worker.worker !== null && <small>as worker {worker.worker}</small>}
        {worker.failure !== null && <small>Its last work failed: {worker.failure}</small>}
      </td>
      <td class="name" data-label="Lent by">
        {owner}
      </td>
      <td data-label="Device">{device.toUpperCase()}</td>
      <td class="number" data-label="Joined">
        <time dateTime={created_at} title={format.dateTime(created_at)}>
          {format.age(created_at)}
        </time>
      </td>
    </tr>
  );
}

function HowToLend() {
  const url = usePublicUrl();
  const source = useIsAdmin() ? <a href={TEAM_LINK}>the Team page</a> : "an admin";
  return (
    <div class="join">
      <p class="muted">
        No machine is lent. To lend one, get a worker’s token from {source}, and run this on the machine. It then works
        for one run after another, until you stop it.
      </p>
      <CopyableText text={lendCommand(url, "WORKER_TOKEN")} />
      <LoopbackNote url={url} />
    </div>
  );
}
