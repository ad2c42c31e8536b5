// Fetches the runs that are compared, with their data sets.
import { getDataset } from "../../api/dataset-routes";
import { hasEnded } from "../../api/final-states";
import { getExactRun } from "../../api/routes";
import { nullIfNotFound } from "../../api/transport";
import type { Dataset, Run } from "../../api/types";

/** The most runs that can be overlaid, which is the number of series colours. */
export const MAX_OVERLAID = 8;
/** A sweep may have hundreds of runs, so one that has ended and is not overlaid is fetched only this often. */
const ENDED_REFRESH_MS = 30_000;

/** A run in a comparison, with its data sets. */
export interface ComparedRun {
  run: Run;
  /** The training data set. It is null once it has been deleted, and for an external run. */
  dataset: Dataset | null;
  /** The data set that the validation rows come from, which is `dataset` unless the spec names another. */
  validationDataset: Dataset | null;
  /** The run's id, if another of the compared runs has the same name. */
  suffix: string | null;
  fetchedAt: number;
}

/** Returns a name that no other compared run has. */
export const runLabel = ({ run, suffix }: ComparedRun) => (run.name || run.id) + (suffix ? ` · ${suffix}` : "");

/** Loads the given runs, reusing what is recent enough in `previous`. A run that does not exist is left out. */
export async function loadComparedRuns(
  ids: readonly string[],
  previous: readonly ComparedRun[] = [],
): Promise<ComparedRun[]> {
  const datasets = new Map<string, Promise<Dataset | null>>();
  function findDataset(id: string | null | undefined): Promise<Dataset | null> {
    if (!id) return Promise.resolve(null);
    const pending = datasets.get(id) ?? nullIfNotFound(getDataset(id));
    datasets.set(id, pending);
    return pending;
  }

  async function load(id: string, index: number): Promise<ComparedRun | null> {
    const cached = previous.find(({ run }) => run.id === id);
    const isRecent = cached && performance.now() - cached.fetchedAt < ENDED_REFRESH_MS;
    if (isRecent && index >= MAX_OVERLAID && hasEnded(cached.run)) return cached;
    const run = await nullIfNotFound(getExactRun(id));
    if (!run) return null;
    const [dataset, validationDataset] = await Promise.all([
      findDataset(run.spec.dataset),
      findDataset(run.spec.validation?.dataset ?? run.spec.dataset),
    ]);
    return { run, dataset, validationDataset, suffix: null, fetchedAt: performance.now() };
  }

  const found = (await Promise.all(ids.map(load))).filter((item) => item !== null);
  return found.map((item) => {
    const { id, name } = item.run;
    const hasNamesake = Boolean(name) && found.some(({ run }) => run.id !== id && (run.name || run.id) === name);
    return { ...item, suffix: hasNamesake ? id : null };
  });
}
