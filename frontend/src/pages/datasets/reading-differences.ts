// Says what tells the corrected versions of one file apart.
import type { Dataset } from "../../api/types";

/** The table shows these options already. */
const SHOWN_OPTIONS = ["target", "task", "split"];

const optionTexts = ({ reading }: Dataset) =>
  Object.entries(reading)
    .filter(([key, value]) => !SHOWN_OPTIONS.includes(key) && value != null && String(value) !== "")
    .map(([key, value]) => `${key}: ${[value].flat().join(", ")}`);

/** Lists a data set's reading options that some other data set with the same file name does not share. */
export function readingDifferences(dataset: Dataset, datasets: readonly Dataset[]): string[] {
  const namesakes = datasets.filter(({ name }) => name === dataset.name).map(optionTexts);
  return optionTexts(dataset).filter((text) => namesakes.some((texts) => !texts.includes(text)));
}
