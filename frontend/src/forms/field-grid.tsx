// Lays out fields in a grid, each with its hint or with the error that the server found in it.
import { ApiError, describeError } from "../api/transport";
import { FieldError } from "./error-text";
import { formatField, type FormField, type FormValues, parseField } from "./fields";

/** An error to show in a form. */
export interface FormError {
  /** The key of the visible field that has the error. Without a key, the error belongs to the whole form. */
  key?: string;
  message: string;
  /** The columns of a rejected table, if choosing another of them as the target might fix the error. */
  columns?: readonly string[];
}

export function toFormError(error: unknown): FormError {
  const refusal = error instanceof ApiError ? error : undefined;
  return { key: refusal?.field ?? undefined, message: describeError(error), columns: refusal?.columns ?? undefined };
}

/** The menus whose options come from the server, by field key. */
export type FieldMenus = Record<string, readonly { value: string; label: string }[] | undefined>;

interface Props {
  fields: readonly FormField[];
  values: FormValues;
  menus?: FieldMenus;
  /** Overrides of the fields' `fallback` texts for this page, by field key. */
  fallbacks?: FormValues;
  /** A prefix for the fields' ids, for a page that has the same keys twice. */
  scope?: string;
  formError: FormError | null;
  /** Whether the fields are read-only. They are while the values are being applied, because a change would be lost. */
  locked?: boolean;
  /** Whether each label is followed by its field's key, which is what the server's messages call it. */
  showsKeys?: boolean;
  onChange: (key: string, value: string) => void;
}

export const fieldId = (key: string, scope = "field") => `${scope}-${key}`;

export function FieldGrid({ fields, values, menus, fallbacks, scope, formError, locked, showsKeys, onChange }: Props) {
  return (
    <div class="fields">
      {fields.map((field) => {
        const { key, label, hint } = field;
        const fallback = fallbacks?.[key] ?? field.fallback ?? "";
        const id = fieldId(key, scope);
        const value = values[key] ?? "";
        const error = formError?.key === key ? formError.message : undefined;
        const options = menus?.[key] ?? field.options?.map((option) => ({ value: option, label: option }));
        const control = {
          id,
          value,
          "aria-invalid": Boolean(error),
          "aria-describedby": (error ?? hint) && `${id}-note`,
        };
        return (
          <div key={key}>
            <div class="field-name">
              <label for={id} title={key}>
                {label}
              </label>
              {showsKeys && <code>{key}</code>}
            </div>
            {options ? (
              <select {...control} disabled={locked} onChange={(event) => onChange(key, event.currentTarget.value)}>
                <option value="">{fallback}</option>
                {options.map((option) => (
                  <option key={option.value} value={option.value}>
                    {option.label}
                  </option>
                ))}
                {value && !options.some((option) => option.value === value) && <option>{value}</option>}
              </select>
            ) : (
              <input
                {...control}
                readOnly={locked}
                placeholder={fallback}
                autocomplete="off"
                spellcheck={false}
                onInput={(event) => onChange(key, event.currentTarget.value)}
              />
            )}
            {error ? <FieldError id={`${id}-note`} message={error} /> : hint && <small id={`${id}-note`}>{hint}</small>}
            {!locked && <UsualWordsButton field={field} value={value} onChange={(words) => onChange(key, words)} />}
          </div>
        );
      })}
    </div>
  );
}

interface UsualWordsProps {
  field: FormField;
  value: string;
  onChange: (value: string) => void;
}

function UsualWordsButton({ field, value, onChange }: UsualWordsProps) {
  const listed = field.usualWords && value.trim() ? parseField(field, value) : undefined;
  if (!Array.isArray(listed)) return null;
  const words: unknown[] = listed;
  const dropped = field.usualWords?.filter((word) => !words.includes(word)) ?? [];
  if (dropped.length === 0) return null;
  return (
    <button type="button" class="small" onClick={() => onChange(formatField([...words, ...dropped]))}>
      Add the usual words
    </button>
  );
}
