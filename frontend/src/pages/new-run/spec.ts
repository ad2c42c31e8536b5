// Converts the form's values to a spec and its curl command, and a past run back to the form's values.
import type { Dataset, Run, Spec } from "../../api/types";
import { formatField, type FormValues, parseField } from "../../forms/fields";
import { shellQuote } from "../../shell";
import { SPEC_FIELDS } from "./spec-fields";

type JsonObject = Record<string, unknown>;

const SWITCH_KEYS = ["validation", "early_stopping"];

/** The server does not choose bins for a data set with fewer rows than this. */
const MIN_ROWS_FOR_BINS = 10_000;

export const hasValidationSplit = (dataset: Dataset | undefined) =>
  dataset?.other_splits?.includes("validation") ?? false;

/**
 * Builds a spec of only what the user set, so that the server chooses the rest. `hasSplit` is the result of
 * `hasValidationSplit`.
 */
export function buildSpec(dataset: string, values: FormValues, hasSplit = false): JsonObject {
  const spec: JsonObject = { dataset };
  for (const field of SPEC_FIELDS) {
    const typed = values[field.key] ?? "";
    if (typed.trim() === "" || field.applies?.(values) === false) continue;
    const path = field.key.split(".");
    const last = path.pop() ?? "";
    const parent = path.reduce((tree, name) => (tree[name] ??= {}) as JsonObject, spec);
    parent[last] = SWITCH_KEYS.includes(field.key) ? (typed === "none" ? null : {}) : parseField(field, typed);
  }
  // Without a `dataset` key, the server would silently hold out training rows instead.
  if (values.validation === "dataset") (spec.validation as JsonObject).dataset ??= "";
  // The server uses the file's own split only if the spec has no `validation`, and setting `every_steps` adds one.
  const keepsSplit = hasSplit && !values.validation && "validation" in spec;
  if (values.validation === "given" || keepsSplit) (spec.validation as JsonObject).split = "given";
  // The server omits validation once the run's length is given, but a user who types a length still wants a score.
  if (("epochs" in spec || "max_steps" in spec) && !("validation" in spec) && !hasSplit) spec.validation = {};
  return spec;
}

/** Returns the form values that a run's spec set. What the server chose is left empty, for it to choose again. */
export function formValuesOfRun({ spec, choices }: Run, dataset?: Dataset): FormValues {
  const isChosen = (key: string) => choices.some((choice) => `${key}.`.startsWith(`${choice.key}.`));
  const implied = impliedValues(spec, isChosen("epochs"));
  // The choices never list 0 bins. Where the server might have chosen bins, the user may have asked for 0, so it is
  // kept.
  const mayChooseBins = isChosen("model") && (dataset?.rows ?? 0) >= MIN_ROWS_FOR_BINS;
  if (spec.init || !mayChooseBins) implied.bins = "0";
  const values: Record<string, string> = {};
  for (const { key, kind, fallback, applies } of SPEC_FIELDS) {
    if (key === "id" || isChosen(key) || applies?.(values) === false) continue;
    const value = key.split(".").reduce<unknown>((tree, name) => (tree as JsonObject | null | undefined)?.[name], spec);
    const typed = SWITCH_KEYS.includes(key) ? switchValue(key, value as JsonObject | null) : formatField(value);
    const isDefault = typed === (implied[key] ?? fallback) && key !== "name" && kind !== "words";
    if (typed !== "" && !isDefault && !(key === "tags" && typed === "[]")) values[key] = typed;
  }
  return values;
}

/**
 * Returns the defaults that the server fills into a stored spec, for the keys whose default depends on other keys and
 * is not listed among the run's choices. A clone leaves these out, so that they follow the user's changes.
 */
function impliedValues(spec: Spec, epochsWereChosen: boolean): Record<string, string | undefined> {
  const mayChooseGpu = spec.parallel?.strategy === "gpu_primary" || spec.parallel?.gpu?.enabled === true;
  const validates = spec.validation != null && spec.validation.fraction !== 0;
  const stopsEarlyByDefault = epochsWereChosen && spec.max_steps == null && validates;
  return {
    "optimizer.weight_decay": spec.optimizer?.type === "adamw" ? "0.01" : "0",
    "workers.device": mayChooseGpu ? undefined : "cpu",
    early_stopping: stopsEarlyByDefault ? undefined : "none",
    batch_size: spec.scaling?.type === "linear" ? "128" : undefined,
  };
}

/**
 * Returns the keys whose values apply to one file only, and must be cleared when the data changes. `previousDataset` is
 * that file's data set.
 */
export function fileSpecificKeys(values: FormValues, previousDataset: string): string[] {
  const keys: string[] = [];
  if (values.class_weights?.trim().startsWith("{")) keys.push("class_weights");
  if (values.validation === "given") keys.push("validation");
  // The user may upload a validation file first, pick it in the menu, and then switch to the training file.
  if (values["validation.dataset"] && values["validation.dataset"] !== previousDataset) keys.push("validation.dataset");
  return keys;
}

function switchValue(key: string, value: JsonObject | null): string {
  if (!value) return "none";
  if (key === "early_stopping") return "on";
  if (value.split === "given") return "given";
  return value.dataset ? "dataset" : "fraction";
}

/** Returns a shell command that starts a run with this spec. */
export function curlCommand(server: string, spec: JsonObject): string {
  return [
    `curl ${shellQuote(`${server}/api/v1/runs`)}`,
    `-H "Authorization: Bearer $SHOAL_TOKEN"`,
    `-H 'Content-Type: application/json'`,
    `-d ${shellQuote(JSON.stringify(spec, null, 2).replaceAll("\n", "\n  "))}`,
  ].join(" \\\n  ");
}
