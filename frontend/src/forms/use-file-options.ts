// Remembers the last file that was sent, so that it can be sent again, and keeps its options from applying to any other
// file.
import { useState } from "preact/hooks";
import type { FormField, FormValues } from "./fields";

/** The options and the labels file that are sent with a file. */
interface UploadExtras {
  options: FormValues;
  labels?: File;
}

export interface FileOptions extends UploadExtras {
  fields: readonly FormField[];
  /** The last file that was sent. */
  file: File | undefined;
  /** Sets an option for the next upload, whether that is of the last file or of another. */
  setOption: (key: string, value: string) => void;
  /** Sets an option that fixes the last file's error, so it is sent with that file only. */
  setFix: (key: string, value: string) => void;
  setLabels: (labels: File | undefined) => void;
  /** Builds the form that uploads a file, and remembers the file. */
  buildUpload: (file: File) => FormData;
}

const NO_EXTRAS: UploadExtras = { options: {} };

export function useFileOptions(fields: readonly FormField[]): FileOptions {
  /** The last file that was sent, and the extras that were sent with it. They apply to that file only. */
  const [sent, setSent] = useState<UploadExtras & { file: File }>();
  /** The extras that have been entered since then. They are sent with whichever file comes next. */
  const [unsent, setUnsent] = useState(NO_EXTRAS);
  const shown = { options: { ...sent?.options, ...unsent.options }, labels: unsent.labels ?? sent?.labels };

  function buildUpload(file: File): FormData {
    const extras = sent && isSameFile(file, sent.file) ? shown : unsent;
    setSent({ ...extras, file });
    setUnsent(NO_EXTRAS);
    return buildForm(file, fields, extras);
  }

  function setLabels(labels: File | undefined) {
    if (!labels) setSent(sent && { ...sent, labels });
    setUnsent({ ...unsent, labels });
  }

  function setOption(key: string, value: string) {
    setUnsent({ ...unsent, options: { ...unsent.options, [key]: value } });
  }

  function setFix(key: string, value: string) {
    setSent(sent && { ...sent, options: { ...sent.options, [key]: value } });
    setUnsent({
      ...unsent,
      options: Object.fromEntries(Object.entries(unsent.options).filter(([other]) => other !== key)),
    });
  }

  return { ...shown, fields, file: sent?.file, setOption, setFix, setLabels, buildUpload };
}

/** Compares more than the names, because many files are called data.csv. */
function isSameFile(a: File, b: File): boolean {
  return a.name === b.name && a.size === b.size && a.lastModified === b.lastModified;
}

function buildForm(file: File, fields: readonly FormField[], { options, labels }: UploadExtras): FormData {
  const form = new FormData();
  for (const { key, kind } of fields) {
    const typed = options[key];
    if (typed) form.set(key, kind === "text" ? typed : typed.trim().replace(/\s*,\s*/g, ","));
  }
  if (labels) form.set("labels", labels);
  form.set("file", file);
  return form;
}
