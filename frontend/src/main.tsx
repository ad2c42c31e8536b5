// Starts the dashboard: takes the token out of the address, then shows the page that the address names.
import { render } from "preact";
import "uplot/dist/uPlot.min.css";
// Before the pages, which may bring styles that build on these.
import "./styles/theme.css";
import "./styles/frame.css";
import "./styles/controls.css";
import "./styles/tables.css";
import "./styles/charts.css";
import "./styles/run.css";
import "./styles/group.css";
import "./styles/new-run.css";
import "./styles/compare.css";
import "./styles/reference.css";
import { session, signIn } from "./api/session";
import { Observable } from "./observable";
import { SignInPage } from "./pages/sign-in-page";
import { SignedIn } from "./pages/signed-in";
import { parseRoute, type Route, splitToken } from "./route";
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
  return <SignedIn key={token} route={route} />;
}

render(<App />, document.getElementById("app") ?? document.body);
