// Lists the server's warnings about a data set.
import { ServerText } from "./server-text";

export function Warnings({ warnings }: { warnings: readonly string[] }) {
  if (warnings.length === 0) return null;
  return (
    <ul class="notice warnings" data-tone="warn" aria-label="Warnings">
      {warnings.map((warning) => (
        <li key={warning}>
          <ServerText text={warning} />
        </li>
      ))}
    </ul>
  );
}
