// Lists the series that a script has logged, and picks the page of them that is charted.
import type { Run } from "../../api/types";

export const VALIDATION_PREFIX = "validation.";
/** A script may log hundreds of names, and each chart has its own request and canvas. */
export const CHARTS_PER_PAGE = 6;

/** Returns the names that `series` takes: the monitored metric, the validations' others, and then the steps'. */
export function loggedSeries({ metrics, validation }: Run, validationMetrics: readonly string[]): string[] {
  const names = new Set([...validationMetrics, ...Object.keys(validation?.metrics ?? {})]);
  // The accuracy has a chart of its own.
  names.delete("accuracy");
  const isMonitored = (name: string) => Number(name === validation?.monitor?.metric);
  const ordered = [...names].sort((a, b) => isMonitored(b) - isMonitored(a));
  return [...ordered.map((name) => VALIDATION_PREFIX + name), ...metrics];
}

/** Returns one page of the names that contain `search`. Pages count from 1, and one out of range is the nearest. */
export function pageOfSeries(names: readonly string[], search: string, wantedPage: number) {
  const matching = names.filter((name) => name.toLowerCase().includes(search.trim().toLowerCase()));
  const pages = Math.max(1, Math.ceil(matching.length / CHARTS_PER_PAGE));
  const page = Math.min(pages, Math.max(1, wantedPage));
  return { shown: matching.slice((page - 1) * CHARTS_PER_PAGE, page * CHARTS_PER_PAGE), page, pages };
}
