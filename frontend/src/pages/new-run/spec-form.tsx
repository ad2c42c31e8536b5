// Shows a run's settings, the request that they produce, and the button that sends it.
import { useEffect, useState } from "preact/hooks";
import { AlreadyStartedError, RunStarter } from "../../api/run-starter";
import { ApiError, describeError, serverUrl } from "../../api/transport";
import type { Dataset, Run } from "../../api/types";
import { ErrorNotice } from "../../forms/error-text";
import { FieldGrid, fieldId, type FieldMenus, type FormError } from "../../forms/field-grid";
import { fieldError, findFieldForError, type FormValues, withPlainTypes } from "../../forms/fields";
import { runLink } from "../../route";
import { Card } from "../../ui/card";
import { useGuardedClick } from "../../ui/click-guard";
import { CopyableText } from "../../ui/copyable-text";
import { Icon } from "../../ui/icon";
import { useUnmountSignal } from "../../ui/use-unmount-signal";
import { buildSpec, curlCommand, hasValidationSplit } from "./spec";
import { SECTIONS } from "./spec-fields";

interface Props {
  dataset: Dataset | undefined;
  /** The reason that the run cannot start yet, or null if it can. */
  blockedReason: string | null;
  values: FormValues;
  menus: FieldMenus;
  onChange: (key: string, value: string) => void;
  onCopyCommand: () => void;
}

export function SpecForm({ dataset, blockedReason, values, menus, onChange, onCopyCommand }: Props) {
  const [starter] = useState(() => new RunStarter());
  const [alreadyStarted, setAlreadyStarted] = useState<Run>();
  const unmounted = useUnmountSignal();
  const [formError, setFormError] = useState<FormError | null>(null);
  const [starting, setStarting] = useState(false);
  useEffect(() => {
    const control = formError?.key ? document.getElementById(fieldId(formError.key)) : null;
    control?.closest("details")?.setAttribute("open", "");
    control?.focus();
  }, [formError]);

  const hasSplit = hasValidationSplit(dataset);
  const spec = buildSpec(dataset?.id ?? "DATASET", values, hasSplit);
  const fallbacks = hasSplit ? { validation: "the file’s validation split" } : undefined;
  const sections = SECTIONS.map(({ title, fields }) => ({
    title,
    fields: fields.filter(({ applies }) => applies?.(values) ?? true),
  }));

  function change(key: string, value: string) {
    onChange(key, value);
    if (formError?.key === key) setFormError(null);
  }

  async function start() {
    const shown = sections.flatMap(({ fields }) => fields);
    for (const field of shown) {
      const message = fieldError(field, values[field.key] ?? "");
      if (message === undefined) continue;
      setFormError({ key: field.key, message });
      return;
    }
    setStarting(true);
    setFormError(null);
    setAlreadyStarted(undefined);
    try {
      const run = await starter.start(spec);
      if (!unmounted.aborted) location.hash = runLink(run.id);
    } catch (error) {
      const key = findFieldForError(shown, error instanceof ApiError ? error.field : null)?.key;
      if (error instanceof AlreadyStartedError) setAlreadyStarted(error.run);
      else setFormError({ key, message: withPlainTypes(describeError(error)) });
      setStarting(false);
    }
  }
  // Pressing Enter in a field also clicks this button.
  const startClick = useGuardedClick(() => void start(), starting);

  return (
    <form class="spec-form" onSubmit={(event) => event.preventDefault()}>
      <Card title="Settings" aside={<span class="muted">All optional</span>}>
        {sections.map(({ title, fields }, index) => {
          const grid = (
            <FieldGrid
              key={title}
              fields={fields}
              values={values}
              menus={menus}
              fallbacks={fallbacks}
              formError={formError}
              onChange={change}
            />
          );
          const changed = fields.filter(({ key }) => values[key]).length;
          return index === 0 ? (
            grid
          ) : (
            <details key={title} class="more">
              <summary>
                {title} {changed > 0 && <span class="tag">{changed} set</span>}
              </summary>
              {grid}
            </details>
          );
        })}
      </Card>
      <Card title="Start" class="launch">
        <button class="primary" disabled={blockedReason !== null} {...startClick}>
          <Icon name="play" />
          Start the run
        </button>
        {blockedReason && <p class="muted">{blockedReason}</p>}
        {alreadyStarted && (
          <p class="notice" data-tone="warn" role="alert">
            The request that got no answer did start{" "}
            <a href={runLink(alreadyStarted.id)}>{alreadyStarted.name || alreadyStarted.id}</a>, with the settings as
            they were then. Press Start again only if you want a second run.
          </p>
        )}
        {formError && !formError.key && <ErrorNotice message={formError.message} />}
        <div>
          <small>
            The same from a shell, with the token in <code>SHOAL_TOKEN</code>:
          </small>
          <CopyableText text={curlCommand(serverUrl(), spec)} onCopy={onCopyCommand} />
        </div>
      </Card>
    </form>
  );
}
