// Works out how runs differ in their specs and scripts' settings, and in the rows that their scores come from.
import { flatten } from "../../api/exact-json";
import { hasValidation, isExternal } from "../../api/external-runs";
import type { Run } from "../../api/types";
import { datasetName } from "../../dataset-name";
import * as format from "../../format";
import { paramTexts } from "../../params";
import type { ComparedRun } from "./compared-runs";

/** These keys only name a run, so they do not count as differences. */
const NAMING_KEYS = ["id", "name"];

/** A row of a comparison table, with one cell for each run. */
export interface ComparisonRow {
  label: string;
  cells: string[];
  differs: boolean;
}

export const comparisonRow = (label: string, cells: string[]): ComparisonRow => ({
  label,
  cells,
  differs: new Set(cells).size > 1,
});

/** Returns a row for each dotted key that any of the specs sets. */
export function specRows(specs: readonly object[]): ComparisonRow[] {
  const flat = specs.map((spec) => new Map(flatten(spec).filter(([, value]) => value !== null)));
  const keys = new Set(flat.flatMap((values) => [...values.keys()]).filter((key) => !NAMING_KEYS.includes(key)));
  const formatValue = (value: unknown) =>
    value === undefined ? "–" : typeof value === "string" ? value : JSON.stringify(value);
  return [...keys].toSorted().map((key) =>
    comparisonRow(
      key,
      flat.map((values) => formatValue(values.get(key))),
    ),
  );
}

/** Returns a row for each setting that any of the scripts has given. */
export function paramRows(params: readonly Run["params"][]): ComparisonRow[] {
  const texts = params.map((each) => new Map(paramTexts(each)));
  const keys = new Set(texts.flatMap((values) => [...values.keys()]));
  return [...keys].toSorted().map((key) =>
    comparisonRow(
      `params.${key}`,
      texts.map((values) => values.get(key) ?? "–"),
    ),
  );
}

export function describeValidation({ run, validationDataset }: ComparedRun): string {
  const { validation, dataset } = run.spec;
  if (isExternal(run) && hasValidation(run)) return "the script’s validation set";
  if (!validation) return "none";
  const name = validationDataset ? datasetName(validationDataset) : (validation.dataset ?? dataset);
  if (validation.dataset) return `all of ${name}`;
  if (validation.split === "given") return `the validation split of ${name}`;
  const percentage = format.percent(validation.fraction, 0);
  if (validation.split === "tail") return `the last ${percentage} of ${name}`;
  return `a ${validation.split ?? "random"} ${percentage} of ${name}, seed ${JSON.stringify(validation.seed ?? 0)}`;
}

/** Whether a run's validation file is the one that it trained on, even if that file was uploaded twice. */
export function validatesOnTrainingRows({ run, dataset, validationDataset }: ComparedRun): boolean {
  const separate = run.spec.validation?.dataset;
  if (!separate) return false;
  return (
    separate === run.spec.dataset ||
    (dataset !== null && dataset.sha256 === validationDataset?.sha256) ||
    run.notices.some(({ kind }) => kind === "validates_on_training_data")
  );
}

/**
 * Returns a key that is equal for runs that are scored on the same rows, even if the file was uploaded twice. Returns
 * null if the rows are unknown.
 */
export function validationIdentity({ run, dataset: training, validationDataset }: ComparedRun): string | null {
  const { validation, dataset } = run.spec;
  if (!validation || isExternal(run)) return null;
  const { fraction, split, seed } = validation;
  // A data set's hash covers only its training rows, and says nothing about the validation split that came with them.
  if (split === "given") return JSON.stringify([dataset, split]);
  const content = validationDataset?.sha256 ?? validation.dataset ?? dataset;
  if (!validation.dataset) return JSON.stringify([content, fraction, split, split === "tail" ? null : seed]);
  // The server reads a validation file with the training file's options, so one file can give two runs different
  // targets.
  const { target, task, na } = (training ?? validationDataset)?.reading ?? {};
  return JSON.stringify([content, target, task, na]);
}
