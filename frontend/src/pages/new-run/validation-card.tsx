// Says which rows a new run will be validated on, and lets the user upload a file of them.
import type { Dataset } from "../../api/types";
import * as format from "../../format";
import type { FormValues } from "../../forms/fields";
import { FileInput } from "../../forms/file-input";
import { FileOptionsForm } from "../../forms/file-options";
import { FILE_FORMAT_FIELDS } from "../../forms/reading-fields";
import { useFileOptions } from "../../forms/use-file-options";
import { Card } from "../../ui/card";
import { Icon } from "../../ui/icon";
import { Warnings } from "../../ui/warnings";
import { ConversionProgress } from "./conversion-status";
import { datasetName } from "../../dataset-name";
import { hasValidationSplit } from "./spec";
import { useUploadGuard } from "./use-upload-guard";
import type { ValidationUpload } from "./use-validation-upload";

interface Props {
  training: Dataset;
  stored: readonly Dataset[];
  values: FormValues;
  upload: ValidationUpload;
}

export function ValidationCard({ training, stored, values, upload }: Props) {
  const { stage, uploadError: formError, converter } = upload;
  const options = useFileOptions(FILE_FORMAT_FIELDS);
  const chosen =
    values.validation === "dataset" ? stored.find(({ id }) => id === values["validation.dataset"]) : undefined;
  useUploadGuard(stage ? options.file : undefined);

  function send(file: File | undefined) {
    if (!file) return;
    const form = options.buildUpload(file);
    form.set("like", training.id);
    void converter.upload(form);
  }
  return (
    <Card title="Rows to validate on" class="data">
      <div class="outcome-line">
        <p>{describeRows(training, chosen, values)}</p>
        <div class="buttons">
          {formError && (
            <button class="small" onClick={() => converter.reset()}>
              Go on without this file
            </button>
          )}
          <label class="button small file-button">
            <Icon name="upload" />
            Upload a validation file
            <FileInput onChoose={send} />
          </label>
        </div>
      </div>
      {stage && <ConversionProgress stage={stage} onCancel={() => converter.cancel()} />}
      {chosen && isSameFile(chosen, training) && (
        <p class="notice" data-tone="warn" role="status">
          {chosen.sha256 === training.sha256 ? "These are" : "These seem to be"} the rows that the run trains on, so its
          score will not say how the model does on new rows.
        </p>
      )}
      {chosen && <Warnings warnings={chosen.warnings} />}
      {options.file && (
        <FileOptionsForm
          state={options}
          scope="validation-file"
          title="How the validation file is written"
          formError={formError}
          locked={stage !== null}
          takesLabels
          onSend={send}
        />
      )}
    </Card>
  );
}

/** Two readings of one file are stored differently, so they are recognised by their upload. */
function isSameFile(a: Dataset, b: Dataset): boolean {
  const isSameUpload = a.name === b.name && a.upload_bytes === b.upload_bytes && a.rows === b.rows;
  const isSamePart = a.reading.split === b.reading.split && a.reading.sheet === b.reading.sheet;
  return a.sha256 === b.sha256 || (isSameUpload && isSamePart);
}

function describeRows(training: Dataset, chosen: Dataset | undefined, values: FormValues): string {
  const { validation = "" } = values;
  if (chosen)
    return `The ${format.plural(chosen.rows, "row")} of ${datasetName(chosen)}, read as the training file is.`;
  if (validation === "dataset") return "Upload a file, or pick a stored data set in the settings.";
  if (validation === "none") return "None. The run will have no score.";
  if (validation === "given" || (validation === "" && hasValidationSplit(training))) {
    return `The validation split that came with ${datasetName(training)}.`;
  }
  const isTail = validation === "fraction" && values["validation.split"] === "tail";
  return `${isTail ? "The last rows" : "Random rows"} of ${datasetName(training)} are held out from training.`;
}
