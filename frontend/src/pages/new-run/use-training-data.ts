// Holds the state of a new run's data: the stored data sets, the chosen one, and the corrections to it.
import { useLayoutEffect, useState } from "preact/hooks";
import type { Dataset } from "../../api/types";
import { addressChanges, valuesInAddress } from "../../forms/address-values";
import type { FormValues } from "../../forms/fields";
import { READING_FIELDS, TARGET_FIELD } from "../../forms/reading-fields";
import type { useViewParams } from "../../route";
import { READING_OPTIONS } from "./corrections";
import { type ConverterState, DatasetConverter, IDLE } from "./dataset-converter";
import { DraftDatasets } from "./draft-datasets";

/** The URL's value for "no data set", which lets a clone drop its original's data. */
export const NO_DATASET = "-";

const EDIT_KEYS = [TARGET_FIELD, ...READING_FIELDS].map(({ key }) => key);
const EDIT_PREFIX = "reading.";

/** The address's query, and the function that changes it. */
export type ViewParams = ReturnType<typeof useViewParams>;

export interface DatasetListing {
  datasets: readonly Dataset[];
  /** When the request for the data sets was sent, by `performance.now`. */
  requestedAt: number;
}

export interface TrainingData extends ConverterState {
  stored: readonly Dataset[];
  /** The id of the data set that the URL names. */
  datasetId: string;
  dataset: Dataset | undefined;
  /** A key that changes when other data is chosen, and stays the same through the corrections of one file. */
  sourceKey: string;
  /** The reading options that have been typed but not yet applied. */
  edits: FormValues;
  setEdits: (edits: FormValues) => void;
  converter: DatasetConverter;
  drafts: DraftDatasets;
  choose: (id: string | null) => void;
  /** Adds a data set that the page has just created to `stored`, without choosing it. */
  remember: (dataset: Dataset) => void;
}

/** Tracks the training data of the form. `defaultDataset` is used if the URL names no data set. */
export function useTrainingData(
  [params, setParams]: ViewParams,
  listing: DatasetListing,
  defaultDataset: string | undefined,
): TrainingData {
  const [created, setCreated] = useState<{ dataset: Dataset; at: number; source?: string }[]>([]);
  const [deleted, setDeleted] = useState<string[]>([]);
  const edits = valuesInAddress(params, EDIT_KEYS, EDIT_PREFIX);
  const setEdits = (changed: FormValues) => setParams(addressChanges(changed, EDIT_KEYS, EDIT_PREFIX));
  const [state, setState] = useState(IDLE);
  const [drafts] = useState(() => new DraftDatasets());
  const [converter] = useState(
    () =>
      new DatasetConverter({
        onState: setState,
        onDataset(dataset, source, applied) {
          drafts.add(dataset.id);
          setCreated((others) => [{ dataset, at: performance.now(), source: source?.id }, ...others]);
          setParams({ dataset: dataset.id });
          if (applied.some(({ subject }) => subject === READING_OPTIONS)) setEdits({});
          if (!source) return;
          void drafts.discard(source).then((wasDeleted) => {
            if (wasDeleted) setDeleted((others) => [...others, source.id]);
          });
        },
      }),
  );
  useLayoutEffect(() => {
    // A link, Back or Forward may lead to another data set without leaving the page.
    const reset = () => converter.reset();
    addEventListener("hashchange", reset);
    return () => {
      removeEventListener("hashchange", reset);
      converter.reset();
    };
  }, [converter]);

  // The listing is polled, so it lags behind this page. Once it has caught up, it alone determines what exists.
  const unlisted = created.filter(({ at }) => at >= listing.requestedAt).map(({ dataset }) => dataset);
  const byId = new Map([...unlisted, ...listing.datasets].map((entry) => [entry.id, entry]));
  const stored = [...byId.values()].filter(({ id }) => !deleted.includes(id));
  const datasetId = params.get("dataset") ?? defaultDataset ?? NO_DATASET;

  function choose(id: string | null) {
    converter.reset();
    setEdits({});
    drafts.keep(datasetId);
    setParams({ dataset: id ?? (defaultDataset ? NO_DATASET : null) });
  }

  function remember(dataset: Dataset) {
    setCreated((others) => [{ dataset, at: performance.now() }, ...others]);
  }

  const dataset = stored.find(({ id }) => id === datasetId);
  // The newest come first, so this follows the corrections back to the data set that they started from.
  const sourceKey = created.reduce((id, entry) => (entry.dataset.id === id ? (entry.source ?? id) : id), datasetId);
  return { ...state, stored, datasetId, dataset, sourceKey, edits, setEdits, converter, drafts, choose, remember };
}

/**
 * Returns the reason that a run cannot start on this data yet. It would otherwise train on something other than what
 * the user asked for.
 */
export function dataBlockedReason({ stage, dataset, edits, rejected }: TrainingData): string | null {
  if (stage) return "The file is being read.";
  if (!dataset) return "Choose the data first.";
  if (Object.keys(edits).length > 0) return "A reading option has changed. Read the file again, or undo the change.";
  if (rejected.length > 0) return "A correction of the data was refused. Make it again, or go on without it.";
  return null;
}
