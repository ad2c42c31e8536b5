// Defines the fields for a file's reading options, and selects those that apply to a format or to an error.
import type { ReadingOptions } from "../api/types";
import type { FormField, FormValues } from "./fields";

type Format = NonNullable<ReadingOptions["format"]>;

/**
 * A field for one reading option. Without `formats` it applies to every format. The server rejects an option for a
 * format that is not listed.
 */
type ReadingField = FormField & { key: keyof ReadingOptions; formats?: readonly Format[] };

const GUESSED = "guessed";
const DELIMITED: Format[] = ["csv", "tsv"];
const TEXT_CELLS: Format[] = [...DELIMITED, "xlsx", "jsonl", "parquet", "arrow"];
const TABLES: Format[] = [...TEXT_CELLS, "npy", "npz", "idx"];
const WITH_IMAGES: Format[] = ["images", "parquet", "arrow"];

/** The server's defaults in their common spellings, because words that are listed match in one case only. */
const USUAL_MISSING_WORDS = "NA na N/A n/a n.a. NaN nan -nan NaT NULL null ? #N/A #NA <NA> \\N".split(" ");

export const FORMATS_HINT =
  "CSV, TSV, Excel (.xlsx), JSON Lines, Parquet, Arrow, Feather, LIBSVM, .npy, .npz or IDX, " +
  "plain or in gzip, zstd, xz or bzip2. Or a zip with a table’s parts, or with a folder of images for each class.";

const field = (key: ReadingField["key"], label: string, overrides: Partial<ReadingField>): ReadingField => ({
  key,
  label,
  kind: "text",
  fallback: GUESSED,
  ...overrides,
});

/**
 * The options that say how one file is written. A validation or prediction file takes every other option from the
 * training file.
 */
export const FILE_FORMAT_FIELDS: readonly ReadingField[] = [
  field("format", "Format", { options: [...TABLES, "libsvm", "images"] }),
  field("encoding", "Text encoding", {
    fallback: "utf-8",
    hint: "Such as windows-1252 or shift_jis.",
    formats: [...DELIMITED, "jsonl", "libsvm"],
  }),
  field("sheet", "Sheet", { fallback: "not given", hint: "Its name, or its position from 1.", formats: ["xlsx"] }),
  field("split", "Split to read", { options: ["train", "validation", "test"], hint: "Of a zip that has splits." }),
  field("header", "First row is a header", {
    kind: "json",
    options: ["true", "false"],
    formats: [...DELIMITED, "xlsx"],
  }),
  field("skip_rows", "Lines above the table", { kind: "json", formats: [...DELIMITED, "xlsx", "jsonl"] }),
  field("delimiter", "Delimiter", { hint: "One character, tab, or space.", formats: DELIMITED }),
  field("decimal", "Decimal mark", { options: [".", ","], formats: TEXT_CELLS }),
  field("date_format", "Date format", { hint: "Such as %d/%m/%Y.", formats: TEXT_CELLS }),
  field("utc_offset", "Offset from UTC", {
    fallback: "not given",
    hint: "Of times that state none, such as -08:00.",
    formats: TEXT_CELLS,
  }),
  field("na", "Words for a missing value", {
    kind: "words",
    fallback: "NA, null, ? and the like",
    hint: "A list here replaces the usual words.",
    usualWords: USUAL_MISSING_WORDS,
    formats: [...TABLES, "libsvm"],
  }),
  field("skip_bad_images", "Skip unreadable images", {
    kind: "json",
    fallback: "false",
    options: ["true"],
    formats: WITH_IMAGES,
  }),
];

export const READING_FIELDS: readonly ReadingField[] = [
  ...FILE_FORMAT_FIELDS,
  field("shape", "Image shape", { hint: "Such as 28x28 or 32x32x3.", formats: [...TABLES, "images"] }),
  field("bit_depth", "Bits of an image’s values", { kind: "json", options: ["8", "16"], formats: WITH_IMAGES }),
];

export const TARGET_FIELD = field("target", "Target column", { fallback: "the last" });

/** The fields for a first upload. The file's columns are not known yet, so the user types their names. */
export const UPLOAD_FIELDS: readonly FormField[] = [
  TARGET_FIELD,
  field("task", "Task", { options: ["classification", "regression"] }),
  field("ignore", "Columns to ignore", { kind: "words", fallback: "none" }),
  field("categorical", "Columns of categories", { kind: "words" }),
  field("numeric", "Columns of numbers", { kind: "words" }),
  ...READING_FIELDS,
];

/**
 * Returns the fields for a file that has been read. A field that has or had a value is kept, so that it can be cleared.
 */
export function fieldsOfFormat(applied: FormValues, edits: FormValues): FormField[] {
  const format = edits.format ?? applied.format;
  return READING_FIELDS.filter(({ key, formats }) => {
    if (applied[key] || edits[key]) return true;
    // The server names the split that it read whenever the file has splits, so this file has none.
    if (key === "split") return false;
    return !format || !formats || formats.some((supported) => supported === format);
  });
}

/** Returns the options that a message names in backticks, as a key (`skip_rows`) or as a flag (`--skip-rows 2`). */
export function optionsNamedIn(message: string): string[] {
  return Array.from(message.matchAll(/`(?:--)?([a-z_-]+)(?: [^`]*)?`/g), ([, name = ""]) => name.replaceAll("-", "_"));
}

/**
 * Builds a menu of a rejected table's columns. A column whose name is empty or repeated is identified by its position.
 */
export function targetMenu(columns: readonly string[]): { value: string; label: string }[] {
  const counts = new Map<string, number>();
  for (const name of columns) counts.set(name, (counts.get(name) ?? 0) + 1);
  return columns.map((name, index) =>
    name !== "" && counts.get(name) === 1
      ? { value: name, label: name }
      : { value: String(index + 1), label: `${name} (column ${index + 1})`.trim() },
  );
}
