// Fetches the runs that are compared, with their curves.
import { getDataset } from "../../api/dataset-routes";
import { getExactRun } from "../../api/routes";
import { isSameRun, runPath } from "../../api/run-identity";
import { getValidations } from "../../api/run-routes";
import { nullIfNotFound, type Query, requestJson } from "../../api/transport";
import type { Bucket, Dataset, Page, Run, Validation } from "../../api/types";

/**
 * The number of points in a curve. It is small, so that each point averages many steps and noisy curves do not hide one
 * another.
 */
const BUCKETS = 100;
/** Each validation may hold a confusion matrix, so a very long run shows only this many of its latest. */
const MAX_VALIDATIONS = 2_000;

/** A run in a comparison, with its data sets and curves. */
export interface ComparedRun {
  run: Run;
  /** The training data set. It is null once it has been deleted, and for an external run. */
  dataset: Dataset | null;
  /** The data set that the validation rows come from, which is `dataset` unless the spec names another. */
  validationDataset: Dataset | null;
  /** The time at which the run's first step ended. */
  firstStepTime: string | undefined;
  loss: Bucket[];
  throughput: Bucket[];
  validations: (Validation & { time: string })[];
}

/** Loads the given runs, reusing whatever has not changed since `previous`. A run that does not exist is left out. */
export async function loadComparedRuns(
  ids: readonly string[],
  previous: readonly ComparedRun[] = [],
): Promise<ComparedRun[]> {
  const loaded = await Promise.all(ids.map((id) => nullIfNotFound(loadComparedRun(id, previous))));
  return loaded.filter((comparedRun) => comparedRun !== null);
}

async function loadComparedRun(id: string, previous: readonly ComparedRun[]): Promise<ComparedRun> {
  const run = await getExactRun(id);
  const cached = previous.find((comparedRun) => isSameRun(comparedRun.run, run));
  const sameValidations = cached !== undefined && cached.run.validation?.step === run.validation?.step;
  if (sameValidations && cached.run.step === run.step) return { ...cached, run };

  const fetchItems = async <Item>(route: string, query: Query) =>
    (await requestJson<Page<Item>>("GET", `${runPath(id)}/${route}`, { query })).items;
  const { dataset: training, validation } = run.spec;
  const [dataset, separateValidation, firstStepTime, loss, throughput, validations] = await Promise.all([
    cached ? cached.dataset : findDataset(training),
    cached ? cached.validationDataset : findDataset(validation?.dataset),
    cached?.firstStepTime ?? fetchItems<Bucket>("series", { to: 1, points: 1 }).then(([first]) => first?.time),
    fetchItems<Bucket>("series", { metric: "loss", points: BUCKETS }),
    fetchItems<Bucket>("series", { metric: "samples_per_second", points: BUCKETS }),
    sameValidations
      ? cached.validations
      : getValidations(id, { order: "newest", limit: MAX_VALIDATIONS }).then((newest) => newest.items.toReversed()),
  ]);
  return {
    run,
    dataset,
    validationDataset: validation?.dataset ? separateValidation : dataset,
    firstStepTime,
    loss,
    throughput,
    validations,
  };
}

/** Resolves to null if there is no id, or if the data set has been deleted. */
async function findDataset(id: string | null | undefined): Promise<Dataset | null> {
  return id ? nullIfNotFound(getDataset(id)) : null;
}
