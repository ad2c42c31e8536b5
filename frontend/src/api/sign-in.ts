// Decides which token the page uses. A token that is invalid, or that allows less, never replaces a valid sign-in.
import { canCreate, replacesSignIn } from "../permissions";
import { isPermanentError, stayConnected } from "./reconnect";
import { candidateToken, isShareToken, linkNotice, type Session, session, storedToken } from "./session";
import { ApiError, requestJson } from "./transport";
import type { TokenPermissions } from "./types";

type OpenSession = Extract<Session, { status: "open" }>;
/** The session that a token opens, or the reason that it opens none. */
type TokenCheck = OpenSession | { status: "closed"; reason: "signed-out" | "refused" | "worker-token" };

/** The characters that an HTTP header cannot contain. */
const INVALID_HEADER_CHARACTERS = /[\0\r\n]/;

let tokenCheck: AbortController | undefined;

/** Checks the stored tokens, and from then on follows sign-ins and sign-outs in other tabs. */
export function startSession(): void {
  addEventListener("storage", ({ key }) => {
    if (key === null || key === storedToken.key) followOtherTabs();
  });
  // A page that is restored from the back/forward cache has missed those events.
  addEventListener("pageshow", ({ persisted }) => {
    if (persisted) followOtherTabs();
  });
  if (!tokenCheck) checkTokens();
}

/** Submits a token from a link or from the sign-in form. It is used only if the server accepts it. */
export function submitToken(token: string): void {
  if (session.value.status === "open" && session.value.token === token) return;
  candidateToken.set(token);
  checkTokens();
}

/** Removes both tokens, which signs out every tab. */
export function signOut(): void {
  tokenCheck?.abort();
  storedToken.set(null);
  candidateToken.set(null);
  linkNotice.set(null);
  session.set({ status: "closed", reason: "signed-out" });
}

/** Drops a share link's token, and leaves any sign-in as it is. */
export function leaveShare(): void {
  candidateToken.set(null);
  checkTokens();
}

function followOtherTabs(): void {
  if (session.value.status !== "open" || session.value.token !== storedToken.get()) checkTokens();
}

function checkTokens(): void {
  tokenCheck?.abort();
  tokenCheck = new AbortController();
  const { signal } = tokenCheck;
  // A signed-in page stays visible during the check, so that a link with a bad token does not clear its form.
  const staysOpen = session.value.status === "open" && session.value.token === storedToken.get();
  if (!staysOpen) session.set({ status: "checking", connection: { status: "connecting" } });
  void stayConnected(
    signal,
    (connection) => {
      if (!signal.aborted && session.value.status === "checking") session.set({ status: "checking", connection });
    },
    async () => {
      const signIn = storedToken.get();
      const [candidate, stored] = await Promise.all([
        tryToken(candidateToken.get(), isPermanentError),
        tryToken(signIn, (status) => status === 401),
      ]);
      if (signal.aborted) return;
      // Another tab may have signed in or out during the check.
      if (storedToken.get() === signIn) session.set(chooseSession(candidate, stored));
      else checkTokens();
    },
  );
}

/** Asks the server what a token allows. `isInvalid` says which statuses of an error mean that it opens nothing. */
async function tryToken(token: string | null, isInvalid: (status: number) => boolean): Promise<TokenCheck> {
  if (token === null) return { status: "closed", reason: "signed-out" };
  if (INVALID_HEADER_CHARACTERS.test(token)) return { status: "closed", reason: "refused" };
  try {
    return { status: "open", token, permissions: await requestJson<TokenPermissions>("GET", "/session", { token }) };
  } catch (error) {
    if (!(error instanceof ApiError && isInvalid(error.status))) throw error;
    // The only valid tokens that may not ask are a worker's and a run's ticket.
    return { status: "closed", reason: error.status === 403 ? "worker-token" : "refused" };
  }
}

/**
 * Chooses between the sessions that the two tokens would open, and removes from storage any token that is no longer
 * needed.
 */
function chooseSession(candidate: TokenCheck, stored: TokenCheck): Session {
  const submitted = candidateToken.get();
  if (
    stored.status === "open" &&
    !(candidate.status === "open" && replacesSignIn(candidate.permissions, stored.permissions))
  ) {
    if (submitted !== null && submitted !== stored.token) linkNotice.set(explainUnusedToken(submitted, candidate));
    candidateToken.set(null);
    return stored;
  }
  if (candidate.status === "open" && candidate.permissions.access !== "share") {
    storedToken.set(candidate.token);
    candidateToken.set(null);
    return candidate;
  }
  const wasSignedIn = storedToken.get() !== null;
  storedToken.set(null);
  if (candidate.status === "open") return candidate;
  // A share link's token is kept, so that a reload shows the same message.
  if (submitted !== null && isShareToken(submitted)) return { status: "closed", reason: "share-ended" };
  candidateToken.set(null);
  return submitted === null && wasSignedIn ? { status: "closed", reason: "token-ended" } : candidate;
}

function explainUnusedToken(token: string, candidate: TokenCheck): string {
  if (candidate.status === "open") {
    const use = canCreate(candidate.permissions)
      ? "Sign out first to use this link’s token."
      : "Others can only read with this link.";
    return `You are signed in, so you keep your own access. ${use}`;
  }
  if (candidate.reason === "worker-token")
    return "This link’s token is for a worker. You are still signed in as before.";
  if (isShareToken(token)) return "This link has expired or was revoked. You see the page because you are signed in.";
  return "The server did not accept this link’s token. You are still signed in as before.";
}
