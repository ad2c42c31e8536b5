// Gives short names to the API's types. `npm run types` generates `schema.d.ts` from `openapi.json`.
import type { components } from "./schema";

type Schemas = components["schemas"];

export type Run = Schemas["Run"];
export type RunState = Schemas["RunState"];
export type ForkPoint = Schemas["ForkPoint"];
export type Spec = Schemas["Spec"];
export type Worker = Schemas["Worker"];
export type WorkerState = Schemas["WorkerState"];
export type ParamServer = Schemas["ParamServer"];
export type Block = Schemas["Block"];
export type Choice = Schemas["Choice"];
/** One version of a run's membership and shard assignment. */
export type Snapshot = Schemas["EpochSnapshot"];
export type Cause = Schemas["Cause"];
export type Validation = Schemas["Validation"];
export type Criterion = Schemas["Criterion"];
export type Bucket = Schemas["Bucket"];
export type LogEntry = Schemas["LogEntry"];
export type Problem = Schemas["Problem"];
export type Machine = Schemas["Machine"];
/** What a token allows. The API calls this a session. */
export type TokenPermissions = Schemas["Session"];
export type Share = Schemas["Share"];
export type NewShare = Schemas["NewShare"];
export type Token = Schemas["Token"];
export type NewToken = Schemas["NewToken"];
export type TokenRole = Schemas["TokenRole"];
export type AuditEntry = Schemas["AuditEntry"];
export type Queue = Schemas["Queue"];
export type QueuedRun = Schemas["QueuedRun"];
export type SlotPool = Schemas["SlotPool"];
export type LentWorker = Schemas["LentWorker"];
export type MembershipCost = Schemas["MembershipCost"];
export type Dataset = Schemas["Dataset"];
export type Column = Schemas["Column"];
export type ColumnKind = Schemas["ColumnKind"];
export type Conversion = Schemas["Conversion"];
export type Preview = Schemas["Preview"];
export type ReadingOptions = Schemas["ReadingOptions"];

/** One page of a list. `next` is the cursor to pass as `after`, and is null on the last page. */
export interface Page<Item> {
  items: Item[];
  next: number | null;
}
