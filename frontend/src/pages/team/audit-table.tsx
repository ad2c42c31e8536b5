// Shows a row for each entry of the audit log.
import type { AuditEntry } from "../../api/types";
import * as format from "../../format";
import { runLink } from "../../route";

export function AuditTable({ entries }: { entries: readonly AuditEntry[] }) {
  return (
    <table class="runs inset audit" aria-label="Changes">
      <thead>
        <tr>
          <th>Change</th>
          <th>By</th>
          <th>Run or data set</th>
          <th class="number">Time</th>
        </tr>
      </thead>
      <tbody>
        {entries.map((entry) => (
          <AuditRow key={`${entry.time} ${entry.request}`} entry={entry} />
        ))}
      </tbody>
    </table>
  );
}

function AuditRow({ entry: { time, token, action, request, run, dataset, detail } }: { entry: AuditEntry }) {
  return (
    <tr>
      <th scope="row">
        <strong>{action.replaceAll("_", " ")}</strong> <code class="muted">{request}</code>
        {detail !== null && (
          <small>
            <code>{JSON.stringify(detail)}</code>
          </small>
        )}
      </th>
      <td class="name" data-label="By">
        {token ?? <span class="muted">a run’s ticket</span>}
      </td>
      <td class="name" data-label="Run or data set">
        {run === null ? <code>{dataset ?? "–"}</code> : <a href={runLink(run)}>{run}</a>}
      </td>
      <td class="number" data-label="Time">
        <time dateTime={time} title={time}>
          {format.dateTime(time)}
        </time>
      </td>
    </tr>
  );
}
