// Holds the token in use and its permissions, and defines where tokens are stored. `sign-in.ts` decides which token to
// use.
import { Observable } from "../observable";
import { StoredText } from "../storage";
import type { ConnectionState } from "./connection-state";
import type { TokenPermissions } from "./types";

/**
 * Why no token is in use. `refused` and `worker-token` are about a token that was just submitted, and `token-ended` is
 * about one that had been accepted before.
 */
export type ClosedReason = "signed-out" | "refused" | "worker-token" | "token-ended" | "share-ended";

/** The state of authentication in this tab. */
export type Session =
  | { status: "checking"; connection: ConnectionState }
  | { status: "closed"; reason: ClosedReason }
  | { status: "open"; token: string; permissions: TokenPermissions };

/** The token of the sign-in, which all tabs share. Only a token that the server has accepted is stored here. */
export const storedToken = new StoredText("localStorage", "shoal.token");

/**
 * A token from a link or from the sign-in form, until the server has checked it. A share link's token stays here, for
 * this tab only.
 */
export const candidateToken = new StoredText("sessionStorage", "shoal.offered-token");

export const session = new Observable<Session>({ status: "checking", connection: { status: "connecting" } });

/** The message that explains why the page is not using the token of the link that opened it. */
export const linkNotice = new Observable<string | null>(null);

export const isShareToken = (token: string) => token.startsWith("share.");

/**
 * Returns the token for a request. It reads the storage each time, because a suspended tab learns of a sign-out late.
 */
export function currentToken(): string | null {
  const current = session.value;
  if (current.status !== "open") return null;
  if (current.token === storedToken.get() || current.token === candidateToken.get()) return current.token;
  session.set({ status: "closed", reason: "signed-out" });
  return null;
}

/** Ends the session when the server rejects its token, unless another token has replaced that one in the meantime. */
export function handleRejectedToken(token: string): void {
  if (session.value.status !== "open" || session.value.token !== token) return;
  const isSignIn = storedToken.get() === token;
  if (isSignIn) storedToken.set(null);
  session.set({ status: "closed", reason: isSignIn ? "token-ended" : "share-ended" });
}
