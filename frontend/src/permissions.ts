// Says what a token may do, by the same rules as the server. Null stands for no token.
import type { TokenPermissions } from "./api/types";

type Caller = Pick<TokenPermissions, "access" | "name"> | null;

/** A run or a data set. */
export interface Owned {
  owner: string;
}

export const isAdmin = (caller: Caller) => caller?.access === "full";

/** Whether the token may start runs, upload data sets and make predictions. */
export const canCreate = (caller: Caller) => isAdmin(caller) || caller?.access === "member";

/** Whether the token may steer, share or delete a run, or delete a data set. */
export const canChange = (caller: Caller, { owner }: Owned) =>
  isAdmin(caller) || (caller?.access === "member" && caller.name === owner);

/** Returns the highest priority that the token may give a run that has `current`. An admin has no such limit. */
export const highestPriority = (caller: Caller, current: number) =>
  isAdmin(caller) ? undefined : Math.max(current, 0);

/** Returns the priority nearest to `wanted` that the token may give a new run. */
export const allowedPriority = (caller: Caller, wanted: number) =>
  Math.min(wanted, highestPriority(caller, 0) ?? wanted);

/** Whether a link's token takes the place of the one that is signed in. One that allows less, or only reads, does not. */
export const replacesSignIn = (link: Caller, signIn: Caller) => isAdmin(link) || (canCreate(link) && !isAdmin(signIn));
