// Shows a worker's badge as a button that opens its details.
import { useSelection } from "./view-params";
import { WorkerBadge } from "./worker-badge";

export function WorkerLink({ id }: { id: number }) {
  const [, select] = useSelection("worker");
  return (
    <button class="worker-link" title="Show its history and log" aria-haspopup="dialog" onClick={() => select(id)}>
      <WorkerBadge id={id} />
    </button>
  );
}
