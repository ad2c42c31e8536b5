// Shows the settings that a script has given as `params`.
import { useCallback } from "preact/hooks";
import { getExactRun } from "../../api/routes";
import type { Run } from "../../api/types";
import { paramTexts } from "../../params";
import { Card } from "../../ui/card";
import { usePolled } from "../../ui/use-polled";

export function ParamsCard({ run: { id, params } }: { run: Run }) {
  // The polled record rounds integers of more than 53 bits, such as seeds.
  const exact = usePolled(
    useCallback(() => getExactRun(id), [id]),
    null,
  ).value;
  return (
    <Card title="Script’s settings">
      <dl class="detail-list">
        {paramTexts(exact?.params ?? params).map(([key, text], index) => (
          <div key={index}>
            <dt>{key}</dt>
            <dd>{text}</dd>
          </div>
        ))}
      </dl>
    </Card>
  );
}
