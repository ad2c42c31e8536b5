// The chosen data set: what was guessed about it, and the controls that correct the guesses.
import { useMemo, useState } from "preact/hooks";
import type { Dataset, ReadingOptions } from "../../api/types";
import * as format from "../../format";
import { Card } from "../../ui/card";
import { Prose } from "../../ui/prose";
import { ConversionFault, ConversionProgress } from "./conversion-status";
import { FieldGrid } from "./field-grid";
import type { Values } from "./fields";
import { PreviewTable } from "./preview-table";
import { nameColumns, READING_FIELDS, readingChanges, readingValues, withTarget } from "./reading";
import type { Converter } from "./use-conversion";

const CLASSES_NAMED = 8;

export function DataCard({
  dataset,
  converter,
  onLeave,
}: {
  dataset: Dataset;
  converter: Converter;
  onLeave: () => void;
}) {
  const columns = useMemo(() => nameColumns(dataset.columns), [dataset.columns]);
  const { stage, fault, pending } = converter;
  const reading = { ...dataset.reading, ...pending };
  const target = columns.find(({ aliases }) => aliases.includes(pending.target ?? dataset.target));
  const reread = (changes: ReadingOptions) => converter.reread(dataset.id, changes);
  const { classes } = dataset;
  const unnamed = classes.length - CLASSES_NAMED;

  return (
    <Card
      title="Data"
      class="data"
      aside={
        <button class="small" onClick={onLeave}>
          Use other data
        </button>
      }
    >
      <div class="data-summary">
        <p>
          <strong>{dataset.name}</strong>{" "}
          <span class="soft">
            {format.plural(dataset.rows, "row")} · {format.plural(columns.length, "column")} ·{" "}
            {format.bytes(dataset.bytes)}
          </span>
        </p>
        {stage && <ConversionProgress stage={stage} onCancel={converter.reset} />}
      </div>
      <div class="fields">
        <div>
          <label for="target">Column to predict</label>
          <select
            id="target"
            value={target?.position}
            onChange={(event) => {
              const column = columns[Number(event.currentTarget.value)];
              if (column) reread(withTarget(reading, column));
            }}
          >
            {columns.map(({ aliases, position }) => (
              <option key={position} value={position}>
                {aliases[0]}
              </option>
            ))}
          </select>
        </div>
        <div>
          <label for="task">Predict it as</label>
          <select
            id="task"
            value={pending.task ?? dataset.task}
            onChange={(event) => reread({ task: event.currentTarget.value as Dataset["task"] })}
          >
            <option value="classification">a class</option>
            <option value="regression">a number</option>
          </select>
        </div>
        {classes.length > 0 && (
          <div class="classes">
            <span>{format.count(classes.length)} classes</span>
            <p class="labels">
              {classes.slice(0, CLASSES_NAMED).map((name) => (
                <span key={name} class="tag">
                  {name}
                </span>
              ))}
              {unnamed > 0 && `and ${format.count(unnamed)} more`}
            </p>
          </div>
        )}
      </div>
      {!READING_FIELDS.some(({ key }) => key === fault?.key) && <ConversionFault converter={converter} />}
      <PreviewTable dataset={dataset.id} columns={columns} target={target} reading={reading} onChange={reread} />
      {dataset.warnings.length > 0 && (
        <ul class="notice" data-tone="warn" aria-label="Warnings">
          {dataset.warnings.map((warning) => (
            <li key={warning}>
              <Prose text={warning} />
            </li>
          ))}
        </ul>
      )}
      <details class="more">
        <summary>Reading options</summary>
        <ReadingForm key={dataset.id} reading={dataset.reading} converter={converter} onApply={reread} />
      </details>
    </Card>
  );
}

function ReadingForm({
  reading,
  converter,
  onApply,
}: {
  reading: ReadingOptions;
  converter: Converter;
  onApply: (changes: ReadingOptions) => void;
}) {
  // Only the edits are sent, so that the other guesses are made afresh to suit them.
  const [edits, setEdits] = useState<Values>({});
  function submit(event: Event) {
    event.preventDefault();
    onApply(readingChanges(edits));
  }
  return (
    <form onSubmit={submit}>
      <FieldGrid
        fields={READING_FIELDS}
        values={{ ...readingValues(reading), ...edits }}
        fault={converter.fault}
        onChange={(key, value) => setEdits({ ...edits, [key]: value })}
      />
      <button disabled={Object.keys(edits).length === 0}>Read the file again</button>
    </form>
  );
}
