// Loads a run's stored history, in a number of requests that does not grow with the run's length.
import { isExternal } from "../api/external-runs";
import * as api from "../api/routes";
import { getEndStep, getValidations, listRewinds } from "../api/run-routes";
import type { Run, Validation } from "../api/types";
import { EMPTY_HISTORY, markKilledWorkers, type RunHistory, withValidations } from "./history";

const SAMPLED_VALIDATIONS = 100;

export async function loadHistory(run: Run): Promise<RunHistory> {
  const [step, validations, snapshots, workers, rewinds] = await Promise.all([
    getEndStep(run.id, "last"),
    isExternal(run) ? sampleValidations(run.id) : [],
    api.listSnapshots(run.id),
    api.listWorkers(run.id),
    listRewinds(run.id),
  ]);
  const history = {
    ...EMPTY_HISTORY,
    lastStep: step?.step ?? 0,
    latest: { step },
    snapshots: markKilledWorkers(snapshots, workers),
    workers,
    rewinds,
  };
  return withValidations(history, validations);
}

/** Loads a script's first and last validations, to learn which names it logs in them. */
async function sampleValidations(id: string): Promise<Validation[]> {
  const { items: first, next } = await getValidations(id, { limit: SAMPLED_VALIDATIONS });
  if (next === null) return first;
  const { items: last } = await getValidations(id, { limit: SAMPLED_VALIDATIONS, order: "newest" });
  return [...first, ...last.toReversed()];
}
