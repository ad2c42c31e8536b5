// What the list shows while there is no run: how to start one.
import { serverUrl } from "../../api/transport";
import logo from "../../logo.svg";
import { Command } from "../../ui/command";

export function FirstRun() {
  const curl = (route: string) =>
    `curl ${serverUrl()}/api/v1/${route} \\\n  -H "Authorization: Bearer $SHOAL_TOKEN" \\\n  `;
  return (
    <section class="card prompt wide">
      <img src={logo} alt="" width="48" height="48" />
      <h1>No runs yet</h1>
      <p>
        Start one with two requests, and it appears here. First set <code>SHOAL_TOKEN</code> to the token in the link
        that the server printed.
      </p>
      <ol class="steps">
        <li>
          <h2>Upload a data set</h2>
          <p>A numeric CSV file with a header, and the class in its last column.</p>
          <Command text={`${curl("datasets")}-F file=@train.csv`} />
        </li>
        <li>
          <h2>Start a run</h2>
          <p>
            Put the <code>id</code> from the answer in place of <code>ID</code>.
          </p>
          <Command
            text={`${curl("runs")}-H "Content-Type: application/json" \\\n  -d '{"name": "first", "dataset": "ID"}'`}
          />
        </li>
      </ol>
      <p>
        No data at hand? <code>shoal demo</code> trains on built-in handwritten digits.
      </p>
    </section>
  );
}
