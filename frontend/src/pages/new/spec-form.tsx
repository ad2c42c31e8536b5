// A run's settings, the request that they make, and the button that sends it.
import { useEffect, useState } from "preact/hooks";
import { createRun } from "../../api/routes";
import { explain, Refusal, serverUrl } from "../../api/transport";
import { runLink } from "../../route";
import { Card } from "../../ui/card";
import { Command } from "../../ui/command";
import { Icon } from "../../ui/icon";
import { Prose } from "../../ui/prose";
import { type Fault, FieldGrid, fieldId, type Menus } from "./field-grid";
import { fieldAtFault, type Values } from "./fields";
import { buildSpec, curlCommand } from "./spec";
import { SECTIONS } from "./spec-fields";

interface Props {
  dataset: string | undefined;
  /** Why the run cannot start yet. */
  obstacle: string | null;
  initial: Values;
  menus: Menus;
}

export function SpecForm({ dataset, obstacle, initial, menus }: Props) {
  const [values, setValues] = useState(initial);
  const [fault, setFault] = useState<Fault | null>(null);
  const [starting, setStarting] = useState(false);
  useEffect(() => {
    const control = fault?.key ? document.getElementById(fieldId(fault.key)) : null;
    control?.closest("details")?.setAttribute("open", "");
    control?.focus();
  }, [fault]);

  const spec = buildSpec(dataset ?? "DATASET", values);
  const sections = SECTIONS.map(({ title, fields }) => ({
    title,
    fields: fields.filter(({ applies }) => applies?.(values) ?? true),
  }));

  function change(key: string, value: string) {
    setValues((others) => ({ ...others, [key]: value }));
    if (fault?.key === key) setFault(null);
  }

  async function start(event: Event) {
    event.preventDefault();
    if (starting || obstacle) return;
    setStarting(true);
    setFault(null);
    try {
      location.hash = runLink((await createRun(spec)).id);
    } catch (error) {
      const shown = sections.flatMap(({ fields }) => fields);
      setFault({
        key: fieldAtFault(shown, error instanceof Refusal ? error.field : null)?.key,
        message: explain(error),
      });
      setStarting(false);
    }
  }

  return (
    <form class="spec-form" onSubmit={(event) => void start(event)}>
      <Card title="Settings" aside={<span class="soft">All optional</span>}>
        {sections.map(({ title, fields }, index) => {
          const grid = (
            <FieldGrid key={title} fields={fields} values={values} menus={menus} fault={fault} onChange={change} />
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
        <button class="primary" disabled={obstacle !== null} aria-disabled={starting || undefined}>
          <Icon name="play" />
          Start the run
        </button>
        {obstacle && <p class="soft">{obstacle}</p>}
        {fault && !fault.key && (
          <p class="notice" data-tone="bad" role="alert">
            <Prose text={fault.message} />
          </p>
        )}
        <div>
          <small>
            The same from a shell, with the token in <code>SHOAL_TOKEN</code>:
          </small>
          <Command text={curlCommand(serverUrl(), spec)} />
        </div>
      </Card>
    </form>
  );
}
