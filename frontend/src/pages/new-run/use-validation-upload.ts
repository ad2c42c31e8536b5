// Holds the state of a validation file's upload. The file is read with the training file's options, so it belongs to
// that file.
import { useLayoutEffect, useState } from "preact/hooks";
import type { Dataset } from "../../api/types";
import { type ConverterState, DatasetConverter, IDLE } from "./dataset-converter";

export interface ValidationUpload extends ConverterState {
  converter: DatasetConverter;
}

/**
 * Tracks the upload, and cancels it when `sourceKey` changes or the user navigates. Only the `onDataset` of the first render is ever called.
 */
export function useValidationUpload(sourceKey: string, onDataset: (dataset: Dataset) => void): ValidationUpload {
  const [state, setState] = useState(IDLE);
  const [converter] = useState(() => new DatasetConverter({ onState: setState, onDataset }));
  useLayoutEffect(() => {
    const reset = () => converter.reset();
    addEventListener("hashchange", reset);
    return () => {
      removeEventListener("hashchange", reset);
      reset();
    };
  }, [converter, sourceKey]);
  return { ...state, converter };
}

/**
 * Returns the reason that a run cannot start yet. It would otherwise be validated on rows other than those that the
 * user asked for.
 */
export function validationBlockedReason({ stage, uploadError }: ValidationUpload): string | null {
  if (stage) return "The validation file is being read.";
  return uploadError && "The validation file was refused. Upload it again, or go on without it.";
}
