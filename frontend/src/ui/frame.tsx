// What surrounds every page: the top bar, the state of the connection, and the latest refusal.
import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { signOut } from "../api/session";
import type { Connection } from "../live/connection";
import logo from "../logo.svg";
import { RUNS_LINK } from "../route";
import { FailureToast } from "./failure-toast";

const CONNECTION_LABELS: Record<Connection["status"], string> = {
  connecting: "Connecting…",
  live: "Live",
  reconnecting: "Reconnecting…",
  finished: "",
  refused: "",
};

interface Props {
  title: string;
  /** Absent while signed out. */
  connection?: Connection;
  children: ComponentChildren;
}

export function Frame({ title, connection, children }: Props) {
  useEffect(() => {
    document.title = `${title} · Shoal`;
  }, [title]);
  return (
    <>
      <header class="top-bar">
        <div class="top-bar-content">
          <a class="brand" href={RUNS_LINK}>
            <img src={logo} alt="" width="28" height="28" />
            Shoal
          </a>
          {connection && (
            <>
              <nav aria-label="Pages">
                <a href={RUNS_LINK}>Runs</a>
              </nav>
              <span class="connection" role="status" aria-label="Connection" data-status={connection.status}>
                {CONNECTION_LABELS[connection.status]}
              </span>
              <button class="quiet" onClick={() => signOut()}>
                Sign out
              </button>
            </>
          )}
        </div>
      </header>
      <main data-connection={connection?.status}>
        {connection?.status === "reconnecting" && (
          <p class="notice" data-tone="warn">
            The server is not answering, so this page may be out of date. It will catch up by itself.
          </p>
        )}
        {children}
      </main>
      <FailureToast />
    </>
  );
}
