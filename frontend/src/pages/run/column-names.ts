// Parses a list of column names that the user has typed.

/** Splits a list at its commas. A name that has a comma goes in double quotes, in which a quote is doubled. */
export function parseColumnNames(typed: string): string[] {
  const names = Array.from(typed.matchAll(/\s*"((?:[^"]|"")*)"\s*(?=,|$)|[^,]+/g), ([whole, quoted]) =>
    quoted === undefined ? whole.trim() : quoted.replaceAll('""', '"'),
  );
  return names.filter(Boolean);
}
