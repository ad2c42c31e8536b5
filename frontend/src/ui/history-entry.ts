// Keeps a page's state with its entry in the tab's history, so that Reload and Back restore it and a link does not.
import { useLayoutEffect } from "preact/hooks";
import { StoredText } from "../storage";

const currentState = () => history.state as { entry?: string } | null;

/** Returns the id of the current history entry, and gives it one if it has none. */
export function historyEntryId(): string {
  const known = currentState()?.entry;
  if (known !== undefined) return known;
  const entry = Math.random().toString(36).slice(2);
  history.replaceState({ ...currentState(), entry }, "");
  return entry;
}

export const entryStorage = (entry: string, name: string) => new StoredText("sessionStorage", `shoal.${name}.${entry}`);

/** Restores an entry's scroll position once the page has its content, which is too late for the browser to do it. */
export function useScrollMemory(entry: string, hasContent: boolean): void {
  useLayoutEffect(() => {
    if (!hasContent) return;
    const position = entryStorage(entry, "scroll");
    const saved = position.get();
    if (saved !== null) scrollTo(0, Number(saved));
    const save = () => {
      // Leaving the page also scrolls, and by then the entry is the next page's.
      if (currentState()?.entry === entry) position.set(String(scrollY));
    };
    addEventListener("scroll", save, { passive: true });
    // A scroll is reported only at the next frame, which may come after a click on a link.
    addEventListener("click", save, { capture: true });
    return () => {
      removeEventListener("scroll", save);
      removeEventListener("click", save, { capture: true });
    };
  }, [entry, hasContent]);
}
