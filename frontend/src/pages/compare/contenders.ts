// Fetches the runs that are compared, with their curves.
import { getDataset } from "../../api/dataset-routes";
import { getExactRun, runPath } from "../../api/routes";
import { json, type Query, unlessMissing } from "../../api/transport";
import type { Bucket, Dataset, Page, Run, Validation } from "../../api/types";

/** Few, so that each is a mean of many steps, and noisy curves do not hide one another. */
const BUCKETS = 100;
/** Each may hold a confusion matrix, so a very long run shows its latest only. */
const MOST_VALIDATIONS = 2_000;

export interface Contender {
  run: Run;
  /** Null once it has been deleted, and for a script's. */
  dataset: Dataset | null;
  /** What its validation rows come from: `dataset`, unless the spec names another. */
  validatedOn: Dataset | null;
  /** When its first step ended. */
  began: string | undefined;
  loss: Bucket[];
  throughput: Bucket[];
  validations: (Validation & { time: string })[];
}

/** A run that is not there is left out. */
export async function loadContenders(
  ids: readonly string[],
  previous: readonly Contender[] = [],
): Promise<Contender[]> {
  const loaded = await Promise.all(
    ids.map((id) =>
      unlessMissing(
        load(
          id,
          previous.find(({ run }) => run.id === id),
        ),
      ),
    ),
  );
  return loaded.filter((contender) => contender !== null);
}

async function load(id: string, known: Contender | undefined): Promise<Contender> {
  const run = await getExactRun(id);
  const sameValidations = known !== undefined && known.run.validation?.step === run.validation?.step;
  if (sameValidations && known.run.step === run.step) return { ...known, run };

  const items = async <Item>(route: string, query: Query) =>
    (await json<Page<Item>>("GET", `${runPath(id)}/${route}`, { query })).items;
  const { dataset: training, validation } = run.spec;
  const [dataset, other, began, loss, throughput, validations] = await Promise.all([
    known ? known.dataset : training ? unlessMissing(getDataset(training)) : null,
    known ? known.validatedOn : validation?.dataset ? unlessMissing(getDataset(validation.dataset)) : null,
    known?.began ?? items<Bucket>("series", { to: 1, points: 1 }).then(([first]) => first?.time),
    items<Bucket>("series", { metric: "loss", points: BUCKETS }),
    items<Bucket>("series", { metric: "samples_per_second", points: BUCKETS }),
    sameValidations
      ? known.validations
      : items<Contender["validations"][number]>("validations", { order: "newest", limit: MOST_VALIDATIONS }).then(
          (newest) => newest.toReversed(),
        ),
  ]);
  return { run, dataset, validatedOn: validation?.dataset ? other : dataset, began, loss, throughput, validations };
}
