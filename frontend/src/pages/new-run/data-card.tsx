// Shows the chosen data set, what the server guessed about it, and the controls that correct those guesses.
import { useCallback, useLayoutEffect, useMemo, useState } from "preact/hooks";
import { getImages } from "../../api/dataset-routes";
import type { Dataset } from "../../api/types";
import * as format from "../../format";
import { ActionMenu } from "../../forms/action-menu";
import { ErrorNotice } from "../../forms/error-text";
import { FieldGrid, type FormError } from "../../forms/field-grid";
import { fieldsOfFormat, optionsNamedIn, READING_FIELDS, TARGET_FIELD, targetMenu } from "../../forms/reading-fields";
import { Card } from "../../ui/card";
import { usePolled } from "../../ui/use-polled";
import { Warnings } from "../../ui/warnings";
import { ConversionProgress, RejectedCorrectionNotice } from "./conversion-status";
import {
  GUESSED_TARGET,
  nameColumns,
  optionsCorrection,
  READING_OPTIONS,
  readingValues,
  targetCorrection,
  taskCorrection,
} from "./corrections";
import { combinedChanges, type Correction } from "./dataset-converter";
import { datasetName } from "../../dataset-name";
import { ImagePreview } from "./image-preview";
import { PreviewTable } from "./preview-table";
import type { TrainingData } from "./use-training-data";

const MAX_CLASSES_LISTED = 8;
/** The column that holds the pictures of a zip of images. */
const IMAGE_COLUMN = "pixels";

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
  const namedOptions = rejected.flatMap(({ formError }) => optionsNamedIn(formError.message));
  const needsOptions =
    Object.keys(data.edits).length > 0 || READING_FIELDS.some(({ key }) => namedOptions.includes(key));
  const [optionsOpen, setOptionsOpen] = useState(false);
  useLayoutEffect(() => {
    if (needsOptions) setOptionsOpen(true);
  }, [needsOptions]);
  const loadImages = useCallback(() => getImages(dataset.id), [dataset.id]);
  const images = usePolled(loadImages, null).value ?? [];
  const isImageSet = dataset.reading.format === "images";
  const targets = columns.filter(({ name }) => !isImageSet || name !== IMAGE_COLUMN);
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
          <strong>{datasetName(dataset)}</strong>{" "}
          <span class="muted">
            {dataset.reading.split && `${dataset.reading.split} split · `}
            {isImageSet
              ? describeImages(dataset)
              : `${format.plural(dataset.rows, "row")} · ${format.plural(columns.length, "column")}`}{" "}
            · {format.bytes(dataset.bytes)}
          </span>
        </p>
        {stage && <ConversionProgress stage={stage} onCancel={() => converter.cancel()} />}
      </div>
      <div class="fields">
        <div>
          <div class="field-name">
            <label for="target">Column to predict</label>
            <code>target</code>
          </div>
          <ActionMenu
            id="target"
            value={pending.target === null ? "" : String(target?.position)}
            onPick={(picked) => {
              const column = columns.find(({ position }) => String(position) === picked);
              correct(column ? targetCorrection(column) : GUESSED_TARGET);
            }}
          >
            {targets.map(({ aliases, position }) => (
              <option key={position} value={position}>
                {aliases[0]}
              </option>
            ))}
            {targets.length > 1 && <option value="">as guessed</option>}
          </ActionMenu>
        </div>
        <div>
          <div class="field-name">
            <label for="task">Predict it as</label>
            <code>task</code>
          </div>
          <ActionMenu
            id="task"
            value={pending.task ?? dataset.task}
            onPick={(task) => correct(taskCorrection(task as Dataset["task"]))}
          >
            <option value="classification">a class</option>
            <option value="regression">a number</option>
          </ActionMenu>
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
      {images.length > 0 && <ImagePreview images={images} />}
      {!isImageSet && (
        <PreviewTable dataset={dataset.id} columns={columns} target={target} reading={reading} onChange={correct} />
      )}
      <Warnings warnings={dataset.warnings} />
      <details class="more" open={optionsOpen} onToggle={(event) => setOptionsOpen(event.currentTarget.open)}>
        <summary>Reading options</summary>
        <ReadingForm dataset={dataset} data={data} formError={optionsRejection?.formError ?? null} />
      </details>
    </Card>
  );
}

function describeImages({ rows, reading }: Dataset): string {
  return [format.plural(rows, "image"), reading.shape?.join("×")].filter(Boolean).join(" of ");
}

function ReadingForm({ dataset, data, formError }: Props & { formError: FormError | null }) {
  const { edits, setEdits, pending, converter } = data;
  // The target has its own menu. It appears as a field here only when these options were rejected because they need
  // another target.
  const applied = readingValues({ ...dataset.reading, target: "sheet" in edits ? null : dataset.reading.target });
  const fields = [
    ...(formError?.columns || "target" in edits ? [TARGET_FIELD] : []),
    ...fieldsOfFormat(applied, edits),
  ];
  const isEdited = Object.keys(edits).length > 0;
  const isApplying = pending.some(({ subject }) => subject === READING_OPTIONS);

  function edit(changed: TrainingData["edits"]) {
    const differing = Object.entries(changed).filter(([key, value]) => value !== (applied[key] ?? ""));
    setEdits(Object.fromEntries(differing));
    if (differing.length === 0) converter.dismiss(READING_OPTIONS);
  }
  function submit(event: Event) {
    event.preventDefault();
    if (isEdited && !isApplying)
      void converter.correct(dataset, optionsCorrection(edits, nameColumns(dataset.columns)));
  }
  return (
    <form onSubmit={submit}>
      <FieldGrid
        fields={fields}
        menus={{ target: formError?.columns && targetMenu(formError.columns) }}
        values={{ ...applied, ...edits }}
        formError={formError}
        locked={isApplying}
        showsKeys
        onChange={(key, value) => edit({ ...edits, [key]: value })}
      />
      {formError && !fields.some(({ key }) => key === formError.key) && <ErrorNotice message={formError.message} />}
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
