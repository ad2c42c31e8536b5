// Cautions against the weights of a run that diverged.
import type { Run } from "../../api/types";
import * as format from "../../format";

export function DivergenceNotice({ run }: { run: Run }) {
  if (run.state !== "failed" || !run.reason?.startsWith("training diverged")) return null;
  const best = run.best_validation;
  return (
    <p class="notice divergence" data-tone="warn">
      This run diverged, so its latest weights are probably useless.{" "}
      {best
        ? `Its best weights are those of step ${format.count(best.step)}. Check their score before you use them.`
        : "No validation has scored them, so do not rely on the model or its predictions."}
    </p>
  );
}
