// The token in use, kept across visits.
import { Observable } from "../observable";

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

/** A browser may forbid storage. The token then lasts as long as the page. */
function withStorage<Result>(action: (storage: Storage) => Result): Result | null {
  try {
    return action(localStorage);
  } catch {
    return null;
  }
}
