// Shows the command that joins a process to a run by hand, with a ticket that is valid for that run only.
import { useCallback, useState } from "preact/hooks";
import { isExternal } from "../../api/external-runs";
import type { RunIdentity } from "../../api/run-identity";
import { getTicket } from "../../api/run-routes";
import type { Run } from "../../api/types";
import { Card } from "../../ui/card";
import { CopyableText } from "../../ui/copyable-text";
import { usePolled } from "../../ui/use-polled";

export function JoinCard({ run }: { run: Run }) {
  // The ticket is a secret, so it stays hidden until it is needed, in case the screen is shared.
  const [shown, setShown] = useState(run.spec.workers?.provider === "manual");
  return (
    <Card title="Join from another machine">
      {shown ? (
        <>
          <JoinCommand run={run} as="worker" />
          {run.reproducible && (
            <small>
              A worker on another kind of device, such as a GPU among CPUs, stops this run from being reproducible.
            </small>
          )}
        </>
      ) : (
        <div class="join-offer">
          <p class="muted">
            Any machine with {isExternal(run) ? "the script" : "Shoal"} can work on this run, and leave it at any time.
          </p>
          <button onClick={() => setShown(true)}>Show the command</button>
        </div>
      )}
    </Card>
  );
}

export function JoinCommand({ run: { id, created_at }, as }: { run: RunIdentity; as: "worker" | "param-server" }) {
  const load = useCallback(() => getTicket({ id, created_at }), [id, created_at]);
  const { value: ticket, failed } = usePolled(load, null);
  if (!ticket) return <p class="muted">{failed ? "The server gave no ticket. Asking again…" : "Getting a ticket…"}</p>;
  const { command, param_server_command, missing, url } = ticket;
  const isScript = as === "worker" && command.endsWith("SCRIPT");
  return (
    <div class="join">
      {missing && (
        <p class="notice" data-tone="warn">
          {missing}
        </p>
      )}
      <p class="muted">
        Run this on {missing ? "the server’s machine" : "the other machine"}. Its ticket is good for this run alone.
      </p>
      <CopyableText text={as === "worker" ? command : param_server_command} />
      {url.startsWith("https:") && (
        <p class="muted">
          If that machine does not trust the server’s certificate, add{" "}
          <code>{isScript ? "SHOAL_CA=FILE" : "--ca FILE"}</code> with the certificate, or its authority’s, in PEM.
        </p>
      )}
    </div>
  );
}
