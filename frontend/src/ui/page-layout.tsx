// Lays out what surrounds every page: the top bar, the state of the connection, and the latest error.
import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import type { ConnectionState } from "../api/connection-state";
import { linkNotice } from "../api/session";
import { leaveShare, signOut } from "../api/sign-in";
import * as format from "../format";
import logo from "../logo.svg";
import { isAdmin } from "../permissions";
import { API_LINK, DATASETS_LINK, HARDWARE_LINK, parseRoute, QUEUE_LINK, RUNS_LINK, TEAM_LINK } from "../route";
import { FailureToast } from "./failure-toast";
import { Icon } from "./icon";
import { SignedInAs } from "./signed-in-as";
import { switchTheme, theme } from "./theme";
import { useObservable } from "./use-observable";
import { usePermissions } from "./use-permissions";

const PAGES = [
  { page: "runs", link: RUNS_LINK, label: "Runs" },
  { page: "queue", link: QUEUE_LINK, label: "Queue" },
  { page: "datasets", link: DATASETS_LINK, label: "Data sets" },
  { page: "hardware", link: HARDWARE_LINK, label: "Hardware" },
  { page: "team", link: TEAM_LINK, label: "Team", adminsOnly: true },
  { page: "api", link: API_LINK, label: "API" },
];

const CONNECTION_LABELS: Record<ConnectionState["status"], string> = {
  connecting: "Connecting…",
  live: "Live",
  reconnecting: "Reconnecting…",
  finished: "",
  refused: "",
};

interface Props {
  title: string;
  /** The state of the page's connection. It is absent while the user is signed out. */
  connection?: ConnectionState;
  children: ComponentChildren;
}

export function PageLayout({ title, connection, children }: Props) {
  useEffect(() => {
    document.title = `${title} · Shoal`;
  }, [title]);
  const dark = useObservable(theme) === "dark";
  const permissions = usePermissions();
  const notice = useObservable(linkNotice);
  const isShared = permissions?.access === "share";
  const hasPages = permissions !== null && !isShared;
  const current = parseRoute(location.hash).page;
  return (
    <>
      {/* This is a button and not a link, because the router owns the URL's fragment. */}
      <button class="skip" onClick={() => document.querySelector("main")?.focus()}>
        Skip to the content
      </button>
      <header class="top-bar">
        <div class="top-bar-content">
          <a class="brand" href={hasPages ? RUNS_LINK : undefined}>
            <img src={logo} alt="" width="28" height="28" />
            Shoal
          </a>
          {hasPages && (
            <nav aria-label="Pages">
              {PAGES.filter(({ adminsOnly }) => !adminsOnly || isAdmin(permissions)).map(({ page, link, label }) => (
                <a key={page} href={link} aria-current={page === current ? "page" : undefined}>
                  {label}
                </a>
              ))}
            </nav>
          )}
          {connection && (
            <span class="connection" role="status" aria-label="Connection" data-status={connection.status}>
              {CONNECTION_LABELS[connection.status]}
            </span>
          )}
          <div class="tools">
            {permissions && <SignedInAs permissions={permissions} />}
            <button
              class="quiet square"
              aria-label={`Switch to the ${dark ? "light" : "dark"} theme`}
              onClick={switchTheme}
            >
              <Icon name={dark ? "sun" : "moon"} />
            </button>
            {(permissions ?? connection) && (
              <button class="quiet" onClick={isShared ? leaveShare : signOut}>
                {isShared ? "Sign in" : "Sign out"}
              </button>
            )}
          </div>
        </div>
      </header>
      <main tabIndex={-1} data-connection={connection?.status}>
        {connection?.status === "reconnecting" && (
          <p class="notice" data-tone="warn">
            The server is not answering, so this page may be out of date. It will catch up by itself.
          </p>
        )}
        {notice && (
          <p class="notice" data-tone="warn" role="alert">
            {notice}
          </p>
        )}
        {isShared && permissions.expires && (
          <p class="muted">Shared with you until {format.dateTime(permissions.expires)}.</p>
        )}
        {children}
      </main>
      <FailureToast />
    </>
  );
}
