// Says what is different about external runs, whose model and data come from a user's script.
import type { Run, Spec } from "./types";

export const isExternal = ({ spec }: Run) => spec.model?.type === "external";

/**
 * Whether the run has validation data. A script's validation set is not in the spec, so it is known only once it has
 * been used.
 */
export const hasValidation = (run: Run) => Boolean(run.spec.validation ?? run.validation);

/** Whether the run has ended in the one way that can be undone, which is by its script's failure. */
export const isResumableFailure = (run: Run) => isExternal(run) && run.state === "failed";

/** Whether the run is an external one that no script has joined yet. */
export const isWaitingForScript = (run: Run) => isExternal(run) && run.total_steps === null;

/** Whether a provider starts the run's script, as it then would for a fork of the run. */
export const isScriptStartedByServer = ({ spec: { workers } }: Run) =>
  workers?.provider !== "manual" && (workers?.count ?? 0) > 0;

/** The keys of a spec that say how the server trains its own models. A script's run has only their defaults. */
const BUILT_IN_KEYS = ["optimizer", "scaling", "sync", "bins"];

/** Returns the run's spec without the keys that mean nothing for it. */
export function effectiveSpec(run: Run): Spec {
  if (!isExternal(run)) return run.spec;
  return Object.fromEntries(Object.entries(run.spec).filter(([key]) => !BUILT_IN_KEYS.includes(key)));
}
