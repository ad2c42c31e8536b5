// The token in use, kept across visits, and what it allows.
import { Observable } from "../observable";
import { withStorage } from "../storage";
import type { Session as Grant } from "./types";

export interface Session {
  token: string | null;
  /** Whether the server turned the last token down. */
  refused: boolean;
}

const KEY = "shoal.token";

export const session = new Observable<Session>({
  token: withStorage((storage) => storage.getItem(KEY)),
  refused: false,
});

/** What the token allows. No page is shown until the server has been asked. */
export const access = new Observable<"full" | "read">("full");

/** What a link for someone else is made of. */
export const sharing = new Observable<Pick<Grant, "read_token" | "public_url"> | null>(null);

export function signIn(token: string): void {
  withStorage((storage) => storage.setItem(KEY, token));
  session.set({ token, refused: false });
}

export function signOut({ refused } = { refused: false }): void {
  withStorage((storage) => {
    // Another tab may have stored a newer token.
    if (storage.getItem(KEY) === session.value.token) storage.removeItem(KEY);
  });
  session.set({ token: null, refused });
}
