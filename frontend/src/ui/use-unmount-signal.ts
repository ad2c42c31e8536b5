// Provides a signal that is aborted when its component unmounts.
import { useLayoutEffect, useState } from "preact/hooks";

export function useUnmountSignal(): AbortSignal {
  const [controller] = useState(() => new AbortController());
  useLayoutEffect(() => () => controller.abort(), [controller]);
  return controller.signal;
}
