// Lets the user drop or choose a file, or pick a stored data set.
import { useEffect, useState } from "preact/hooks";
import type { Dataset } from "../../api/types";
import * as format from "../../format";
import { FileInput } from "../../forms/file-input";
import { FileOptionsForm } from "../../forms/file-options";
import { FORMATS_HINT, UPLOAD_FIELDS } from "../../forms/reading-fields";
import { useFileOptions } from "../../forms/use-file-options";
import { Card } from "../../ui/card";
import { Icon } from "../../ui/icon";
import { ConversionProgress } from "./conversion-status";
import type { TrainingData } from "./use-training-data";

export const describeDataset = ({ id, name, target, rows }: Dataset) =>
  `${name} · ${target} · ${format.plural(rows, "row")} · ${id}`;

export function DataPicker({ data }: { data: TrainingData }) {
  const { stored, stage, uploadError: formError, converter } = data;
  const options = useFileOptions(UPLOAD_FIELDS);
  const [hovering, setHovering] = useState(false);
  const { file } = options;
  useEffect(() => {
    // A file that is dropped outside the drop zone would replace the page, and the settings would be lost.
    function ignoreOutsideInputs(event: Event) {
      if (!(event.target instanceof HTMLInputElement)) event.preventDefault();
    }
    const listening = new AbortController();
    for (const type of ["dragover", "drop"]) {
      addEventListener(type, ignoreOutsideInputs, { signal: listening.signal });
    }
    return () => listening.abort();
  }, []);

  function send(chosen: File | undefined) {
    if (chosen) void converter.upload(options.buildUpload(chosen));
  }

  function drop(event: DragEvent) {
    event.preventDefault();
    setHovering(false);
    send(event.dataTransfer?.files[0]);
  }

  return (
    <Card title="Data" class="data">
      <label
        class="drop-zone"
        data-hovering={hovering}
        onDragOver={() => setHovering(true)}
        onDragLeave={() => setHovering(false)}
        onDrop={drop}
      >
        <Icon name="upload" />
        <strong>
          {stage && file ? `${file.name}, ${format.bytes(file.size)}` : "Drop a file here, or choose one"}
        </strong>
        <small>{FORMATS_HINT}</small>
        <FileInput onChoose={send} />
      </label>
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
          <select value="" onChange={(event) => data.choose(event.currentTarget.value)}>
            <option value="">Pick one</option>
            {stored.map((dataset) => (
              <option key={dataset.id} value={dataset.id}>
                {describeDataset(dataset)}
              </option>
            ))}
          </select>
        </label>
      )}
    </Card>
  );
}
