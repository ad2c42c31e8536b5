// Shows a field for a number, with the button that sends it.
import { useRef } from "preact/hooks";
import { ActionButton } from "../../ui/action-button";

interface Props {
  /** The accessible name of the field. */
  label: string;
  placeholder: string;
  min: number;
  step?: "any";
  onSend: (value: number) => Promise<unknown>;
  children: string;
}

export function NumberControl({ label, onSend, children, ...attributes }: Props) {
  const group = useRef<HTMLDivElement>(null);
  const field = useRef<HTMLInputElement>(null);
  async function send() {
    const input = field.current;
    if (!input?.reportValidity()) return;
    const sent = input.value;
    await onSend(Number(sent));
    // Anything that was typed during the request is kept.
    if (input.value === sent) input.value = "";
  }
  return (
    <div class="control-group number-control" ref={group}>
      <input
        ref={field}
        type="number"
        required
        aria-label={label}
        {...attributes}
        onKeyDown={({ key }) => {
          if (key === "Enter") group.current?.querySelector("button")?.click();
        }}
      />
      <ActionButton class="small" action={send}>
        {children}
      </ActionButton>
    </div>
  );
}
