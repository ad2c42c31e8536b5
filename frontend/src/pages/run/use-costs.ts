// Loads the costs of a run's latest changes of membership.
import { useCallback } from "preact/hooks";
import { getLatestCosts } from "../../api/run-routes";
import type { RunHistory } from "../../live/history";
import { usePolled } from "../../ui/use-polled";
import { describeCosts } from "./costs";

const NO_COSTS: ReadonlyMap<number, string> = new Map();

/** Returns the costs of the latest `limit` changes in words, by the version of their snapshots. */
export function useCosts(runId: string, { snapshots, lastStep, revision }: RunHistory, limit: number) {
  // A cost is known once a step has followed its change, so the costs are loaded again whenever that happens.
  const settled = snapshots.findLast(({ step }) => step < lastStep)?.version;
  const load = useCallback(
    async () => (settled === undefined ? NO_COSTS : describeCosts(await getLatestCosts(runId, limit))),
    // eslint-disable-next-line hooks/exhaustive-deps -- A rewind replaces the steps that the costs come from.
    [runId, limit, settled, revision],
  );
  return usePolled(load, null).value ?? NO_COSTS;
}
