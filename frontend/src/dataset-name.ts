// Names a data set for display.
import type { Dataset } from "./api/types";

/** Returns the label that a data set was given, or else its file's name. */
export const datasetName = ({ label, name }: Dataset) => label ?? name;
