// Starts the dashboard: takes the token out of the address, then shows the page that the address names.
import { render } from "preact";
import "uplot/dist/uPlot.min.css";
import { session, signIn } from "./api/session";
import { Observable } from "./observable";
import { RunPage } from "./pages/run/run-page";
import { RunsPage } from "./pages/runs/runs-page";
import { SignInPage } from "./pages/sign-in-page";
import { parseRoute, type Route, splitToken } from "./route";
import "./styles/theme.css";
import "./styles/frame.css";
import "./styles/controls.css";
import "./styles/tables.css";
import "./styles/charts.css";
import "./styles/run.css";
import "./styles/group.css";
import { useObservable } from "./ui/use-observable";

function readAddress(): Route {
  const link = splitToken(location.hash);
  if (link) {
    history.replaceState(null, "", link.hash);
    if (link.token) signIn(link.token);
  }
  return parseRoute(location.hash);
}

const address = new Observable(readAddress());
addEventListener("hashchange", () => {
  address.set(readAddress());
  scrollTo(0, 0);
});

function App() {
  const route = useObservable(address);
  const { token, refused } = useObservable(session);
  if (token === null) return <SignInPage refused={refused} />;
  // The keys give each run, and each token, a feed of its own.
  return route.page === "run" ? <RunPage key={`${route.id} ${token}`} id={route.id} /> : <RunsPage key={token} />;
}

render(<App />, document.getElementById("app") ?? document.body);
