// Shows a classifier's confusion matrix, as a table or as a heat map.
import * as format from "../../format";

/** With more classes than this, the counts no longer fit in their cells. */
const MAX_LABELLED_CELLS = 16;
const SHADES = 10;
const MAX_MISTAKES = 5;

interface Props {
  classes: readonly string[];
  /** The counts, with a row for each actual class and a column for each predicted class. */
  counts: readonly (readonly number[])[];
}

export function ConfusionMatrix({ classes, counts }: Props) {
  const cells = counts.map((row, actual) => {
    const total = row.reduce((sum, count) => sum + count, 0);
    return row.map((count, predicted) => ({ actual, predicted, count, fraction: total ? count / total : 0 }));
  });
  if (classes.length > MAX_LABELLED_CELLS) return <HeatMap classes={classes} cells={cells.flat()} />;
  return (
    <div class="matrix-frame" tabIndex={0} role="group" aria-label="Confusion">
      <table
        class="matrix"
        aria-label="Confusion matrix"
        data-upright={classes.some((name) => name.length > 3) && classes.length > 5}
      >
        <thead>
          <tr>
            <td class="muted">actual&nbsp;↓ predicted&nbsp;→</td>
            {classes.map((name, index) => (
              <th key={index} scope="col" title={name}>
                <span>{name}</span>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {cells.map((row, index) => (
            <tr key={index}>
              <th scope="row" title={classes[index]}>
                <span>{classes[index]}</span>
              </th>
              {row.map(({ actual, predicted, count, fraction }) => (
                <td
                  key={predicted}
                  data-correct={actual === predicted}
                  data-none={count === 0}
                  style={{ "--share": Math.sqrt(fraction) }}
                  title={`${format.percent(fraction)} of ${classes[actual] ?? ""} was predicted as ${classes[predicted] ?? ""}`}
                >
                  {format.count(count)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

interface Cell {
  actual: number;
  predicted: number;
  count: number;
  fraction: number;
}

/** Draws one SVG path for each shade, because a hundred classes make ten thousand cells. */
function HeatMap({ classes, cells }: { classes: readonly string[]; cells: Cell[] }) {
  const filled = cells.filter(({ count }) => count > 0);
  const mistakes = filled.filter(({ actual, predicted }) => actual !== predicted).sort((a, b) => b.count - a.count);
  const path = (correct: boolean, shade: number) =>
    filled
      .filter(
        (cell) =>
          (cell.actual === cell.predicted) === correct && Math.ceil(Math.sqrt(cell.fraction) * SHADES) === shade,
      )
      .map(({ actual, predicted }) => `M${predicted} ${actual}h1v1h-1z`)
      .join("");
  return (
    <div class="heat-map">
      <svg viewBox={`0 0 ${classes.length} ${classes.length}`} role="img">
        <title>Confusion matrix: actual classes down, and predicted ones across</title>
        {[true, false].flatMap((correct) =>
          Array.from({ length: SHADES }, (_, shade) => (
            <path
              key={`${String(correct)} ${shade}`}
              data-correct={correct}
              opacity={(shade + 1) / SHADES}
              d={path(correct, shade + 1)}
            />
          )),
        )}
      </svg>
      <div>
        <h3>Commonest mistakes</h3>
        <ol>
          {mistakes.slice(0, MAX_MISTAKES).map(({ actual, predicted, count }) => (
            <li key={`${actual} ${predicted}`}>
              {classes[actual]} <span class="muted">taken for</span> {classes[predicted]}
              <small>{format.plural(count, "row")}</small>
            </li>
          ))}
        </ol>
        {mistakes.length === 0 && <p class="muted">None</p>}
      </div>
    </div>
  );
}
