// Takes a dropped or chosen file, or a stored data set.
import { useEffect, useState } from "preact/hooks";
import type { Dataset } from "../../api/types";
import * as format from "../../format";
import { Card } from "../../ui/card";
import { Icon } from "../../ui/icon";
import { ConversionFault, ConversionProgress } from "./conversion-status";
import { FieldGrid } from "./field-grid";
import type { Values } from "./fields";
import { UPLOAD_FIELDS } from "./reading";
import type { Converter } from "./use-conversion";

interface Props {
  stored: readonly Dataset[];
  converter: Converter;
  onPick: (id: string) => void;
}

export const describeDataset = ({ id, name, target, rows }: Dataset) =>
  `${name} · ${target} · ${format.plural(rows, "row")} · ${id}`;

export function DataPicker({ stored, converter, onPick }: Props) {
  const [file, setFile] = useState<File>();
  const [labels, setLabels] = useState<File>();
  const [options, setOptions] = useState<Values>({});
  const [hovering, setHovering] = useState(false);
  const { stage, fault } = converter;
  useEffect(() => {
    // A file that misses the zone would replace the page, and the settings with it.
    const listening = new AbortController();
    for (const type of ["dragover", "drop"]) {
      addEventListener(type, (event) => event.target instanceof HTMLInputElement || event.preventDefault(), {
        signal: listening.signal,
      });
    }
    return () => listening.abort();
  }, []);

  function send(chosen: File | undefined) {
    if (!chosen) return;
    setFile(chosen);
    const form = new FormData();
    for (const { key, kind } of UPLOAD_FIELDS) {
      const typed = options[key];
      if (typed) form.set(key, kind === "text" ? typed : typed.trim().replace(/\s*,\s*/g, ","));
    }
    if (labels) form.set("labels", labels);
    form.set("file", chosen);
    converter.upload(form);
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
        <small>CSV, TSV, Parquet, LIBSVM, .npy or IDX, or a zip with a folder of images for each class</small>
        <input
          type="file"
          class="unseen"
          onChange={({ currentTarget: input }) => {
            send(input.files?.[0]);
            // The same file may be chosen again once it is mended.
            input.value = "";
          }}
        />
      </label>
      {stage && <ConversionProgress stage={stage} onCancel={converter.reset} />}
      {!UPLOAD_FIELDS.some(({ key }) => key === fault?.key) && <ConversionFault converter={converter} />}
      {stored.length > 0 && (
        <label class="stored">
          Or use a stored data set
          <select value="" onChange={(event) => onPick(event.currentTarget.value)}>
            <option value="">Pick one</option>
            {stored.map((dataset) => (
              <option key={dataset.id} value={dataset.id}>
                {describeDataset(dataset)}
              </option>
            ))}
          </select>
        </label>
      )}
      <details class="more" open={file !== undefined && fault !== null ? true : undefined}>
        <summary>Reading options</summary>
        <FieldGrid
          fields={UPLOAD_FIELDS}
          values={options}
          fault={fault}
          onChange={(key, value) => setOptions({ ...options, [key]: value })}
        />
        <label class="labels-file">
          Labels, if they are in a file of their own
          <input type="file" onChange={(event) => setLabels(event.currentTarget.files?.[0])} />
        </label>
        {file && !stage && <button onClick={() => send(file)}>Upload it again with these options</button>}
      </details>
    </Card>
  );
}
