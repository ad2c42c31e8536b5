// Words the question that comes before selected runs are deleted.
import { listRunsStartedFrom } from "../../api/routes";
import type { Run } from "../../api/types";
import * as format from "../../format";
import type { ConfirmRequest } from "../../ui/confirm";
import { runConfirmItem } from "../../ui/run-confirm-item";
import type { SelectedRun } from "./use-selection";

const MAX_NAMES = 10;

function names(runs: readonly SelectedRun[]): string {
  const named = runs.slice(0, MAX_NAMES).map(({ id, name }) => name || id);
  return named.join(", ") + (runs.length > MAX_NAMES ? ` and ${format.count(runs.length - MAX_NAMES)} more` : "");
}

/** Builds the question for `runs`. `hidden` and `othersRuns` are the selected runs that will be kept. */
export async function deleteConfirmation(
  runs: readonly Run[],
  hidden: readonly SelectedRun[],
  othersRuns: readonly Run[],
): Promise<ConfirmRequest> {
  const only = runs.length === 1 ? runs[0] : undefined;
  const size = format.bytes(runs.reduce((sum, { bytes }) => sum + bytes, 0));
  const ids = new Set(runs.map(({ id }) => id));
  const successors = (await Promise.all([...ids].map(listRunsStartedFrom))).flat().filter(({ id }) => !ids.has(id));
  return {
    title: only ? `Delete ${only.name || only.id}?` : `Delete ${format.plural(runs.length, "run")}?`,
    subjects: runs.map(runConfirmItem),
    message: (
      <>
        {only ? "Its" : "Their"} history goes for good, with {size} of models and checkpoints.
        {successors.length > 0 && (
          <strong>
            {" "}
            Runs that started from {only ? "it" : "them"} can then no longer be run again: {names(successors)}.
          </strong>
        )}
        {hidden.length > 0 && ` Selected runs that the list does not show are kept: ${names(hidden)}.`}
        {othersRuns.length > 0 && ` Selected runs that belong to others are kept: ${names(othersRuns)}.`}
      </>
    ),
    action: "Delete",
  };
}
