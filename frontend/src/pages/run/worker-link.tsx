// A worker's mark, as a button that opens its details.
import { usePicked } from "./view";
import { WorkerMark } from "./worker-mark";

export function WorkerLink({ id }: { id: number }) {
  const [, pick] = usePicked("worker");
  return (
    <button class="worker-link" title="Show its history and log" aria-haspopup="dialog" onClick={() => pick(id)}>
      <WorkerMark id={id} />
    </button>
  );
}
