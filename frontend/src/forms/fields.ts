// Defines a form's fields, and converts between their text and JSON.
import { parseExactJson } from "../api/exact-json";

/** The text of each field, by field key. A field that is left empty is not sent. */
export type FormValues = Readonly<Record<string, string>>;

export interface FormField {
  /** The field's dotted key in the request. */
  key: string;
  label: string;
  /** How the text is parsed. `json` covers numbers and booleans too. */
  kind: "text" | "json" | "numbers" | "words";
  /** The placeholder text, which says what an empty field means. */
  fallback?: string;
  /** The values to choose from. A field that has them is shown as a menu. */
  options?: readonly string[];
  hint?: string;
  /** What to say if the field is left empty. A field without this text is optional. */
  required?: string;
  /** The words that a list replaces when it is given. The field offers to add them back. */
  usualWords?: readonly string[];
  /** Whether the field applies, given the other values. A field without this function always applies. */
  applies?: (values: FormValues) => boolean;
}

/**
 * Patterns for thousands separators. `1,024`, `1 024` and `1.000` would each be parsed as something other than the
 * thousands that they may mean.
 */
const GROUPED_DIGITS = [/^[1-9]\d?(,\d{3})+,?$/, /^[1-9]\d{0,2}\.000,?$/];
const LEADING_ZERO = /\d[\s,]0\d\d(?![\d.])/;

const DECIMAL_COMMA = /^[+-]?\d*,\d+(e[+-]?\d+)?$/i;

/** Returns an error message if a field's text should not be sent. */
export function fieldError(field: FormField, typed: string): string | undefined {
  const text = typed.trim();
  if (text === "") return field.required;
  const hasDecimalComma = field.kind === "json" && DECIMAL_COMMA.test(text);
  const advice = `${field.key}: write a decimal with a point, as in ${text.replace(",", ".")}.`;
  return ambiguityError(field, typed) ?? (hasDecimalComma ? advice : undefined);
}

/** Replaces the names of the server's number types, such as `f64`, in one of its errors. */
export function withPlainTypes(message: string): string {
  return message
    .replace(/expected f(32|64)$/, "expected a number")
    .replace(/expected u(8|16|32|64|size)$/, "expected a whole number that is not negative")
    .replace(/expected i(32|64)$/, "expected a whole number");
}

/** Returns an error message if the server could take the text for something that the user did not mean. */
export function ambiguityError({ key, kind }: FormField, typed: string): string | undefined {
  if (kind !== "json" && kind !== "numbers") return undefined;
  // Text in brackets or braces is JSON, which is unambiguous.
  if (/^\s*[[{]/.test(typed)) return undefined;
  const words = typed.trim().split(/\s+/);
  const isGrouped = words.some((word) => GROUPED_DIGITS.some((pattern) => pattern.test(word)));
  if (!isGrouped && !(kind === "numbers" && LEADING_ZERO.test(typed))) return undefined;
  const between = kind === "numbers" ? ", and put a comma and a space between two numbers" : "";
  return `${key}: "${typed.trim()}" can be read in two ways. Write thousands without a separator, as in 1024${between}.`;
}

/**
 * Converts a field's text to JSON. Text that is invalid or ambiguous is sent as a string, so that the server's error
 * names the field and the problem.
 */
export function parseField(field: FormField, typed: string): unknown {
  const { kind } = field;
  if (kind === "text" || ambiguityError(field, typed)) return typed;
  const text = typed.trim();
  if (kind === "json" || text.startsWith("[")) return parseValue(text);
  if (kind === "numbers")
    return text
      .split(/[\s,]+/)
      .filter(Boolean)
      .map(parseValue);
  return text
    .split(",")
    .map((word) => word.trim())
    .filter(Boolean);
}

/** Converts a JSON value to the text of a field. It is the inverse of `parseField`. */
export function formatField(value: unknown): string {
  if (value == null) return "";
  if (typeof value === "string") return value;
  const isPlain = (item: unknown) =>
    typeof item === "number" || (typeof item === "string" && /^[^\s,[]([^,]*[^\s,])?$/.test(item));
  return Array.isArray(value) && value.length > 0 && value.every(isPlain) ? value.join(", ") : JSON.stringify(value);
}

/** Returns the field that an error's `field` names, or else the nearest one above or below it in the spec. */
export function findFieldForError(
  fields: readonly FormField[],
  named: string | null | undefined,
): FormField | undefined {
  if (!named) return undefined;
  const key = named.replace(/\[.*/, "");
  return (
    fields.find((field) => field.key === key) ??
    fields.find((field) => field.key.startsWith(`${key}.`)) ??
    fields.findLast((field) => key.startsWith(`${field.key}.`))
  );
}

function parseValue(text: string): unknown {
  try {
    return parseExactJson(text);
  } catch {
    // People write `.5`, which JSON does not allow.
    return /^[+-]?\d*\.?\d+(e[+-]?\d+)?$/i.test(text) ? Number(text) : text;
  }
}
