// Shows a run's parameter servers: the slice that each holds, the buttons that end it, and how to start a missing one.
import { useEffect, useState } from "preact/hooks";
import { hasEnded } from "../../api/final-states";
import * as api from "../../api/routes";
import type { ParamServer, Run } from "../../api/types";
import * as format from "../../format";
import { ActionButton } from "../../ui/action-button";
import { Card } from "../../ui/card";
import { useCanChange } from "../../ui/use-permissions";
import { JoinCommand } from "./join-command";
import { MemberTable } from "./member-table";

const EMBEDDED_ID = 0;

export function ParamServersCard({ run, servers }: { run: Run; servers: readonly ParamServer[] }) {
  // The slices reach the end of the parameter vector once its last server has joined, so they stand in until the count
  // arrives.
  const [parameterCount, setParameterCount] = useState(0);
  useEffect(() => void api.countParameters(run.id).then(setParameterCount, () => undefined), [run.id]);
  const total = servers
    .flatMap(({ slices }) => slices)
    .reduce((largest, { end }) => Math.max(largest, end), parameterCount);
  const { count = 0, provider } = run.spec.param_servers ?? {};
  const missing = count - servers.filter((server) => !hasEnded(server)).length;
  const canChange = useCanChange(run);
  const size = total > 0 && <span class="muted">{format.plural(total, "parameter")}</span>;
  return (
    <Card title="Parameter servers" class="group" aside={size}>
      {provider === "manual" && missing > 0 && !hasEnded(run) && (
        <div class="missing">
          <strong>
            Start {missing} more of {format.plural(count, "parameter server")}
          </strong>
          {canChange && <JoinCommand run={run} as="param-server" />}
        </div>
      )}
      <MemberTable
        label="Parameter servers"
        noun="server"
        members={servers}
        name={({ id }) => (
          <>
            <span class="visually-hidden">Parameter server </span>
            {id}
          </>
        )}
        columns={[{ label: "Slice", class: "slice", cell: ({ slices }) => <SliceBar slices={slices} total={total} /> }]}
        actions={(server) => canChange && server.id !== EMBEDDED_ID && <Actions run={run} server={server} />}
      />
    </Card>
  );
}

function SliceBar({ slices, total }: { slices: ParamServer["slices"]; total: number }) {
  const held = slices.reduce((sum, { start, end }) => sum + end - start, 0);
  if (held === 0) return <span class="muted">none, since there are more servers than blocks</span>;
  const ranges = slices.map(({ start, end }) => `${format.count(start)}–${format.count(end - 1)}`).join(", ");
  return (
    <>
      <div class="vector" role="img" aria-label={`Parameters ${ranges} of ${format.count(total)}`}>
        {slices.map(({ start, end }) => (
          <span key={start} style={{ left: `${(start / total) * 100}%`, width: `${((end - start) / total) * 100}%` }} />
        ))}
      </div>
      <small>
        {ranges} · {format.percent(held / total, 0)}
      </small>
    </>
  );
}

function Actions({ run, server: { id, state } }: { run: Run; server: ParamServer }) {
  return (
    <>
      {state !== "leaving" && (
        <ActionButton
          class="small"
          label={`Stop parameter server ${id}`}
          title={`Save the slice of server ${id}, then end it. Its replacement repeats no step`}
          action={() => api.removeParamServer(run, id, { force: false })}
        >
          Stop
        </ActionButton>
      )}
      <ActionButton
        class="small quiet destructive"
        label={`Kill parameter server ${id}`}
        title={`End server ${id} at once. The run goes back to its latest saved state`}
        action={() => api.removeParamServer(run, id, { force: true })}
      >
        Kill
      </ActionButton>
    </>
  );
}
