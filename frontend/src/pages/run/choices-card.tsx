// Shows the values that the server chose for keys that the spec left unset, and why.
import type { Choice } from "../../api/types";
import * as format from "../../format";
import { Card } from "../../ui/card";
import { ServerText } from "../../ui/server-text";

export function ChoicesCard({ choices }: { choices: readonly Choice[] }) {
  if (choices.length === 0) return null;
  return (
    <Card title="Chosen for this run" aside={<span class="muted">Set a key in the spec to override it</span>}>
      <dl class="detail-list choices">
        {choices.map((choice) => (
          <div key={choice.key}>
            <dt>
              <code>{choice.key}</code>
            </dt>
            <dd>
              <strong>{describeValue(choice)}</strong>
              <small>
                <ServerText text={choice.reason} />
              </small>
            </dd>
          </div>
        ))}
      </dl>
    </Card>
  );
}

/** Formats a choice's value. The last word of its key names the unit. */
function describeValue({ key, value }: Choice): string {
  if (typeof value === "number" && key.endsWith("_bytes")) return format.bytes(value);
  if (typeof value === "number" && key.endsWith("_seconds")) return format.duration(value);
  return typeof value === "string" ? value : JSON.stringify(value);
}
