// What stands in for something that is still loading, or that the server refused.
import type { Connection } from "../live/connection";

export function Placeholder({ connection }: { connection: Connection }) {
  return connection.status === "refused" ? (
    <p class="notice" data-tone="bad" role="alert">
      {connection.detail}
    </p>
  ) : (
    <div class="card placeholder" role="progressbar" aria-label="Loading" />
  );
}
