// Shows a classifier's confusion matrix, as a table or as a heat map.
import * as format from "../../format";
import { HeatMap } from "./confusion-heat-map";

/** With more classes than this, the counts no longer fit in their cells. */
const MAX_LABELLED_CELLS = 16;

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
  if (classes.length > MAX_LABELLED_CELLS) return <HeatMap classes={classes} cells={cells} />;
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
