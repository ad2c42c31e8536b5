// A table with a column for each compared run.
import type { ComponentChildren } from "preact";
import { runLink } from "../../route";
import { Card } from "../../ui/card";
import type { Contender } from "./contenders";
import type { Row } from "./differences";
import { seriesColour } from "./overlay";

interface Props {
  title: string;
  aside?: ComponentChildren;
  contenders: readonly Contender[];
  rows: readonly Row[];
  /** Shown above the table. */
  children?: ComponentChildren;
}

export function SideBySide({ title, aside, contenders, rows, children }: Props) {
  return (
    <Card title={title} aside={aside} class="side-by-side">
      {children}
      {rows.length > 0 && (
        <div class="sheet" role="group" aria-label={`${title}, side by side`} tabIndex={0}>
          <table>
            <thead>
              <tr>
                <th>
                  <span class="unseen">Item</span>
                </th>
                {contenders.map(({ run }, index) => (
                  <th key={run.id} style={{ "--colour": `var(${seriesColour(index)})` }}>
                    <a class="swatched" href={runLink(run.id)}>
                      {run.name || run.id}
                    </a>
                  </th>
                ))}
              </tr>
            </thead>
            <tbody>
              {rows.map(({ label, cells, differs }) => (
                <tr key={label} data-differs={differs}>
                  <th scope="row">{label}</th>
                  {cells.map((cell, index) => (
                    <td key={index}>{cell}</td>
                  ))}
                </tr>
              ))}
            </tbody>
          </table>
        </div>
      )}
    </Card>
  );
}
