// Shows the control that sets a run's priority.
import { useRef, useState } from "preact/hooks";
import { highestPriority } from "../permissions";
import { ActionButton } from "./action-button";
import { usePermissions } from "./use-permissions";

interface Props {
  /** The accessible name of the field. */
  label: string;
  current: number;
  /** Sends a priority, and resolves once `current` has been refreshed. */
  onSet: (priority: number) => Promise<unknown>;
}

export function PriorityControl({ label, current, onSet }: Props) {
  const highest = highestPriority(usePermissions(), current);
  const [typed, setTyped] = useState<string | null>(null);
  const group = useRef<HTMLDivElement>(null);
  const field = useRef<HTMLInputElement>(null);
  async function apply() {
    if (!field.current?.reportValidity()) return;
    const sent = field.current.value;
    await onSet(Number(sent));
    // Anything that was typed during the request is kept.
    setTyped((latest) => (latest === sent ? null : latest));
  }
  const limit = highest === undefined ? "" : ` Only an admin can raise it above ${highest}.`;
  return (
    <div class="control-group" ref={group} title={`A run with a higher priority gets its workers first.${limit}`}>
      <input
        ref={field}
        type="number"
        required
        aria-label={label}
        max={highest}
        value={typed ?? current}
        onInput={(event) => setTyped(event.currentTarget.value)}
        onKeyDown={({ key }) => {
          if (key === "Enter") group.current?.querySelector("button")?.click();
        }}
      />
      <ActionButton action={apply}>Set priority</ActionButton>
    </div>
  );
}
