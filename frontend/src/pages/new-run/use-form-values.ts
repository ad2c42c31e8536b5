// Holds a new run's settings. The address has those that differ from the values that the form began with.
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { addressChanges, valuesInAddress } from "../../forms/address-values";
import type { FormValues } from "../../forms/fields";
import { fileSpecificKeys } from "./spec";
import { SPEC_FIELDS } from "./spec-fields";
import { NO_DATASET, type TrainingData, type ViewParams } from "./use-training-data";

const KEYS = SPEC_FIELDS.map(({ key }) => key);

interface Settings {
  values: FormValues;
  /** The keys that were emptied because their values belonged to other data. */
  cleared: readonly string[];
  change: (key: string, value: string) => void;
}

export function useFormValues(
  [params, setParams]: ViewParams,
  initial: FormValues,
  { sourceKey, datasetId }: TrainingData,
): Settings {
  const values = useMemo(() => ({ ...initial, ...valuesInAddress(params, KEYS) }), [initial, params]);
  const [cleared, setCleared] = useState<string[]>([]);

  function change(key: string, value: string) {
    setParams(addressChanges(value === (initial[key] ?? "") ? {} : { [key]: value }, [key]));
    setCleared((keys) => keys.filter((other) => other !== key));
  }

  /** The address that a link, Back or Forward has just led to. Its settings already belong to its data. */
  const arrivedAt = useRef<string>(null);
  useLayoutEffect(() => {
    const noteArrival = () => (arrivedAt.current = location.hash);
    addEventListener("popstate", noteArrival);
    return () => removeEventListener("popstate", noteArrival);
  }, []);

  const lastChoice = useRef({ sourceKey, datasetId, params });
  useLayoutEffect(() => {
    const last = lastChoice.current;
    lastChoice.current = { sourceKey, datasetId, params };
    if (last.params === params) return;
    const hasArrived = arrivedAt.current === location.hash;
    arrivedAt.current = null;
    if (hasArrived) setCleared([]);
    if (hasArrived || last.sourceKey === sourceKey || last.datasetId === NO_DATASET) return;
    const keys = fileSpecificKeys(values, last.datasetId);
    setParams(addressChanges(Object.fromEntries(keys.filter((key) => initial[key]).map((key) => [key, ""])), keys));
    setCleared(keys);
  }, [sourceKey, datasetId, params, setParams, values, initial]);

  return { values, cleared, change };
}
