// Decides which token the page uses. A token that is invalid, or that allows less, never replaces a valid sign-in.
import { isPermanentError, stayConnected } from "./reconnect";
import { candidateToken, isShareToken, linkNotice, type Session, session, storedToken } from "./session";
import { ApiError, requestJson } from "./transport";
import type { TokenPermissions } from "./types";

type OpenSession = Extract<Session, { status: "open" }>;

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

/**
 * Returns the session that a token opens. Returns null if there is no token, or if the response's status shows that it
 * is invalid.
 */
async function tryToken(token: string | null, isInvalid: (status: number) => boolean): Promise<OpenSession | null> {
  if (token === null || INVALID_HEADER_CHARACTERS.test(token)) return null;
  try {
    return { status: "open", token, permissions: await requestJson<TokenPermissions>("GET", "/session", { token }) };
  } catch (error) {
    if (error instanceof ApiError && isInvalid(error.status)) return null;
    throw error;
  }
}

/**
 * Chooses between the sessions that the two tokens would open, and removes from storage any token that is no longer
 * needed.
 */
function chooseSession(candidate: OpenSession | null, stored: OpenSession | null): Session {
  const submitted = candidateToken.get();
  if (stored && candidate?.permissions.access !== "full") {
    if (submitted !== null && submitted !== stored.token) linkNotice.set(explainUnusedToken(submitted, candidate));
    candidateToken.set(null);
    return stored;
  }
  if (candidate && candidate.permissions.access !== "share") {
    storedToken.set(candidate.token);
    candidateToken.set(null);
    return candidate;
  }
  const wasSignedIn = storedToken.get() !== null;
  storedToken.set(null);
  if (candidate) return candidate;
  // A share link's token is kept, so that a reload shows the same message.
  if (submitted !== null && isShareToken(submitted)) return { status: "closed", reason: "share-ended" };
  candidateToken.set(null);
  return { status: "closed", reason: submitted !== null || wasSignedIn ? "refused" : "signed-out" };
}

function explainUnusedToken(token: string, candidate: OpenSession | null): string {
  if (candidate) return "You are signed in, so you keep your own access. Others can only read with this link.";
  if (isShareToken(token)) return "This link has expired or was revoked. You see the page because you are signed in.";
  return "The server did not accept this link’s token. You are still signed in as before.";
}
