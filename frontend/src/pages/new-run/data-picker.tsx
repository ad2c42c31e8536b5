// Lets the user drop or choose a file, or pick a stored data set.
import { useEffect } from "preact/hooks";
import * as format from "../../format";
import { ActionMenu } from "../../forms/action-menu";
import { DropZone } from "../../forms/drop-zone";
import { FileOptionsForm } from "../../forms/file-options";
import { FORMATS_HINT, UPLOAD_FIELDS } from "../../forms/reading-fields";
import { useFileOptions } from "../../forms/use-file-options";
import { Card } from "../../ui/card";
import { Icon } from "../../ui/icon";
import { ConversionProgress } from "./conversion-status";
import { datasetMenu } from "./dataset-names";
import type { TrainingData } from "./use-training-data";
import { useUploadGuard } from "./use-upload-guard";

export function DataPicker({ data }: { data: TrainingData }) {
  const { stored, stage, uploadError: formError, converter } = data;
  const options = useFileOptions(UPLOAD_FIELDS);
  const { file } = options;
  useEffect(() => {
    // A file that is dropped outside the drop zone would replace the page.
    function ignoreOutsideInputs(event: Event) {
      if (!(event.target instanceof HTMLInputElement)) event.preventDefault();
    }
    const listening = new AbortController();
    for (const type of ["dragover", "drop"]) {
      addEventListener(type, ignoreOutsideInputs, { signal: listening.signal });
    }
    return () => listening.abort();
  }, []);

  useUploadGuard(stage ? file : undefined);

  const send = (chosen: File) => void converter.upload(options.buildUpload(chosen));
  return (
    <Card title="Data" class="data">
      <DropZone class="drop-zone" onFile={send}>
        <Icon name="upload" />
        <strong>
          {stage && file ? `${file.name}, ${format.bytes(file.size)}` : "Drop a file here, or choose one"}
        </strong>
        <small>{FORMATS_HINT}</small>
      </DropZone>
      {stage && <ConversionProgress stage={stage} onCancel={() => converter.cancel()} />}
      <FileOptionsForm
        state={options}
        scope="upload"
        title="Reading options"
        intro="These go with the next file that you upload, not with a stored data set."
        formError={formError}
        locked={stage !== null}
        takesLabels
        onSend={send}
      />
      {stored.length > 0 && (
        <label class="stored">
          Or use a stored data set
          <ActionMenu value="" onPick={data.choose}>
            <option value="">Pick one</option>
            {datasetMenu(stored).map(({ value, label }) => (
              <option key={value} value={value}>
                {label}
              </option>
            ))}
          </ActionMenu>
        </label>
      )}
    </Card>
  );
}
