// Shows the chosen data set, what the server guessed about it, and the controls that correct those guesses.
import { useMemo } from "preact/hooks";
import type { Dataset } from "../../api/types";
import * as format from "../../format";
import { FieldGrid, type FormError } from "../../forms/field-grid";
import { fieldsOfFormat, TARGET_FIELD, targetMenu } from "../../forms/reading-fields";
import { Card } from "../../ui/card";
import { ServerText } from "../../ui/server-text";
import { Warnings } from "../../ui/warnings";
import { ConversionProgress, RejectedCorrectionNotice } from "./conversion-status";
import {
  nameColumns,
  optionsCorrection,
  READING_OPTIONS,
  readingValues,
  targetCorrection,
  taskCorrection,
} from "./corrections";
import { combinedChanges, type Correction } from "./dataset-converter";
import { PreviewTable } from "./preview-table";
import type { TrainingData } from "./use-training-data";

const MAX_CLASSES_LISTED = 8;

interface Props {
  dataset: Dataset;
  data: TrainingData;
}

export function DataCard({ dataset, data }: Props) {
  const columns = useMemo(() => nameColumns(dataset.columns), [dataset.columns]);
  const { stage, rejected, converter } = data;
  const pending = combinedChanges(dataset.reading, data.pending);
  const reading = { ...dataset.reading, ...pending };
  const target = columns.find(({ aliases }) => aliases.includes(pending.target ?? dataset.target));
  const correct = (correction: Correction) => void converter.correct(dataset, correction);
  const optionsRejection = rejected.find(({ correction }) => correction.subject === READING_OPTIONS);
  const { classes } = dataset;
  const unlisted = classes.length - MAX_CLASSES_LISTED;

  return (
    <Card
      title="Data"
      class="data"
      aside={
        <button class="small" onClick={() => data.choose(null)}>
          Use other data
        </button>
      }
    >
      <div class="data-summary">
        <p>
          <strong>{dataset.name}</strong>{" "}
          <span class="muted">
            {dataset.reading.split && `${dataset.reading.split} split · `}
            {format.plural(dataset.rows, "row")} · {format.plural(columns.length, "column")} ·{" "}
            {format.bytes(dataset.bytes)}
          </span>
        </p>
        {stage && <ConversionProgress stage={stage} onCancel={() => converter.cancel()} />}
      </div>
      <div class="fields">
        <div>
          <label for="target">Column to predict</label>
          <select
            id="target"
            value={target?.position}
            onChange={(event) => {
              const column = columns[Number(event.currentTarget.value)];
              if (column) correct(targetCorrection(column));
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
            onChange={(event) => correct(taskCorrection(event.currentTarget.value as Dataset["task"]))}
          >
            <option value="classification">a class</option>
            <option value="regression">a number</option>
          </select>
        </div>
        {classes.length > 0 && (
          <div class="classes">
            <span>{format.count(classes.length)} classes</span>
            <p class="labels">
              {classes.slice(0, MAX_CLASSES_LISTED).map((name) => (
                <span key={name} class="tag">
                  {name}
                </span>
              ))}
              {unlisted > 0 && `and ${format.count(unlisted)} more`}
            </p>
          </div>
        )}
      </div>
      {rejected
        .filter((rejection) => rejection !== optionsRejection)
        .map((rejection) => (
          <RejectedCorrectionNotice
            key={rejection.correction.subject}
            rejection={rejection}
            onDismiss={() => converter.dismiss(rejection.correction.subject)}
          />
        ))}
      <PreviewTable dataset={dataset.id} columns={columns} target={target} reading={reading} onChange={correct} />
      <Warnings warnings={dataset.warnings} />
      <details class="more">
        <summary>Reading options</summary>
        <ReadingForm dataset={dataset} data={data} formError={optionsRejection?.formError ?? null} />
      </details>
    </Card>
  );
}

function ReadingForm({ dataset, data, formError }: Props & { formError: FormError | null }) {
  const { edits, setEdits, pending, converter } = data;
  // The target has its own menu. It appears as a field here only when these options were rejected because they need
  // another target.
  const applied = readingValues({ ...dataset.reading, target: null });
  const fields = [...(formError?.columns || edits.target ? [TARGET_FIELD] : []), ...fieldsOfFormat(applied, edits)];
  const isEdited = Object.keys(edits).length > 0;
  const isApplying = pending.some(({ subject }) => subject === READING_OPTIONS);

  function edit(changed: TrainingData["edits"]) {
    const differing = Object.entries(changed).filter(([key, value]) => value !== (applied[key] ?? ""));
    setEdits(Object.fromEntries(differing));
    if (differing.length === 0) converter.dismiss(READING_OPTIONS);
  }
  function submit(event: Event) {
    event.preventDefault();
    if (isEdited && !isApplying) void converter.correct(dataset, optionsCorrection(edits));
  }
  return (
    <form onSubmit={submit}>
      <FieldGrid
        fields={fields}
        menus={{ target: formError?.columns && targetMenu(formError.columns) }}
        values={{ ...applied, ...edits }}
        formError={formError}
        locked={isApplying}
        onChange={(key, value) => edit({ ...edits, [key]: value })}
      />
      {formError && !fields.some(({ key }) => key === formError.key) && (
        <p class="notice" data-tone="bad" role="alert">
          <ServerText text={formError.message} />
        </p>
      )}
      <div class="buttons">
        <button disabled={!isEdited}>Read the file again</button>
        {isEdited && !isApplying && (
          <button type="button" class="quiet" onClick={() => edit({})}>
            Undo the change
          </button>
        )}
      </div>
    </form>
  );
}
