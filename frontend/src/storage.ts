// The browser's local storage, where there is any.

/** A browser may forbid storage. What would be stored then lasts as long as the page. */
export function withStorage<Result>(action: (storage: Storage) => Result): Result | null {
  try {
    return action(localStorage);
  } catch {
    return null;
  }
}
