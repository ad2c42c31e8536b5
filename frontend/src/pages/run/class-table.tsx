// Precision, recall and F1 for each class.
import { useState } from "preact/hooks";
import type { ClassFigures } from "../../api/run-routes";
import * as format from "../../format";

/** Of more classes than this, the weakest are shown unasked. */
const MOST_SHOWN = 12;

export function ClassTable({ classes }: { classes: readonly ClassFigures[] }) {
  const [showAll, setShowAll] = useState(false);
  const many = classes.length > MOST_SHOWN;
  const weakness = ({ f1, rows }: ClassFigures) => f1 ?? (rows > 0 ? 0 : 2);
  const shown = many && !showAll ? classes.toSorted((a, b) => weakness(a) - weakness(b)).slice(0, MOST_SHOWN) : classes;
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
          {shown.map((figures) => (
            <tr key={figures.class}>
              <th scope="row">{figures.class}</th>
              <td class="number">{format.percent(figures.precision)}</td>
              <td class="number">{format.percent(figures.recall)}</td>
              <td class="number">{format.percent(figures.f1)}</td>
              <td class="number">{format.count(figures.rows)}</td>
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
