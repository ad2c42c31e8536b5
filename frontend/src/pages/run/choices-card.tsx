// What a strategy or the hardware chose where the spec was silent, and why.
import type { Choice } from "../../api/types";
import * as format from "../../format";
import { Card } from "../../ui/card";

export function ChoicesCard({ choices }: { choices: readonly Choice[] }) {
  if (choices.length === 0) return null;
  return (
    <Card title="Chosen for this run" aside={<span class="soft">Set a key in the spec to override it</span>}>
      <dl class="facts choices">
        {choices.map((choice) => (
          <div key={choice.key}>
            <dt>
              <code>{choice.key}</code>
            </dt>
            <dd>
              <strong>{describeValue(choice)}</strong>
              <small>{choice.reason}</small>
            </dd>
          </div>
        ))}
      </dl>
    </Card>
  );
}

/** A key's last word names its unit. */
function describeValue({ key, value }: Choice): string {
  if (typeof value === "number" && key.endsWith("_bytes")) return format.bytes(value);
  if (typeof value === "number" && key.endsWith("_seconds")) return format.duration(value);
  return typeof value === "string" ? value : JSON.stringify(value);
}
