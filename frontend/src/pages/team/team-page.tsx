// The page on which an admin manages tokens and reads the audit log.
import { useMemo, useState } from "preact/hooks";
import { listTokens } from "../../api/team-routes";
import type { NewToken } from "../../api/types";
import { PolledStore } from "../../live/polled-store";
import { RUNS_LINK } from "../../route";
import { Card } from "../../ui/card";
import { PageLayout } from "../../ui/page-layout";
import { Placeholder } from "../../ui/placeholder";
import { useIsAdmin } from "../../ui/use-permissions";
import { useStore } from "../../ui/use-store";
import { AuditCard } from "./audit-card";
import { TokenForm } from "./token-form";
import { TokenSecret } from "./token-secret";
import { TokenTable } from "./token-table";

const POLL_MS = 5_000;

export function TeamPage() {
  if (useIsAdmin()) return <AdminView />;
  return (
    <PageLayout title="Team">
      <section class="card prompt">
        <h1>This page is for admins</h1>
        <p>Only an admin can manage tokens and read the audit log.</p>
        <a href={RUNS_LINK}>See all runs</a>
      </section>
    </PageLayout>
  );
}

function AdminView() {
  const store = useMemo(() => new PolledStore(listTokens, POLL_MS), []);
  const { connection, value: tokens } = useStore(store);
  const [created, setCreated] = useState<NewToken>();
  // If this refresh fails, the poll retries.
  const refresh = () => store.refresh().catch(() => undefined);
  async function showCreated(token: NewToken) {
    setCreated(token);
    await refresh();
  }
  async function forgetRevoked(name: string) {
    setCreated((shown) => (shown?.name === name ? undefined : shown));
    await refresh();
  }
  return (
    <PageLayout title="Team" connection={connection}>
      <div class="page-heading">
        <h1>Team</h1>
      </div>
      {tokens ? (
        <>
          <Card title="Tokens" class="tokens">
            <TokenForm onCreated={showCreated} />
            {created && <TokenSecret created={created} onDone={() => setCreated(undefined)} />}
            <TokenTable tokens={tokens} onRevoked={forgetRevoked} />
          </Card>
          <AuditCard names={tokens.map(({ name }) => name)} />
        </>
      ) : (
        <Placeholder connection={connection} />
      )}
    </PageLayout>
  );
}
