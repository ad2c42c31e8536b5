// Calls the routes for those who share a server: the queue, named tokens and the audit log.
import { fetchAllItems } from "./pagination";
import { nullIfNotFound, request, requestJson } from "./transport";
import type { AuditEntry, NewToken, Page, Queue, Token, TokenRole } from "./types";

export const getQueue = () => requestJson<Queue>("GET", "/queue");

/** Lists the named tokens, oldest first. One that has expired stays until it is revoked. */
export const listTokens = () => fetchAllItems<Token>("/tokens");

/** Creates a token. Without `expires`, it lasts until it is revoked. */
export const createToken = (name: string, role: TokenRole, expires: Date | undefined) =>
  requestJson<NewToken>("POST", "/tokens", { body: { name, role, expires: expires?.toISOString() } });

export const revokeToken = (name: string) => nullIfNotFound(request("DELETE", `/tokens/${encodeURIComponent(name)}`));

/** Narrows the audit log to a token's name and to a run's id. An empty text matches everything. */
export interface AuditFilter {
  token: string;
  run: string;
}

/** Fetches a page of the audit log, newest first. */
export const getAuditPage = ({ token, run }: AuditFilter, limit: number, after: number | undefined) =>
  requestJson<Page<AuditEntry>>("GET", "/audit", {
    query: { order: "newest", limit, after, token: token || undefined, run: run || undefined },
  });
