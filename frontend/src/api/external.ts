// Runs whose model and data are a script's.
import type { Run } from "./types";

export const isExternal = ({ spec }: Run) => spec.model?.type === "external";

/** A script's validation set is not in the spec, so it shows only once it has been used. */
export const isValidated = (run: Run) => Boolean(run.spec.validation ?? run.validation);

/** No script has joined it yet. */
export const awaitsModel = (run: Run) => isExternal(run) && run.total_steps === null;
