// Treats a double click as one click. By the second click, another button may have moved under the pointer.
import { Observable } from "../observable";
import { useObservable } from "./use-observable";

const GUARD_MS = 500;
/** A pointer that has moved this far is aimed at something else. */
const MOVED_PIXELS = 8;

/**
 * Whether a button has just been clicked. No guarded button accepts another click until the pointer moves or the guard
 * expires.
 */
const guarding = new Observable(false);

function guard({ clientX, clientY }: MouseEvent): void {
  const listening = new AbortController();
  const timer = setTimeout(release, GUARD_MS);
  function release() {
    clearTimeout(timer);
    listening.abort();
    guarding.set(false);
  }
  function releaseIfMoved(event: PointerEvent) {
    if (Math.hypot(event.clientX - clientX, event.clientY - clientY) > MOVED_PIXELS) release();
  }
  addEventListener("pointermove", releaseIfMoved, { signal: listening.signal });
  addEventListener("pointerdown", releaseIfMoved, { signal: listening.signal });
  guarding.set(true);
}

/**
 * Returns the attributes for a button that changes something. It ignores a repeated click, a held key, and any click
 * while `busy`.
 */
export function useGuardedClick(onClick: () => void, busy = false) {
  const guarded = useObservable(guarding);
  return {
    // The `disabled` attribute is not used, because it would take the keyboard's focus away.
    "aria-disabled": busy || guarded,
    "data-busy": busy,
    onClick(event: MouseEvent) {
      event.preventDefault();
      // `detail` counts consecutive clicks, and is 0 for a key press.
      const byPointer = event.detail > 0;
      if (busy || event.detail > 1 || (byPointer && guarding.value)) return;
      if (byPointer) guard(event);
      onClick();
    },
    onKeyDown(event: KeyboardEvent) {
      if (event.repeat && event.key === "Enter") event.preventDefault();
    },
  };
}
