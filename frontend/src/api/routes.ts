// One function for each route that the dashboard uses.
import { parseExactly } from "./exact-json";
import { json, openSocket, request } from "./transport";
import type { Block, LogEntry, Machine, Page, ParamServer, Run, Session, Snapshot, Worker } from "./types";

const LARGEST_PAGE = 10_000;

export const runPath = (id: string) => `/runs/${encodeURIComponent(id)}`;

export const listRuns = (limit: number, after?: number) =>
  json<Page<Run>>("GET", "/runs", { query: { order: "newest", limit, after } });

export const getRun = (id: string) => json<Run>("GET", runPath(id));

export const steerRun = (id: string, action: "pause" | "resume" | "stop") =>
  json<Run>("POST", `${runPath(id)}/${action}`);

export const setPace = (id: string, stepsPerSecond: number | null) =>
  json<Run>("PUT", `${runPath(id)}/pace`, { body: { max_steps_per_second: stepsPerSecond } });

/** As `getRun`, for where the spec is sent or shown again: a large seed is not rounded. */
export const getExactRun = async (id: string) => parseExactly(await (await request("GET", runPath(id))).text()) as Run;

export const createRun = (spec: object) => json<Run>("POST", "/runs", { body: spec });

/** Starts a new run with the spec of this one. */
export const runAgain = async (id: string) => createRun({ ...(await getExactRun(id)).spec, id: undefined });

export const deleteRun = (id: string) => request("DELETE", runPath(id));

export const getSession = () => json<Session>("GET", "/session");

export const getHardware = () => json<Machine>("GET", "/hardware");

const getProviders = async () => (await json<Page<{ name: string; has_command: boolean }>>("GET", "/providers")).items;

export const listProviders = async () => (await getProviders()).map(({ name }) => name);

/** Those that can start a script. */
export const listScriptProviders = async () =>
  (await getProviders()).filter(({ has_command }) => has_command).map(({ name }) => name);

export const listWorkers = (id: string) => everyItem<Worker>(`${runPath(id)}/workers`);

export const removeWorker = (id: string, worker: number, { force }: { force: boolean }) =>
  request("DELETE", `${runPath(id)}/workers/${worker}`, { query: force ? { force: "true" } : {} });

export const listParamServers = (id: string) => everyItem<ParamServer>(`${runPath(id)}/param-servers`);

export const removeParamServer = (id: string, server: number, { force }: { force: boolean }) =>
  request("DELETE", `${runPath(id)}/param-servers/${server}`, { query: force ? { force: "true" } : {} });

export const countParameters = async (id: string) =>
  (await everyItem<Block>(`${runPath(id)}/blocks`)).reduce((sum, { size }) => sum + size, 0);

export const listSnapshots = (id: string) => everyItem<Snapshot & { time: string }>(`${runPath(id)}/snapshots`);

export async function latestSeq(id: string): Promise<number> {
  const page = await json<Page<LogEntry>>("GET", `${runPath(id)}/events`, { query: { order: "newest", limit: 1 } });
  return page.items[0]?.seq ?? 0;
}

export const openRunStream = (id: string, after: number, everySeconds: number) =>
  openSocket(`${runPath(id)}/stream`, { after, every: everySeconds });

export const openStateStream = () => openSocket("/stream");

export async function everyItem<Item>(path: string): Promise<Item[]> {
  const items: Item[] = [];
  let after: number | undefined;
  do {
    const page = await json<Page<Item>>("GET", path, { query: { limit: LARGEST_PAGE, after } });
    items.push(...page.items);
    after = page.next ?? undefined;
  } while (after !== undefined);
  return items;
}
