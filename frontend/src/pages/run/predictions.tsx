// Shows the first of a file's predictions, and the button that saves them all.
import { saveFile } from "../../api/transport";
import * as format from "../../format";
import { Icon } from "../../ui/icon";
import { ServerText } from "../../ui/server-text";
import { csvHead } from "./csv-head";

const PREVIEW_BYTES = 256_000;
const PREVIEW_ROWS = 5;
/** How many of the model's own columns are shown, after all of those that were copied. */
const PREVIEW_OUTPUTS = 12;

export interface PredictionResult {
  /** The name of the file that was sent. */
  name: string;
  csv: Blob;
  /** The header and the first rows, with one row more than is shown if there is one. */
  head: string[][];
  /** How many columns at the start of a row were copied from the file. */
  keptColumns: number;
  warnings: string[];
}

export const readHead = async (csv: Blob) => csvHead(await csv.slice(0, PREVIEW_BYTES).text(), PREVIEW_ROWS + 2);

export function Predictions({ name, csv, head, keptColumns, warnings }: PredictionResult) {
  const [header = [], ...rows] = head
    .slice(0, PREVIEW_ROWS + 1)
    .map((row) => row.slice(0, keptColumns + PREVIEW_OUTPUTS));
  const allColumns = head[0]?.length ?? 0;
  const shownParts = [
    (head.length > rows.length + 1 || csv.size > PREVIEW_BYTES) && `the first ${format.plural(rows.length, "row")}`,
    allColumns > header.length && `the first ${header.length} of ${format.count(allColumns)} columns`,
  ].filter(Boolean);
  // The copied columns are followed by the prediction, and then by the probabilities.
  const formatCell = (cell: string, column: number) =>
    column > keptColumns && cell !== "" && Number.isFinite(Number(cell)) ? Number(cell).toFixed(3) : cell;
  return (
    <>
      <div class="outcome-line">
        <p role="status">
          {name} <span class="muted">· {format.bytes(csv.size)} of predictions</span>
        </p>
        <button class="primary" onClick={() => saveFile(csv, `${name.replace(/\.[^.]*$/, "")}-predictions.csv`)}>
          <Icon name="download" />
          Download predictions
        </button>
      </div>
      {warnings.map((warning) => (
        <p key={warning} class="notice" data-tone="warn">
          <ServerText text={warning} />
        </p>
      ))}
      <div class="matrix-frame" tabIndex={0} role="group" aria-label="Preview">
        <table class="grid" aria-label="First predictions">
          <thead>
            <tr>
              {header.map((cell, column) => (
                <th key={column}>{cell}</th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.map((row, index) => (
              <tr key={index}>
                {row.map((cell, column) => (
                  <td key={column}>{formatCell(cell, column)}</td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {shownParts.length > 0 && <small>This shows {shownParts.join(" and ")}. The download has them all.</small>}
    </>
  );
}
