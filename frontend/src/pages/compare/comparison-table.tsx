// Shows a table with a column for each compared run.
import type { ComponentChildren } from "preact";
import { runLink } from "../../route";
import { Card } from "../../ui/card";
import type { ComparedRun } from "./compared-runs";
import type { ComparisonRow } from "./differences";
import { RunName } from "./run-name";

interface Props {
  title: string;
  aside?: ComponentChildren;
  comparedRuns: readonly ComparedRun[];
  /** The runs whose columns are marked as the best. */
  winners?: readonly ComparedRun[];
  rows: readonly ComparisonRow[];
  /** The content to show above the table. */
  children?: ComponentChildren;
}

export function ComparisonTable({ title, aside, comparedRuns, winners = [], rows, children }: Props) {
  return (
    <Card title={title} aside={aside} class="side-by-side">
      {children}
      {rows.length > 0 && (
        <div class="scroll-table" role="group" aria-label={`${title}, side by side`} tabIndex={0}>
          <table style={{ "--runs": comparedRuns.length }}>
            <thead>
              <tr>
                <th>
                  <span class="visually-hidden">Item</span>
                </th>
                {comparedRuns.map((item, index) => (
                  <th key={item.run.id}>
                    <a href={runLink(item.run.id)}>
                      <RunName comparedRun={item} index={index} />
                    </a>
                    {winners.includes(item) && <span class="winner">Best</span>}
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
