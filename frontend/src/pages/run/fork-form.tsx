// Starts a fork from one of a run's checkpoints, and opens its page.
import { useState } from "preact/hooks";
import { AlreadyStartedError, RunStarter } from "../../api/run-starter";
import type { Run } from "../../api/types";
import { ErrorNotice } from "../../forms/error-text";
import { FieldGrid, type FormError, toFormError } from "../../forms/field-grid";
import { fieldError, findFieldForError, withPlainTypes } from "../../forms/fields";
import { runLink } from "../../route";
import { useUnmountSignal } from "../../ui/use-unmount-signal";
import { forkChanges, forkFields, suggestedValues } from "./fork-fields";

interface Props {
  run: Run;
  step: number;
  onCancel: () => void;
}

export function ForkForm({ run, step, onCancel }: Props) {
  const unmounted = useUnmountSignal();
  const [starter] = useState(() => new RunStarter());
  const [values, setValues] = useState(() => suggestedValues(run));
  const [formError, setFormError] = useState<FormError | null>(null);
  const [earlierRun, setEarlierRun] = useState<Run>();
  const [busy, setBusy] = useState(false);
  const fields = forkFields(run);

  function findTypingError(): FormError | null {
    for (const field of fields) {
      const message = fieldError(field, values[field.key] ?? "");
      if (message) return { key: field.key, message };
    }
    return null;
  }
  async function start() {
    const typingError = findTypingError();
    setFormError(typingError);
    if (typingError) return;
    setBusy(true);
    try {
      const fork = await starter.fork(run, { ...forkChanges(run, values), step });
      if (!unmounted.aborted) location.hash = runLink(fork.id);
    } catch (error) {
      if (error instanceof AlreadyStartedError) setEarlierRun(error.run);
      const { key, message } = toFormError(error);
      setFormError({ key: findFieldForError(fields, key)?.key, message: withPlainTypes(message) });
      setBusy(false);
    }
  }
  function change(key: string, value: string) {
    setValues((before) => ({ ...before, [key]: value }));
    if (formError?.key === key) setFormError(null);
  }
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        if (!busy) void start();
      }}
    >
      <FieldGrid
        fields={fields}
        values={values}
        scope="fork"
        formError={formError}
        locked={busy}
        showsKeys
        onChange={change}
      />
      {formError && formError.key === undefined && <ErrorNotice message={formError.message} />}
      {earlierRun && <a href={runLink(earlierRun.id)}>Open {earlierRun.name || earlierRun.id}</a>}
      <div class="buttons">
        <button type="button" onClick={onCancel}>
          Cancel
        </button>
        <button class="primary" aria-disabled={busy}>
          Start the new run
        </button>
      </div>
    </form>
  );
}
