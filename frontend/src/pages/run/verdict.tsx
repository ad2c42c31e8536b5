// The one sentence that names a run's bottleneck, and what to change.
import type { Bottleneck } from "../../api/run-routes";
import { hasEnded } from "../../api/states";
import type { Run } from "../../api/types";
import { Prose } from "../../ui/prose";
import { WorkerLink } from "./worker-link";

const NAMES: Record<Bottleneck["kind"], string> = {
  slow_worker: "a slow worker",
  slow_link: "a slow link",
  transfer: "transfer",
  compute: "compute",
  overhead: "overhead",
  pace: "the pace",
};

export function Verdict({ run, bottleneck }: { run: Run; bottleneck: Bottleneck | null | undefined }) {
  // While the run trains, the line keeps its place, so that the page does not jump when a verdict comes or goes.
  if (!bottleneck && run.state !== "running") return null;
  const blamed = bottleneck?.worker_id ?? null;
  return (
    <section class="verdict" aria-label="Bottleneck" data-tone={blamed === null ? "idle" : "warn"}>
      <strong>
        {hasEnded(run) ? "Last bottleneck" : "Bottleneck"}
        {bottleneck && `: ${NAMES[bottleneck.kind]}`}
      </strong>
      <p class={bottleneck ? "" : "soft"}>
        <Prose text={bottleneck?.sentence ?? "Timing the first steps…"} />
      </p>
      {blamed !== null && <WorkerLink id={blamed} />}
    </section>
  );
}
