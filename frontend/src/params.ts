// Formats the settings that a script has given as `params`.
import { flatten } from "./api/exact-json";
import type { Run } from "./api/types";

/** Lists each setting's dotted key with its value as text. */
export function paramTexts(params: Run["params"]): [key: string, text: string][] {
  return flatten(params).map(([key, value]) => [key, settingText(value)]);
}

/** Formats a setting's value in full. */
export const settingText = (value: unknown) => (isPlainText(value) ? value : JSON.stringify(value));

/** Whether a value is a string that needs no quotes to tell it from a number, a boolean, a null or nothing. */
function isPlainText(value: unknown): value is string {
  return typeof value === "string" && Number.isNaN(Number(value)) && !["true", "false", "null"].includes(value);
}
