// Asks the server what the token allows, and then shows the route's page.
import { useMemo } from "preact/hooks";
import { getSession } from "../api/routes";
import { access, sharing } from "../api/session";
import { unlessMissing } from "../api/transport";
import { Polled } from "../live/polled";
import type { Route } from "../route";
import { Frame } from "../ui/frame";
import { Placeholder } from "../ui/placeholder";
import { useFeed } from "../ui/use-feed";
import { ComparePage } from "./compare/compare-page";
import { DatasetsPage } from "./datasets/datasets-page";
import { HardwarePage } from "./hardware-page";
import { NewRunPage } from "./new/new-run-page";
import { ReferencePage } from "./reference/reference-page";
import { RunPage } from "./run/run-page";
import { RunsPage } from "./runs/runs-page";

async function learnAccess(): Promise<true> {
  sharing.set(null);
  const grant = await unlessMissing(getSession());
  access.set(grant?.access ?? "full");
  sharing.set(grant);
  return true;
}

export function SignedIn({ route }: { route: Route }) {
  const { connection, value: known } = useFeed(useMemo(() => new Polled(learnAccess), []));
  if (!known) {
    return (
      <Frame title="Connecting" connection={connection}>
        <Placeholder connection={connection} />
      </Frame>
    );
  }
  switch (route.page) {
    case "runs":
      return <RunsPage />;
    case "run":
      // The key gives each run a feed of its own.
      return <RunPage key={route.id} id={route.id} />;
    case "new":
      return <NewRunPage />;
    case "compare":
      return <ComparePage />;
    case "datasets":
      return <DatasetsPage />;
    case "hardware":
      return <HardwarePage />;
    case "api":
      return <ReferencePage />;
  }
}
