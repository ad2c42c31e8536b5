// Lists the series that a script has logged, and sorts them into groups.
import type { Run } from "../../api/types";

export const VALIDATION_PREFIX = "validation.";

/** Returns the names that `series` takes: the monitored metric, the validations' others, and then the steps'. */
export function loggedSeries({ metrics, validation }: Run, validationNames: readonly string[]): string[] {
  const names = new Set([...validationNames, ...Object.keys(validation?.metrics ?? {})]);
  // The loss and the accuracy have charts of their own.
  names.delete("loss");
  names.delete("accuracy");
  const isMonitored = (name: string) => Number(name === validation?.monitor?.metric);
  const ordered = [...names].sort((a, b) => isMonitored(b) - isMonitored(a));
  return [...ordered.map((name) => VALIDATION_PREFIX + name), ...metrics];
}

/** Returns the part of a name up to its first `/`, with the `/`. A name without one may still be a validation's. */
function prefixOf(name: string): string {
  const prefix = name.slice(0, name.indexOf("/") + 1);
  return prefix === "" && name.startsWith(VALIDATION_PREFIX) ? VALIDATION_PREFIX : prefix;
}

/** Groups the names that contain every word of `search` by their prefix, in the order of their first use. */
export function groupSeries(names: readonly string[], search: string): { prefix: string; names: string[] }[] {
  const words = search.toLowerCase().split(/\s+/);
  const groups = new Map<string, string[]>();
  for (const name of names) {
    if (!words.every((word) => name.toLowerCase().includes(word))) continue;
    const prefix = prefixOf(name);
    groups.set(prefix, [...(groups.get(prefix) ?? []), name]);
  }
  return Array.from(groups, ([prefix, grouped]) => ({ prefix, names: grouped }));
}
