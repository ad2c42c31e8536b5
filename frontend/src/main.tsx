// Starts the dashboard: it removes the token from the URL, then shows the page that the URL names.
import { render } from "preact";
import "uplot/dist/uPlot.min.css";
// These styles are imported before the pages, whose own styles may build on them.
import "./styles/theme.css";
import "./styles/layout.css";
import "./styles/controls.css";
import "./styles/tables.css";
import "./styles/charts.css";
import "./styles/run.css";
import "./styles/members.css";
import "./styles/new-run.css";
import "./styles/compare.css";
import "./styles/reference.css";
import "./styles/queue.css";
import "./styles/team.css";
import { linkNotice, session } from "./api/session";
import { startSession, submitToken } from "./api/sign-in";
import { Observable } from "./observable";
import { ShareEndedPage } from "./pages/share-pages";
import { SignInPage } from "./pages/sign-in-page";
import { SignedIn } from "./pages/signed-in";
import { parseRoute, type Route, splitToken } from "./route";
import { PageLayout } from "./ui/page-layout";
import { Placeholder } from "./ui/placeholder";
import { useObservable } from "./ui/use-observable";

function readRoute(): Route {
  const link = splitToken(location.hash);
  if (link) {
    history.replaceState(null, "", link.hash);
    if (link.token) submitToken(link.token);
  }
  return parseRoute(location.hash);
}

const currentRoute = new Observable(readRoute());
startSession();
addEventListener("hashchange", () => {
  linkNotice.set(null);
  currentRoute.set(readRoute());
  scrollTo(0, 0);
});

function App() {
  const route = useObservable(currentRoute);
  const current = useObservable(session);
  switch (current.status) {
    case "checking":
      return (
        <PageLayout title="Connecting" connection={current.connection}>
          <Placeholder connection={current.connection} />
        </PageLayout>
      );
    case "closed":
      return current.reason === "share-ended" ? <ShareEndedPage /> : <SignInPage reason={current.reason} />;
    case "open":
      return <SignedIn key={current.token} route={route} permissions={current.permissions} />;
  }
}

render(<App />, document.getElementById("app") ?? document.body);
