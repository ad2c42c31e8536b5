// Parses the first rows of a CSV text that may be truncated anywhere.
import { csvParseRows } from "d3-dsv";

/** Returns up to `maxRows` complete rows. A row that does not end in a line break may be truncated, and is dropped. */
export function csvHead(text: string, maxRows: number): string[][] {
  // The added character lands in a truncated last row, or else makes a row of its own, so the last row is never wanted.
  // `csvParse` is not an option, because it compiles code, which the page's content security policy forbids.
  return csvParseRows(`${text}-`).slice(0, -1).slice(0, maxRows);
}
