// Keeps a feed connected for as long as its component is on the page.
import { useEffect } from "preact/hooks";
import type { Observable } from "../observable";
import { useObservable } from "./use-observable";

export function useFeed<View>(feed: Observable<View> & { connect(leave: AbortSignal): Promise<void> }): View {
  useEffect(() => {
    const leave = new AbortController();
    void feed.connect(leave.signal);
    return () => leave.abort();
  }, [feed]);
  return useObservable(feed);
}
