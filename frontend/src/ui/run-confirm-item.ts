// Describes a run for a confirmation dialog.
import type { Run } from "../api/types";
import * as format from "../format";
import type { ConfirmRequest } from "./confirm";

export function runConfirmItem({ id, name, state, created_at }: Run): ConfirmRequest["subjects"][number] {
  return { name: name || id, details: `${id} · ${state} · started ${format.dateTime(created_at)}` };
}
