// Predicates for external runs, whose model and data come from a user's script.
import type { Run } from "./types";

export const isExternal = ({ spec }: Run) => spec.model?.type === "external";

/**
 * Whether the run has validation data. A script's validation set is not in the spec, so it is known only once it has
 * been used.
 */
export const hasValidation = (run: Run) => Boolean(run.spec.validation ?? run.validation);

/** Whether the run is an external one that no script has joined yet. */
export const isWaitingForScript = (run: Run) => isExternal(run) && run.total_steps === null;
