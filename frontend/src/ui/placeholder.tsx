// Stands in for content that is still loading, or shows the error if the server rejected the request.
import type { ConnectionState } from "../api/connection-state";

export function Placeholder({ connection }: { connection: ConnectionState }) {
  return connection.status === "refused" ? (
    <p class="notice" data-tone="bad" role="alert">
      {connection.detail}
    </p>
  ) : (
    <div class="card placeholder" role="progressbar" aria-label="Loading" />
  );
}
