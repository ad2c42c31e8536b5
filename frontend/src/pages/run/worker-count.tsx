// Shows the control that sets the number of a run's workers.
import { useEffect, useRef, useState } from "preact/hooks";
import { setWorkerCount } from "../../api/run-routes";
import type { Run } from "../../api/types";
import { ActionButton } from "../../ui/action-button";

export function WorkerCount({ run, current }: { run: Run; current: number }) {
  const [typed, setTyped] = useState<string | null>(null);
  // The count that was set stays until the group changes. Otherwise a second Enter would send the old one.
  const [sent, setSent] = useState<number | null>(null);
  useEffect(() => setSent(null), [current]);
  const group = useRef<HTMLDivElement>(null);
  const field = useRef<HTMLInputElement>(null);
  async function apply() {
    if (!field.current?.reportValidity()) return;
    const count = field.current.valueAsNumber;
    await setWorkerCount(run, count);
    setSent(count);
    setTyped(null);
  }
  return (
    <div class="control-group" ref={group}>
      <input
        ref={field}
        type="number"
        required
        aria-label="Number of workers"
        min={run.spec.workers?.min}
        max={run.spec.workers?.max}
        value={typed ?? sent ?? current}
        onInput={(event) => setTyped(event.currentTarget.value)}
        onKeyDown={({ key }) => {
          if (key === "Enter") group.current?.querySelector("button")?.click();
        }}
      />
      <ActionButton action={apply} title="Start workers, or drain the newest, until there are this many">
        Set count
      </ActionButton>
    </div>
  );
}
