// Loads something for a component, and loads it again at intervals.
import { useEffect, useState } from "preact/hooks";

const RETRY_MS = 2_000;

export interface Polled<Value> {
  /** The last answer. It stays while the next is on its way, and if that fails. */
  value?: Value;
  failed: boolean;
}

/** A new `load` or interval loads at once. With no interval, it loads until it has succeeded once. */
export function usePolled<Value>(load: () => Promise<Value>, everyMs: number | null): Polled<Value> {
  const [polled, setPolled] = useState<Polled<Value>>({ failed: false });
  useEffect(() => {
    let left = false;
    let timer = 0;
    const later = (ms: number) => {
      timer = window.setTimeout(() => (document.hidden ? later(ms) : ask()), ms);
    };
    const ask = () =>
      void load().then(
        (value) => {
          if (left) return;
          setPolled({ value, failed: false });
          if (everyMs !== null) later(everyMs);
        },
        () => {
          if (left) return;
          setPolled(({ value }) => ({ value, failed: true }));
          later(RETRY_MS);
        },
      );
    ask();
    return () => {
      left = true;
      clearTimeout(timer);
    };
  }, [load, everyMs]);
  return polled;
}
