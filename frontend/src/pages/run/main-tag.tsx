// Marks the main worker of a script's run.
import type { Worker } from "../../api/types";

export function MainTag({ worker }: { worker: Worker }) {
  if (!worker.is_main) return null;
  return (
    <span class="tag" title="The worker in which run.is_main is true, which saves the script’s files">
      main
    </span>
  );
}
