// The controls that set the number of a run's workers, and add one.
import { useRef, useState } from "preact/hooks";
import { isExternal } from "../../api/external";
import { listProviders, listScriptProviders } from "../../api/routes";
import { type Device, setWorkerCount, startWorker } from "../../api/run-routes";
import type { Run } from "../../api/types";
import { ActionButton } from "../../ui/action-button";
import { usePolled } from "../../ui/use-polled";

const DEVICES: Record<Device, string> = { cpu: "CPU", gpu: "GPU" };

export function WorkerCount({ run, current }: { run: Run; current: number }) {
  const [typed, setTyped] = useState<string | null>(null);
  const group = useRef<HTMLDivElement>(null);
  const field = useRef<HTMLInputElement>(null);
  async function apply() {
    if (!field.current?.reportValidity()) return;
    await setWorkerCount(run.id, field.current.valueAsNumber);
    setTyped(null);
  }
  return (
    <div class="joined" ref={group}>
      <input
        ref={field}
        type="number"
        required
        aria-label="Number of workers"
        min={run.spec.workers?.min}
        max={run.spec.workers?.max}
        value={typed ?? current}
        onInput={(event) => setTyped(event.currentTarget.value)}
        onKeyDown={({ key }) => key === "Enter" && group.current?.querySelector("button")?.click()}
      />
      <ActionButton action={apply} title="Start workers, or drain the newest, until there are this many">
        Set count
      </ActionButton>
    </div>
  );
}

export function AddWorker({ run }: { run: Run }) {
  const listed = usePolled(isExternal(run) ? listScriptProviders : listProviders, null).value;
  // Every server has these two, so the control works before the list arrives.
  const providers = listed ?? (isExternal(run) ? [] : ["thread", "process"]);
  const [wanted, setWanted] = useState(run.spec.workers?.provider);
  const [device, setDevice] = useState(run.spec.workers?.device ?? "cpu");
  const provider = providers.find((name) => name === wanted) ?? providers[0];
  if (provider === undefined) return null;
  return (
    <div class="joined">
      <select aria-label="Provider" value={provider} onChange={(event) => setWanted(event.currentTarget.value)}>
        {providers.map((name) => (
          <option key={name}>{name}</option>
        ))}
      </select>
      {!isExternal(run) && (
        <select aria-label="Device" value={device} onChange={(event) => setDevice(event.currentTarget.value as Device)}>
          {Object.entries(DEVICES).map(([value, label]) => (
            <option key={value} value={value}>
              {label}
            </option>
          ))}
        </select>
      )}
      <ActionButton class="primary" icon="plus" action={() => startWorker(run.id, provider, device)}>
        Add worker
      </ActionButton>
    </div>
  );
}
