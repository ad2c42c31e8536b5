// Takes a dropped file, and shows the model's predictions for it.
import { useEffect, useRef, useState } from "preact/hooks";
import type { RunIdentity } from "../../api/run-identity";
import { predict } from "../../api/run-routes";
import { saveFile } from "../../api/transport";
import * as format from "../../format";
import { type FormError, toFormError } from "../../forms/field-grid";
import { FileInput } from "../../forms/file-input";
import { FileOptionsForm } from "../../forms/file-options";
import { FILE_FORMAT_FIELDS, FORMATS_HINT } from "../../forms/reading-fields";
import { useFileOptions } from "../../forms/use-file-options";
import { Icon } from "../../ui/icon";
import { ServerText } from "../../ui/server-text";
import { csvHead } from "./csv-head";

const PREVIEW_BYTES = 64_000;
const PREVIEW_ROWS = 5;
const PREVIEW_COLUMNS = 12;

type PredictionState =
  | { state: "working"; name: string; sent: number }
  | { state: "failed"; formError: FormError }
  | { state: "done"; name: string; csv: Blob; head: string[][]; warnings: string[] };

export function Predictor({ run }: { run: RunIdentity }) {
  const [outcome, setOutcome] = useState<PredictionState>();
  const [keep, setKeep] = useState("");
  const options = useFileOptions(FILE_FORMAT_FIELDS);
  const [hovering, setHovering] = useState(false);
  const inFlight = useRef<AbortController>(null);
  useEffect(() => () => inFlight.current?.abort(), []);

  async function requestPredictions(file: File | undefined) {
    if (!file) return;
    inFlight.current?.abort();
    inFlight.current = new AbortController();
    const { signal } = inFlight.current;
    const { name } = file;
    const onProgress = (sent: number) => setOutcome({ state: "working", name, sent });
    onProgress(0);
    const form = options.buildUpload(file);
    if (keep.trim()) form.set("keep", keep.trim().replace(/\s*,\s*/g, ","));
    try {
      const { csv, warnings } = await predict(run, form, { signal, onProgress });
      const head = csvHead(await csv.slice(0, PREVIEW_BYTES).text(), PREVIEW_ROWS + 1);
      if (!signal.aborted) setOutcome({ state: "done", name, csv, head, warnings });
    } catch (error) {
      if (!signal.aborted) setOutcome({ state: "failed", formError: errorWithFileName(name, error) });
    }
  }
  function cancel() {
    inFlight.current?.abort();
    setOutcome(undefined);
  }
  return (
    <div class="predictor">
      <label class="keep">
        Columns to copy into the predictions
        <input placeholder="id, name" value={keep} onInput={(event) => setKeep(event.currentTarget.value)} />
      </label>
      <label
        class="predict-drop"
        data-hovering={hovering}
        onDragOver={(event) => {
          event.preventDefault();
          setHovering(true);
        }}
        onDragLeave={() => setHovering(false)}
        onDrop={(event) => {
          event.preventDefault();
          setHovering(false);
          void requestPredictions(event.dataTransfer?.files[0]);
        }}
      >
        <strong>Drop a file to get predictions</strong>
        <small>or choose one. Its columns are matched by name.</small>
        <small>{FORMATS_HINT}</small>
        <FileInput onChoose={(file) => void requestPredictions(file)} />
      </label>
      {outcome?.state === "working" && (
        <div class="outcome-line">
          <p role="status">
            {outcome.sent < 1
              ? `Sending ${outcome.name}: ${format.percent(outcome.sent, 0)}`
              : `Predicting for ${outcome.name}…`}
          </p>
          <button class="small" onClick={cancel}>
            Cancel
          </button>
        </div>
      )}
      {outcome?.state === "done" && <Predictions {...outcome} />}
      <FileOptionsForm
        state={options}
        scope="predict"
        title="Reading options"
        intro="These go with the next file. The rest is read as the training file was."
        formError={outcome?.state === "failed" ? outcome.formError : null}
        locked={outcome?.state === "working"}
        onSend={(file) => void requestPredictions(file)}
      />
    </div>
  );
}

/** Prefixes an error with the file's name, unless the server's message already starts with it, as most do. */
function errorWithFileName(name: string, error: unknown): FormError {
  const formError = toFormError(error);
  return formError.message.startsWith(name) ? formError : { ...formError, message: `${name}: ${formError.message}` };
}

function Predictions({ name, csv, head, warnings }: Extract<PredictionState, { state: "done" }>) {
  const [header = [], ...rows] = head.map((row) => row.slice(0, PREVIEW_COLUMNS));
  const formatCell = (cell: string, column: number) =>
    header[column]?.startsWith("p_") && Number.isFinite(Number(cell)) ? Number(cell).toFixed(3) : cell;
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
    </>
  );
}
