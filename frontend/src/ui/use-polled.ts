// Loads a value for a component, and reloads it at intervals.
import { useEffect, useState } from "preact/hooks";

const RETRY_MS = 2_000;

export interface PollResult<Value> {
  /** The last value that was loaded. It is kept while the next is loading, and if that fails. */
  value?: Value;
  failed: boolean;
}

/**
 * Calls `load` at once, and again whenever `load` or the interval changes. With no interval, it retries until one call
 * has succeeded.
 */
export function usePolled<Value>(load: () => Promise<Value>, intervalMs: number | null): PollResult<Value> {
  const [polled, setPolled] = useState<PollResult<Value>>({ failed: false });
  useEffect(() => {
    let cancelled = false;
    let timer = 0;
    const schedule = (ms: number) => {
      timer = window.setTimeout(() => (document.hidden ? schedule(ms) : loadNow()), ms);
    };
    const loadNow = () =>
      void load().then(
        (value) => {
          if (cancelled) return;
          setPolled({ value, failed: false });
          if (intervalMs !== null) schedule(intervalMs);
        },
        () => {
          if (cancelled) return;
          setPolled(({ value }) => ({ value, failed: true }));
          schedule(RETRY_MS);
        },
      );
    loadNow();
    return () => {
      cancelled = true;
      clearTimeout(timer);
    };
  }, [load, intervalMs]);
  return polled;
}
