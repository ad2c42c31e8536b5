// Names every value of a run that can be a column of the list, or an axis in Compare.
import { flatten } from "./api/exact-json";
import { effectiveSpec } from "./api/external-runs";
import type { Run, Validation } from "./api/types";
import * as format from "./format";
import { settingText } from "./params";

const FIGURES = ["loss", "accuracy", "balanced_accuracy", "auc", "rmse", "mae", "r2"] as const;
const PERCENTAGES = ["validation.accuracy", "validation.balanced_accuracy"];

/** Lists a validation's figures and its script's metrics, by the names that `series` takes. */
export function validationValues(validation: Validation | null): [key: string, value: number | null][] {
  if (!validation) return [];
  const figures = FIGURES.map((name) => [name, validation[name] ?? null] as const).filter(
    ([, value]) => value !== null,
  );
  return [...figures, ...Object.entries(validation.metrics ?? {})].map(([name, value]) => [
    `validation.${name}`,
    value,
  ]);
}

/**
 * Returns a run's results: `validation.NAME` from its best validation, or from its latest if it has no best, and
 * `metrics.NAME` for the latest value that its script has logged. A value that is not finite is null.
 */
export function runResults(run: Run): Map<string, number | null> {
  const logged = Object.entries(run.latest_metrics).map(([name, value]) => [`metrics.${name}`, value] as const);
  return new Map([...validationValues(run.best_validation ?? run.validation), ...logged]);
}

/** Returns a run's settings: `params.KEY` for its script's, and `spec.KEY` for those of its spec. */
export function runSettings(run: Run): Map<string, unknown> {
  const spec = flatten(effectiveSpec(run), "spec").filter(
    ([key, value]) => value !== null && key !== "spec.id" && key !== "spec.name",
  );
  return new Map([...flatten(run.params, "params"), ...spec]);
}

/** Returns a run's results and its settings. */
export const runValues = (run: Run) => new Map<string, unknown>([...runResults(run), ...runSettings(run)]);

/** Lists each key that any of the maps has, once. */
export const allKeys = (maps: readonly ReadonlyMap<string, unknown>[]) => [
  ...new Set(maps.flatMap((values) => [...values.keys()])),
];

export const isPercentage = (key: string) => PERCENTAGES.includes(key);

/** Says which of a result's values `runResults` holds. A setting has only one, so it gets null. */
export function describeResult(key: string): string | null {
  if (key.startsWith("validation.")) return "at the best step";
  return key.startsWith("metrics.") ? "latest" : null;
}

/** Formats the value that a run has for a key. It is undefined if the run has none. */
export function formatValue(key: string, value: unknown): string {
  if (value === undefined) return format.decimal(null);
  if (describeResult(key) === null) return settingText(value);
  if (typeof value !== "number") return "not finite";
  return isPercentage(key) ? format.accuracy(value) : format.decimal(value);
}
