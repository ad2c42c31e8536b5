// Shows the precision, recall and F1 of each class.
import { useState } from "preact/hooks";
import type { ClassMetrics } from "../../api/run-routes";
import * as format from "../../format";

/** With more classes than this, only the weakest are shown until the user asks for all. */
const MAX_CLASSES_SHOWN = 12;

export function ClassTable({ classes }: { classes: readonly ClassMetrics[] }) {
  const [showAll, setShowAll] = useState(false);
  const many = classes.length > MAX_CLASSES_SHOWN;
  // A class with rows but no F1 sorts first, and a class with no rows sorts last.
  const sortKey = ({ f1, rows }: ClassMetrics) => f1 ?? (rows > 0 ? 0 : 2);
  const shown =
    many && !showAll ? classes.toSorted((a, b) => sortKey(a) - sortKey(b)).slice(0, MAX_CLASSES_SHOWN) : classes;
  return (
    <div>
      <table class="grid classes" aria-label="Figures by class">
        <thead>
          <tr>
            <th>{many && !showAll ? "Weakest classes" : "Class"}</th>
            {["Precision", "Recall", "F1", "Rows"].map((label) => (
              <th key={label} class="number">
                {label}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {shown.map((metrics) => (
            <tr key={metrics.class}>
              <th scope="row">{metrics.class}</th>
              <td class="number">{format.percent(metrics.precision)}</td>
              <td class="number">{format.percent(metrics.recall)}</td>
              <td class="number">{format.percent(metrics.f1)}</td>
              <td class="number">{format.count(metrics.rows)}</td>
            </tr>
          ))}
        </tbody>
      </table>
      {many && (
        <button class="quiet centred" onClick={() => setShowAll(!showAll)}>
          {showAll ? "Show the weakest" : `Show all ${format.count(classes.length)} classes`}
        </button>
      )}
    </div>
  );
}
