// Takes a dropped file, and shows the model's predictions for it.
import { useEffect, useRef, useState } from "preact/hooks";
import { getDataset } from "../../api/dataset-routes";
import { predict } from "../../api/run-routes";
import type { Run } from "../../api/types";
import * as format from "../../format";
import { DropZone } from "../../forms/drop-zone";
import { type FormError, toFormError } from "../../forms/field-grid";
import { FileOptionsForm } from "../../forms/file-options";
import { FILE_FORMAT_FIELDS, FORMATS_HINT } from "../../forms/reading-fields";
import { useFileOptions } from "../../forms/use-file-options";
import { parseColumnNames } from "./column-names";
import { type PredictionResult, Predictions, readHead } from "./predictions";

/** The column in which the server gives each image's name. */
const IMAGE_NAME = "file";

type PredictionState =
  | { state: "working"; name: string; sent: number }
  | { state: "failed"; formError: FormError }
  | ({ state: "done" } & PredictionResult);

export function Predictor({ run }: { run: Run }) {
  const [outcome, setOutcome] = useState<PredictionState>();
  const [keep, setKeep] = useState("");
  const [sentKeep, setSentKeep] = useState("");
  const options = useFileOptions(FILE_FORMAT_FIELDS);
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
    setSentKeep(keep);
    const kept = [...new Set([...((await isImageArchive(file, run)) ? [IMAGE_NAME] : []), ...parseColumnNames(keep)])];
    if (kept.length > 0) form.set("keep", JSON.stringify(kept));
    try {
      const { csv, warnings } = await predict(run, form, { signal, onProgress });
      const head = await readHead(csv);
      if (!signal.aborted) setOutcome({ state: "done", name, csv, head, keptColumns: kept.length, warnings });
    } catch (error) {
      if (!signal.aborted) setOutcome({ state: "failed", formError: errorWithFileName(name, error) });
    }
  }
  const canPredictAgain = options.file !== undefined && keep !== sentKeep;
  function predictAgain(event: Event) {
    event.preventDefault();
    if (canPredictAgain) void requestPredictions(options.file);
  }
  function cancel() {
    inFlight.current?.abort();
    setOutcome(undefined);
  }
  return (
    <div class="predictor">
      <form class="keep" onSubmit={predictAgain}>
        <label>
          Columns to copy into the predictions
          <input placeholder='id, "Name, full"' value={keep} onInput={(event) => setKeep(event.currentTarget.value)} />
        </label>
        {canPredictAgain && <button>Predict again</button>}
      </form>
      <DropZone class="predict-drop" onFile={(file) => void requestPredictions(file)}>
        <strong>Drop a file to get predictions</strong>
        <small>or choose one. Its columns are matched by name.</small>
        <small>{FORMATS_HINT}</small>
      </DropZone>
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

/** Whether a file is a zip for a model that was trained on one of images. That is unknown once its data set is gone. */
async function isImageArchive({ name }: File, { spec }: Run): Promise<boolean> {
  if (!/\.zip$/i.test(name) || !spec.dataset) return false;
  const dataset = await getDataset(spec.dataset).catch(() => null);
  return dataset?.reading.format === "images";
}

/** Prefixes an error with the file's name, unless the server's message already starts with it, as most do. */
function errorWithFileName(name: string, error: unknown): FormError {
  const formError = toFormError(error);
  return formError.message.startsWith(name) ? formError : { ...formError, message: `${name}: ${formError.message}` };
}
