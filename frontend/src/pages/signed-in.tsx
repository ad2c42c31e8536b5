// Shows the page that the route names, if the token gives access to it.
import type { TokenPermissions } from "../api/types";
import type { Route } from "../route";
import { ComparePage } from "./compare/compare-page";
import { DatasetsPage } from "./datasets/datasets-page";
import { HardwarePage } from "./hardware-page";
import { NewRunPage } from "./new-run/new-run-page";
import { QueuePage } from "./queue/queue-page";
import { ReferencePage } from "./reference/reference-page";
import { RunPage } from "./run/run-page";
import { RunsPage } from "./runs/runs-page";
import { NotSharedPage } from "./share-pages";
import { TeamPage } from "./team/team-page";

export function SignedIn({ route, permissions }: { route: Route; permissions: TokenPermissions }) {
  const sharedRun = permissions.run ?? null;
  if (sharedRun !== null && !(route.page === "run" && route.id === sharedRun)) {
    return <NotSharedPage sharedRun={sharedRun} />;
  }
  switch (route.page) {
    case "runs":
      return <RunsPage />;
    case "run":
      // The key gives each run its own store.
      return <RunPage key={route.id} id={route.id} />;
    case "new":
      return <NewRunPage />;
    case "compare":
      return <ComparePage />;
    case "queue":
      return <QueuePage />;
    case "datasets":
      return <DatasetsPage />;
    case "hardware":
      return <HardwarePage />;
    case "team":
      return <TeamPage />;
    case "api":
      return <ReferencePage />;
  }
}
