// Calls the routes that manage a run's share links.
import { fetchAllItems } from "./pagination";
import { changeRun, type RunIdentity, runPath } from "./run-identity";
import { nullIfNotFound, request, requestJson } from "./transport";
import type { NewShare, Share } from "./types";

/** Lists the share links that have not expired. */
export const listShares = (id: string) => fetchAllItems<Share>(`${runPath(id)}/shares`);

/** Creates a share link. Without `expires`, the link lasts a week. */
export const createShare = (run: RunIdentity, expires: Date | undefined) =>
  changeRun(run, (path) =>
    requestJson<NewShare>("POST", `${path}/shares`, { body: { expires: expires?.toISOString() } }),
  );

export const revokeShare = (id: string, share: Share["id"]) =>
  nullIfNotFound(request("DELETE", `${runPath(id)}/shares/${encodeURIComponent(share)}`));
