// Shows the runs in the order of the queue, with the workers that each has and why it has no more.
import { setPriority } from "../../api/routes";
import type { QueuedRun } from "../../api/types";
import * as format from "../../format";
import { PriorityControl } from "../../ui/priority-control";
import { ServerText } from "../../ui/server-text";
import { StateBadge } from "../../ui/state-badge";
import { useCanChange } from "../../ui/use-permissions";
import { RunLabel, type RunLook, type RunLooks } from "./run-label";

interface Props {
  runs: readonly QueuedRun[];
  lookOf: RunLooks;
  refresh: () => Promise<void>;
}

export function QueueTable({ runs, lookOf, refresh }: Props) {
  if (runs.length === 0) return <p class="muted">No run is training or waiting.</p>;
  return (
    <table class="runs inset queue" aria-label="Runs in the queue">
      <thead>
        <tr>
          <th>Run</th>
          <th>State</th>
          <th class="number" title="The workers that it has now">
            Has
          </th>
          <th class="number" title="Its share of the workers. What it has differs while slots move between runs">
            Granted
          </th>
          <th class="number">Wants</th>
          <th class="number">Priority</th>
        </tr>
      </thead>
      <tbody>
        {runs.map((queued) => (
          <QueueRow key={queued.run} queued={queued} look={lookOf(queued.run)} refresh={refresh} />
        ))}
      </tbody>
    </table>
  );
}

function QueueRow({ queued, look, refresh }: { queued: QueuedRun; look: RunLook; refresh: Props["refresh"] }) {
  const { run, name, owner, state, held, granted, wanted, min, priority, reason } = queued;
  const canChange = useCanChange(queued);
  return (
    <tr>
      <th scope="row">
        <RunLabel {...look} />
        <div class="labels">
          {name && <code>{run}</code>}
          <span>by {owner}</span>
        </div>
        {reason && (
          <small>
            <ServerText text={reason} />
          </small>
        )}
      </th>
      <td class="state">
        <StateBadge state={state} />
      </td>
      <td class="number" data-label="Has">
        {format.count(held)}
      </td>
      <td class="number" data-label="Granted">
        {format.count(granted)}
      </td>
      <td class="number" data-label="Wants">
        {format.count(wanted)}
        <small>at least {format.count(min)}</small>
      </td>
      <td class="number actions" data-label="Priority">
        {canChange ? (
          <PriorityControl
            label={`Priority of ${look.name}`}
            current={priority}
            onSet={(typed) => setPriority(run, typed).then(refresh)}
          />
        ) : (
          priority
        )}
      </td>
    </tr>
  );
}
