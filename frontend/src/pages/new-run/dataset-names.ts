// Names data sets in the form's menus, so that two readings of one file can be told apart.
import type { Dataset } from "../../api/types";
import { datasetName } from "../../dataset-name";
import * as format from "../../format";
import { formatField } from "../../forms/fields";

/** Returns a menu of the data sets. Each says how it was read where others from a file of its name differ. */
export function datasetMenu(stored: readonly Dataset[]): { value: string; label: string }[] {
  const readingsByName = new Map<string, Map<string, Set<string>>>();
  for (const dataset of stored) {
    const readings = readingsByName.get(dataset.name) ?? new Map<string, Set<string>>();
    readingsByName.set(dataset.name, readings);
    for (const [key, text] of optionTexts(dataset)) readings.set(key, (readings.get(key) ?? new Set()).add(text));
  }
  return stored.map((dataset) => {
    const { id, name, target, rows } = dataset;
    const differences = optionTexts(dataset)
      .filter(([key, text]) => text !== "" && readingsByName.get(name)?.get(key)?.size !== 1)
      .map(([key, text]) => `${key}: ${text}`);
    const parts = [datasetName(dataset), target, format.plural(rows, "row"), ...differences, id];
    return { value: id, label: parts.join(" · ") };
  });
}

/** Returns the reading options as text, except the target, which every entry of the menu names. */
function optionTexts({ reading }: Dataset): [string, string][] {
  return Object.entries(reading)
    .filter(([key]) => key !== "target")
    .map(([key, value]) => [key, Array.isArray(value) && value.length === 0 ? "" : formatField(value)]);
}
