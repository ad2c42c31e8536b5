// Provides hooks that say what the token in use allows.
import { session } from "../api/session";
import type { TokenPermissions } from "../api/types";
import { useObservable } from "./use-observable";

/** Returns the permissions of the token in use, or null if there is none. */
export function usePermissions(): TokenPermissions | null {
  const current = useObservable(session);
  return current.status === "open" ? current.permissions : null;
}

/** Whether the token may change anything. If it may not, the controls that would be rejected are hidden. */
export const useCanWrite = () => usePermissions()?.access === "full";

/** Whether the token is a share link's, which opens one run and no other page. */
export const useIsShared = () => usePermissions()?.access === "share";
