// Provides hooks that say what the token in use allows. A control that the server would reject is hidden.
import { session } from "../api/session";
import type { TokenPermissions } from "../api/types";
import { canChange, canCreate, isAdmin, type Owned } from "../permissions";
import { useObservable } from "./use-observable";

/** Returns the permissions of the token in use, or null if there is none. */
export function usePermissions(): TokenPermissions | null {
  const current = useObservable(session);
  return current.status === "open" ? current.permissions : null;
}

export const useIsAdmin = () => isAdmin(usePermissions());

export const useCanCreate = () => canCreate(usePermissions());

export const useCanChange = (owned: Owned) => canChange(usePermissions(), owned);

/** Whether the token is a share link's, which opens one run and no other page. */
export const useIsShared = () => usePermissions()?.access === "share";
