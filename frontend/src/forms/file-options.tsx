// The form for an upload's reading options. It shows why the file was rejected, the fields that may fix that, and then
// all the other fields.
import { useEffect, useRef } from "preact/hooks";
import { ErrorNotice } from "./error-text";
import { FieldGrid, type FormError } from "./field-grid";
import { optionsNamedIn, targetMenu } from "./reading-fields";
import type { FileOptions } from "./use-file-options";

interface Props {
  state: FileOptions;
  /** A prefix that keeps these fields' ids apart from those of another file on the page. */
  scope: string;
  title: string;
  /** The text to show above the options until a file has been sent. */
  intro?: string;
  formError: FormError | null;
  /** Whether the fields are read-only, which they are while the file is being sent. */
  locked: boolean;
  takesLabels?: boolean;
  onSend: (file: File) => void;
}

export function FileOptionsForm({ state, scope, title, intro, formError, locked, takesLabels, onSend }: Props) {
  const { fields, file, options } = state;
  const namedKeys = formError
    ? [formError.key, formError.columns && "target", ...optionsNamedIn(formError.message)]
    : [];
  const suggestedFixes = fields.filter(({ key }) => namedKeys.includes(key));
  const others = fields.filter((field) => !suggestedFixes.includes(field));
  const grid = {
    scope,
    values: options,
    formError,
    locked,
    showsKeys: true,
    menus: { target: formError?.columns && targetMenu(formError.columns) },
  };
  const resendButton = file && !locked && <button>Upload it again with these options</button>;

  function submit(event: Event) {
    event.preventDefault();
    if (file && !locked) onSend(file);
  }
  return (
    <form class="file-options" onSubmit={submit}>
      {formError && !fields.some(({ key }) => key === formError.key) && <ErrorNotice message={formError.message} />}
      {suggestedFixes.length > 0 && (
        <div class="suggested-fixes" role="group" aria-label="Options that may settle it">
          <FieldGrid {...grid} fields={suggestedFixes} onChange={state.setFix} />
          {resendButton}
        </div>
      )}
      <details class="more" open={formError !== null && suggestedFixes.length === 0 ? true : undefined}>
        <summary>{title}</summary>
        <small>
          {file
            ? `What was sent with ${file.name} stays with that file. Another file gets only what you change here now.`
            : intro}
        </small>
        <FieldGrid {...grid} fields={others} onChange={state.setOption} />
        {takesLabels && <LabelsField labels={state.labels} locked={locked} onChange={state.setLabels} />}
        {suggestedFixes.length === 0 && resendButton}
      </details>
    </form>
  );
}

interface LabelsProps {
  labels: File | undefined;
  locked: boolean;
  onChange: (labels: File | undefined) => void;
}

function LabelsField({ labels, locked, onChange }: LabelsProps) {
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => {
    // The browser would otherwise keep showing the name of a file that is no longer sent.
    if (!labels && input.current) input.current.value = "";
  }, [labels]);
  return (
    <div class="labels-line">
      <label class="labels-file">
        Labels, if they are in a file of their own
        <input
          ref={input}
          type="file"
          disabled={locked}
          onChange={(event) => onChange(event.currentTarget.files?.[0])}
        />
      </label>
      {labels && (
        <button type="button" disabled={locked} onClick={() => onChange(undefined)}>
          Remove the labels
        </button>
      )}
    </div>
  );
}
