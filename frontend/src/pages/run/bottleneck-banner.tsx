// Shows the sentence that names a run's bottleneck and says what to change.
import { hasEnded } from "../../api/final-states";
import type { Bottleneck } from "../../api/run-routes";
import type { Run } from "../../api/types";
import { blamedWorkers } from "../../charts/lanes";
import { ServerText } from "../../ui/server-text";
import { WorkerLink } from "./worker-link";

const MAX_LINKS = 4;

const NAMES: Record<Bottleneck["kind"], string> = {
  slow_worker: "a slow worker",
  slow_link: "a slow link",
  transfer: "transfer",
  compute: "compute",
  overhead: "overhead",
  pace: "the pace",
};

export function BottleneckBanner({ run, bottleneck }: { run: Run; bottleneck: Bottleneck | null | undefined }) {
  // While the run trains, the banner keeps its place, so that the page does not jump when a bottleneck appears or
  // clears.
  const isPast = hasEnded(run) || run.state === "paused";
  if (run.state !== "running" && !(bottleneck && isPast)) return null;
  const blamed = blamedWorkers(bottleneck);
  return (
    <section class="bottleneck-banner" aria-label="Bottleneck" data-tone={blamed.length === 0 ? "idle" : "warn"}>
      <strong>
        {isPast ? "Last bottleneck" : "Bottleneck"}
        {bottleneck && `: ${NAMES[bottleneck.kind]}`}
      </strong>
      <p class={bottleneck ? "" : "muted"}>
        <ServerText text={bottleneck?.sentence ?? "Timing the first steps…"} />
      </p>
      {blamed.slice(0, MAX_LINKS).map((id) => (
        <WorkerLink key={id} id={id} />
      ))}
    </section>
  );
}
