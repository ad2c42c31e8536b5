// Defines the fields of the form that continues a run from a checkpoint, and converts them to a fork's request.
import { isExternal } from "../../api/external-runs";
import type { Run } from "../../api/types";
import { formatField, type FormField, type FormValues, parseField } from "../../forms/fields";

const NAME: FormField = { key: "name", label: "Name", kind: "text" };

const EPOCHS: FormField = {
  key: "epochs",
  label: "Epochs",
  kind: "json",
  hint: "This includes those that the checkpoint has done.",
  required: "epochs: give the number that the new run should reach.",
};

const MAX_STEPS: FormField = {
  key: "max_steps",
  label: "Step limit",
  kind: "json",
  fallback: "no limit",
  hint: "This includes the checkpoint’s steps.",
};

const LEARNING_RATE: FormField = {
  key: "optimizer.lr",
  label: "Learning rate",
  kind: "json",
  required: "optimizer.lr: give a rate.",
};

const PATIENCE: FormField = {
  key: "early_stopping.patience",
  label: "Patience",
  kind: "json",
  fallback: "no early stopping",
  hint: "The count of validations without an improvement goes on from the checkpoint’s.",
};

export function forkFields(run: Run): FormField[] {
  const fields = [NAME, EPOCHS];
  if (run.spec.max_steps != null) fields.push(MAX_STEPS);
  if (!isExternal(run)) fields.push(LEARNING_RATE);
  if (run.spec.early_stopping) fields.push(PATIENCE);
  return fields;
}

function inheritedValues({ spec }: Run): FormValues {
  return {
    [NAME.key]: spec.name ?? "",
    [EPOCHS.key]: formatField(spec.epochs),
    [MAX_STEPS.key]: formatField(spec.max_steps),
    [LEARNING_RATE.key]: formatField(spec.optimizer?.lr),
    [PATIENCE.key]: formatField(spec.early_stopping?.patience),
  };
}

/** Returns the run's own values, with each limit that it has reached doubled, so that the fork has steps to take. */
export function suggestedValues(run: Run): FormValues {
  const { epochs = 0, max_steps, early_stopping } = run.spec;
  const values = { ...inheritedValues(run), [NAME.key]: `${run.name || run.id} continued` };
  const hasDoneEpochs = run.epoch >= epochs;
  const hasDoneSteps = max_steps != null && run.step >= max_steps;
  const hasStoppedEarly = run.state === "completed" && !hasDoneEpochs && !hasDoneSteps;
  if (hasDoneEpochs) values[EPOCHS.key] = String(2 * epochs);
  if (hasDoneSteps) values[MAX_STEPS.key] = String(2 * max_steps);
  if (hasStoppedEarly && early_stopping?.patience) values[PATIENCE.key] = String(2 * early_stopping.patience);
  return values;
}

/** Returns the keys of the spec that the form changes. An empty field removes its key. */
export function forkChanges(run: Run, values: FormValues): Record<string, unknown> {
  const inherited = inheritedValues(run);
  const changes: Record<string, unknown> = {};
  for (const field of forkFields(run)) {
    const text = (values[field.key] ?? "").trim();
    // A script sets its fork's epochs unless the request does, so they are sent even if they are the parent's.
    const isAlwaysSent = field === NAME || (field === EPOCHS && isExternal(run));
    if (text === inherited[field.key] && !isAlwaysSent) continue;
    const [key = "", innerKey] = field.key.split(".");
    // The server's refusals suggest null, so typing it does the same as emptying the field.
    if (text === "" || parseField(field, text) === null) changes[key] = null;
    else changes[key] = innerKey ? { [innerKey]: parseField(field, text) } : parseField(field, text);
  }
  return changes;
}
