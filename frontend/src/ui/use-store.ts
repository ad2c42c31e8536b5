// Keeps a store connected for as long as its component is mounted.
import { useEffect } from "preact/hooks";
import type { Observable } from "../observable";
import { useObservable } from "./use-observable";

export function useStore<State>(store: Observable<State> & { connect(disconnect: AbortSignal): Promise<void> }): State {
  useEffect(() => {
    const disconnect = new AbortController();
    void store.connect(disconnect.signal);
    return () => disconnect.abort();
  }, [store]);
  return useObservable(store);
}
