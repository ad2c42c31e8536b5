// Shows the control that adds one worker to a run, and warns if that would end the run's reproducibility.
import { useRef, useState } from "preact/hooks";
import { isExternal } from "../../api/external-runs";
import { hasEnded } from "../../api/final-states";
import { listProviders, listScriptProviders, listWorkers } from "../../api/routes";
import { type Device, startWorker } from "../../api/run-routes";
import { ApiError } from "../../api/transport";
import type { Run, Worker } from "../../api/types";
import { ActionButton } from "../../ui/action-button";
import { toastMessage } from "../../ui/failure-toast";
import { usePolled } from "../../ui/use-polled";

const DEVICES: Record<Device, string> = { cpu: "CPU", gpu: "GPU" };

interface Props {
  run: Run;
  workers: readonly Worker[];
  /** The device of the worker that would be added. */
  device: Device;
}

export function AddWorker({ run, workers, device, onDevice }: Props & { onDevice: (device: Device) => void }) {
  const listed = usePolled(isExternal(run) ? listScriptProviders : listProviders, null).value;
  // Every server has these two providers, so the control works before the list arrives.
  const providers = listed ?? (isExternal(run) ? [] : ["thread", "process"]);
  const [preferred, setPreferred] = useState(run.spec.workers?.provider);
  /** The id of the newest worker at the time of a request that got no response. */
  const newestIdBeforeLostRequest = useRef<number | null>(null);
  const provider = providers.find((name) => name === preferred) ?? providers[0];
  if (provider === undefined) return null;

  /**
   * The route is not idempotent, so after a lost response this checks the list of workers before it sends the request
   * again.
   */
  const add = async () => {
    const after = newestIdBeforeLostRequest.current;
    if (after !== null) {
      const added = (await listWorkers(run.id)).find(
        (worker) => worker.id > after && worker.provider === provider && worker.device === device,
      );
      newestIdBeforeLostRequest.current = null;
      if (added) {
        toastMessage.set(`The request that got no answer did add worker ${added.id}. Press again to add one more.`);
        return;
      }
    }
    try {
      await startWorker(run, provider, device);
    } catch (error) {
      // A proxy responds with a 5xx when it has lost the server's response.
      if (!(error instanceof ApiError) || error.status >= 500)
        newestIdBeforeLostRequest.current = workers.at(-1)?.id ?? 0;
      throw error;
    }
  };
  return (
    <div class="control-group">
      <select aria-label="Provider" value={provider} onChange={(event) => setPreferred(event.currentTarget.value)}>
        {providers.map((name) => (
          <option key={name}>{name}</option>
        ))}
      </select>
      {!isExternal(run) && (
        <select aria-label="Device" value={device} onChange={(event) => onDevice(event.currentTarget.value as Device)}>
          {Object.entries(DEVICES).map(([value, label]) => (
            <option key={value} value={value}>
              {label}
            </option>
          ))}
        </select>
      )}
      <ActionButton class="primary" icon="plus" action={add}>
        Add worker
      </ActionButton>
    </div>
  );
}

/**
 * Warns before kinds of device are mixed. Each has its own arithmetic, so the run would no longer be bit-reproducible.
 */
export function DeviceWarning({ run, workers, device }: Props) {
  const computed = workers.filter(({ stats }) => stats.samples_processed > 0);
  const relevant = computed.length > 0 ? computed : workers.filter((worker) => !hasEnded(worker));
  const other = relevant.find((worker) => worker.device !== device);
  if (!run.reproducible || isExternal(run) || !other) return null;
  return (
    <p class="notice device-warning" data-tone="warn" role="alert">
      If you add a {DEVICES[device]} worker, this run stops being reproducible, for good, as soon as that worker has
      computed a result. A {DEVICES[device]} gives other bits than the {DEVICES[other.device]} that the run uses.
    </p>
  );
}
