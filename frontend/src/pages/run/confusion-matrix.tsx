// Which classes a classifier takes for which.
import * as format from "../../format";

/** With more classes than this, the counts no longer fit in their cells. */
const MOST_NUMBERED = 16;
const SHADES = 10;
const MOST_MISTAKES = 5;

interface Props {
  classes: readonly string[];
  /** A row for each actual class, and a column for each predicted one. */
  counts: readonly (readonly number[])[];
}

export function ConfusionMatrix({ classes, counts }: Props) {
  const cells = counts.map((row, actual) => {
    const total = row.reduce((sum, count) => sum + count, 0);
    return row.map((count, predicted) => ({ actual, predicted, count, share: total ? count / total : 0 }));
  });
  if (classes.length > MOST_NUMBERED) return <HeatMap classes={classes} cells={cells.flat()} />;
  return (
    <div class="matrix-frame" tabIndex={0} role="group" aria-label="Confusion">
      <table
        class="matrix"
        aria-label="Confusion matrix"
        data-upright={classes.some((name) => name.length > 3) && classes.length > 5}
      >
        <thead>
          <tr>
            <td class="soft">actual&nbsp;↓ predicted&nbsp;→</td>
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
              {row.map(({ actual, predicted, count, share }) => (
                <td
                  key={predicted}
                  data-right={actual === predicted}
                  data-none={count === 0}
                  style={{ "--share": Math.sqrt(share) }}
                  title={`${format.percent(share)} of ${classes[actual] ?? ""} was predicted as ${classes[predicted] ?? ""}`}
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
  share: number;
}

/** One path for each shade, since a hundred classes make ten thousand cells. */
function HeatMap({ classes, cells }: { classes: readonly string[]; cells: Cell[] }) {
  const filled = cells.filter(({ count }) => count > 0);
  const mistakes = filled.filter(({ actual, predicted }) => actual !== predicted).sort((a, b) => b.count - a.count);
  const path = (right: boolean, shade: number) =>
    filled
      .filter(
        (cell) => (cell.actual === cell.predicted) === right && Math.ceil(Math.sqrt(cell.share) * SHADES) === shade,
      )
      .map(({ actual, predicted }) => `M${predicted} ${actual}h1v1h-1z`)
      .join("");
  return (
    <div class="heat-map">
      <svg viewBox={`0 0 ${classes.length} ${classes.length}`} role="img">
        <title>Confusion matrix: actual classes down, and predicted ones across</title>
        {[true, false].flatMap((right) =>
          Array.from({ length: SHADES }, (_, shade) => (
            <path
              key={`${String(right)} ${shade}`}
              data-right={right}
              opacity={(shade + 1) / SHADES}
              d={path(right, shade + 1)}
            />
          )),
        )}
      </svg>
      <div>
        <h3>Commonest mistakes</h3>
        <ol>
          {mistakes.slice(0, MOST_MISTAKES).map(({ actual, predicted, count }) => (
            <li key={`${actual} ${predicted}`}>
              {classes[actual]} <span class="soft">taken for</span> {classes[predicted]}
              <small>{format.plural(count, "row")}</small>
            </li>
          ))}
        </ol>
        {mistakes.length === 0 && <p class="soft">None</p>}
      </div>
    </div>
  );
}
