// Keeps a form's values in the page's address, so that they survive Reload and Back.
import type { ParamChanges } from "../route";
import type { FormValues } from "./fields";

/** Stands for a field that the user has emptied, because the address drops a key with no value. */
const EMPTIED = " ";

/** Returns the values that the address holds for these keys. */
export function valuesInAddress(params: URLSearchParams, keys: readonly string[], prefix = ""): FormValues {
  return Object.fromEntries(
    keys.flatMap((key) => {
      const value = params.get(prefix + key);
      return value === null ? [] : [[key, value === EMPTIED ? "" : value]];
    }),
  );
}

/** Returns the changes that make the address hold exactly `values` for these keys. */
export function addressChanges(values: FormValues, keys: readonly string[], prefix = ""): ParamChanges {
  return Object.fromEntries(keys.map((key) => [prefix + key, values[key] === "" ? EMPTIED : values[key]]));
}
