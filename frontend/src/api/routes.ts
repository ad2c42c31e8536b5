// Calls the routes for runs, workers, parameter servers and streams. Each function wraps one route.
import { parseExactJson } from "./exact-json";
import { fetchAllItems, fetchList } from "./pagination";
import { changeRun, type RunIdentity, runPath } from "./run-identity";
import { nullIfNotFound, openSocket, request, requestJson } from "./transport";
import type { Block, LogEntry, Machine, Page, ParamServer, Run, Snapshot, Worker } from "./types";

/** Lists runs, newest first. */
export const listRuns = (limit: number, after?: number) => fetchList<Run>("/runs", { order: "newest", limit, after });

/** Lists the runs that have not ended, oldest first. */
export const listUnfinishedRuns = async () =>
  (await fetchList<Run>("/runs", { limit: Infinity }, { ended: false })).items;

/** Lists the runs that started from a run's weights. */
export const listRunsStartedFrom = async (id: string) =>
  (await fetchList<Run>("/runs", { limit: Infinity }, { init: id })).items;

export const getRun = (id: string) => requestJson<Run>("GET", runPath(id));

/** Returns the run that `child` started from, or null if it is gone. A run that is newer has only taken its id. */
export async function findParent(parentId: string, child: Pick<Run, "created_at">): Promise<Run | null> {
  const parent = await nullIfNotFound(getRun(parentId));
  return parent && Date.parse(parent.created_at) <= Date.parse(child.created_at) ? parent : null;
}

export const controlRun = (run: RunIdentity, action: "pause" | "resume" | "stop") =>
  changeRun(run, (path) => requestJson<Run>("POST", `${path}/${action}`));

/** Limits a run's steps per second. Null removes the limit. */
export const setPace = (run: RunIdentity, stepsPerSecond: number | null) =>
  changeRun(run, (path) => requestJson<Run>("PUT", `${path}/pace`, { body: { max_steps_per_second: stepsPerSecond } }));

export const setPriority = (id: string, priority: number) =>
  requestJson<Run>("PATCH", runPath(id), { body: { priority } });

/** Fetches a run without rounding a large seed. Use it in place of `getRun` when the spec is sent or shown again. */
export const getExactRun = async (id: string) =>
  parseExactJson(await (await request("GET", runPath(id))).text()) as Run;

export const deleteRun = (run: RunIdentity) => changeRun(run, (path) => request("DELETE", path));

export const getHardware = () => requestJson<Machine>("GET", "/hardware");

const getProviders = async () =>
  (await requestJson<Page<{ name: string; has_command: boolean }>>("GET", "/providers")).items;

export const listProviders = async () => (await getProviders()).map(({ name }) => name);

/** Lists the providers that can start a script. */
export const listScriptProviders = async () =>
  (await getProviders()).filter(({ has_command }) => has_command).map(({ name }) => name);

export const listWorkers = (id: string) => fetchAllItems<Worker>(`${runPath(id)}/workers`);

/** Drains a worker, or kills it at once if `force` is set. */
export const removeWorker = (run: RunIdentity, worker: number, { force }: { force: boolean }) =>
  changeRun(run, (path) => request("DELETE", `${path}/workers/${worker}`, { query: force ? { force: "true" } : {} }));

export const listParamServers = (id: string) => fetchAllItems<ParamServer>(`${runPath(id)}/param-servers`);

/** Stops a parameter server after saving its slice, or kills it at once if `force` is set. */
export const removeParamServer = (run: RunIdentity, server: number, { force }: { force: boolean }) =>
  changeRun(run, (path) =>
    request("DELETE", `${path}/param-servers/${server}`, { query: force ? { force: "true" } : {} }),
  );

export const countParameters = async (id: string) =>
  (await fetchAllItems<Block>(`${runPath(id)}/blocks`)).reduce((sum, { size }) => sum + size, 0);

export const listSnapshots = (id: string) => fetchAllItems<Snapshot & { time: string }>(`${runPath(id)}/snapshots`);

/** Returns the sequence number of a run's newest log entry, or 0 if it has none. */
export async function latestSeq(id: string): Promise<number> {
  const page = await requestJson<Page<LogEntry>>("GET", `${runPath(id)}/events`, {
    query: { order: "newest", limit: 1 },
  });
  return page.items[0]?.seq ?? 0;
}

/** Streams a run's log from after the sequence number `after`, merging the steps of each `everySeconds`. */
export const openRunStream = (id: string, after: number, everySeconds: number) =>
  openSocket(`${runPath(id)}/stream`, { after, every: everySeconds });

/** Streams the changes of state of all runs. */
export const openStateStream = () => openSocket("/stream");
