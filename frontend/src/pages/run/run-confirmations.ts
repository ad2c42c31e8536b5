// Words the questions that are asked before a run is stopped, deleted, or run again without its starting weights.
import type { ForkPoint, Run } from "../../api/types";
import * as format from "../../format";
import type { ConfirmRequest } from "../../ui/confirm";
import { runConfirmItem } from "../../ui/run-confirm-item";

const MAX_NAMED_RUNS = 5;

const nameOf = ({ name, id }: Run) => name || id;

export function stopConfirmation(run: Run): ConfirmRequest {
  const kept =
    run.model_step === null
      ? "Its history and its model are kept."
      : `It is repeating steps after a crash, and its model is at step ${format.count(run.model_step)} of ` +
        `${format.count(run.step)}. If you stop it now, it may keep only that step’s model.`;
  return {
    title: `Stop ${nameOf(run)}?`,
    subjects: [runConfirmItem(run)],
    message: `A stopped run cannot be resumed. ${kept}`,
    action: "Stop the run",
  };
}

/** `descendants` are the runs that started from this run's weights. */
export function deleteConfirmation(run: Run, descendants: readonly Run[]): ConfirmRequest {
  const names = descendants.slice(0, MAX_NAMED_RUNS).map(nameOf);
  if (descendants.length > MAX_NAMED_RUNS) names.push("…");
  const warning =
    descendants.length > 0
      ? ` ${format.plural(descendants.length, "run")} started from its weights, and can then no longer be run again ` +
        `from them: ${names.join(", ")}.`
      : "";
  return {
    title: `Delete ${nameOf(run)}?`,
    subjects: [runConfirmItem(run)],
    message: `Its history, checkpoints and models are deleted for good.${warning}`,
    action: "Delete the run",
  };
}

export function forkRestartConfirmation(run: Run, point: ForkPoint): ConfirmRequest {
  return {
    title: `Run ${nameOf(run)} again from step 0?`,
    subjects: [runConfirmItem(run)],
    message:
      `It went on from step ${format.count(point.step)} of the run ${point.run}. A new run has the same settings, ` +
      "but uses them from its first step, so its results may differ. To go on from a checkpoint, press Continue " +
      "under Checkpoints.",
    action: "Start from step 0",
  };
}

export function freshStartConfirmation(run: Run, initId: string): ConfirmRequest {
  return {
    title: `Run ${nameOf(run)} again from new weights?`,
    subjects: [runConfirmItem(run)],
    message:
      `It started from the weights of the run ${initId}, which has been deleted. ` +
      "A new run can have the same settings, but it starts from new weights, so its results will differ.",
    action: "Start from new weights",
  };
}
