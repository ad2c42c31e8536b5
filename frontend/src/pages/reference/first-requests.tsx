// Shows the curl commands that lead from a file to predictions.
import { serverUrl } from "../../api/transport";
import { Card } from "../../ui/card";
import { CopyableText } from "../../ui/copyable-text";
import { ServerText } from "../../ui/server-text";
import { curlExample } from "./curl-examples";

const STEPS = [
  {
    method: "POST",
    path: "/datasets",
    text: "Upload a table. Its last column is the target, unless you add `-F target=NAME`.",
  },
  { method: "POST", path: "/runs", text: "Train on it. `DATASET_ID` is the `id` in the first answer." },
  {
    method: "GET",
    path: "/runs/{id}?wait=60",
    text: "Wait up to a minute for the run to end. `RUN_ID` is the `id` in the second answer.",
  },
  { method: "POST", path: "/runs/{id}/predict", text: "Get predictions for a file’s rows, as CSV." },
];

export function FirstRequests() {
  return (
    <Card
      title="From a file to predictions"
      class="first-requests"
      aside={
        <small>
          Set <code>SHOAL_TOKEN</code> to your token first.
        </small>
      }
    >
      <ol>
        {STEPS.map((step, index) => (
          <li key={step.path}>
            <p>
              {index + 1}. <ServerText text={step.text} />
            </p>
            <CopyableText text={curlExample(serverUrl(), step) ?? ""} />
          </li>
        ))}
      </ol>
    </Card>
  );
}
