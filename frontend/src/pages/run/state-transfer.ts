// Describes how a worker that joins a script's run receives the group's state.
import { hasEnded } from "../../api/final-states";
import type { Worker } from "../../api/types";
import * as format from "../../format";

/** Returns null if the worker needed nothing, as the one that starts a run does. */
export function describeTransfer({ state, transfer }: Pick<Worker, "state" | "transfer">): string | null {
  if (!transfer || transfer.total_bytes === 0) return null;
  const total = format.bytes(transfer.total_bytes);
  const time = format.duration(transfer.seconds);
  if (transfer.is_complete) return `Received ${total} of state in ${time}`;
  const part = `${format.bytes(transfer.bytes)} of ${total}`;
  return hasEnded({ state }) ? `Ended with ${part} of state received` : `Receiving the state: ${part} after ${time}`;
}
