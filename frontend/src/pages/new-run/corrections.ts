// Builds the corrections to a file's reading options that result from editing a field or a column.
import type { Column, ColumnKind, Dataset, ReadingOptions } from "../../api/types";
import { formatField, type FormValues, parseField } from "../../forms/fields";
import { READING_FIELDS, TARGET_FIELD } from "../../forms/reading-fields";
import type { Correction } from "./dataset-converter";

export function readingValues(reading: ReadingOptions): FormValues {
  return Object.fromEntries(Object.entries(reading).map(([key, value]) => [key, formatField(value)]));
}

/** The subject of a correction that comes from the form of reading options. */
export const READING_OPTIONS = "reading options";

/** These values clear the options that name columns, because another sheet may not have those columns. */
const NO_COLUMN_OPTIONS: ReadingOptions = { target: null, task: null, ignore: [], categorical: [], numeric: [] };

/** Builds a correction that sends only the edits, so that the server guesses the other options afresh to suit them. */
export function optionsCorrection(edits: FormValues, columns: readonly NamedColumn[]): Correction {
  return {
    subject: READING_OPTIONS,
    description: "read the file with these options",
    changes: (reading) => ({
      ...("header" in edits && byPosition(reading, columns)),
      ...("sheet" in edits && NO_COLUMN_OPTIONS),
      ...readingChanges(edits),
    }),
  };
}

/** Returns the options that name columns, with positions for names, because the names come and go with the header. */
function byPosition(reading: ReadingOptions, columns: readonly NamedColumn[]): ReadingOptions {
  function position(name: string): string {
    const column = columns.find(({ aliases }) => aliases.includes(name));
    return column ? String(column.position + 1) : name;
  }
  return {
    target: reading.target && position(reading.target),
    ignore: reading.ignore?.map(position),
    categorical: reading.categorical?.map(position),
    numeric: reading.numeric?.map(position),
  };
}

/** Converts edits to reading options. A cleared field becomes null, which asks the server to guess. */
function readingChanges(edits: FormValues): ReadingOptions {
  return Object.fromEntries(
    [TARGET_FIELD, ...READING_FIELDS].flatMap((field) => {
      const typed = edits[field.key];
      return typed === undefined ? [] : [[field.key, typed === "" ? null : parseField(field, typed)]];
    }),
  );
}

/** A column, with the `aliases` by which an option can refer to it: its name, its position from 1, or both. */
export type NamedColumn = Column & { position: number; aliases: [string, ...string[]] };

export function nameColumns(columns: readonly Column[]): NamedColumn[] {
  const names = new Set(columns.map(({ name }) => name));
  return columns.map((column, position) => {
    const number = String(position + 1);
    if (column.name === "") return { ...column, position, aliases: [number] };
    return { ...column, position, aliases: names.has(number) ? [column.name] : [column.name, number] };
  });
}

const OPTION_FOR_KIND = { number: "numeric", category: "categorical", ignored: "ignore" } as const;

/** Returns the kind that the options force on a column, if any. */
export function forcedKind(reading: ReadingOptions, { aliases }: NamedColumn): ColumnKind | undefined {
  return (["ignored", "category", "number"] as const).find((kind) =>
    reading[OPTION_FOR_KIND[kind]]?.some((name) => aliases.includes(name)),
  );
}

/**
 * Forces a column's kind. No option forces a date, so any kind without a list leaves the column to the server's guess.
 */
function withKind(reading: ReadingOptions, { aliases }: NamedColumn, kind: string): ReadingOptions {
  return Object.fromEntries(
    Object.entries(OPTION_FOR_KIND).map(([listed, list]) => {
      const others = (reading[list] ?? []).filter((name) => !aliases.includes(name));
      return [list, listed === kind ? [...others, aliases[0]] : others];
    }),
  );
}

export function kindCorrection(column: NamedColumn, kind: string): Correction {
  const [name] = column.aliases;
  return {
    subject: `kind of ${name}`,
    description: kind ? `change the kind of ${name} to ${kind}` : `guess the kind of ${name}`,
    changes: (reading) => withKind(reading, column, kind),
  };
}

/**
 * Builds a correction that makes a column the target. The task is guessed afresh, and the column is no longer ignored.
 */
export function targetCorrection(column: NamedColumn): Correction {
  const [name] = column.aliases;
  return {
    subject: "target",
    description: `make ${name} the column to predict`,
    changes: (reading) => ({ ...withKind(reading, column, ""), target: name, task: null }),
  };
}

/** Leaves the target and the task to the server's guess again. */
export const GUESSED_TARGET: Correction = {
  subject: "target",
  description: "guess the column to predict",
  changes: () => ({ target: null, task: null }),
};

export function taskCorrection(task: Dataset["task"]): Correction {
  const description = `predict it as ${task === "regression" ? "a number" : "a class"}`;
  return { subject: "task", description, changes: () => ({ task }) };
}
